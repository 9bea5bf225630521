"""bundle: all that a build and its smoke tests would take from the network, in one file."""

import logging
import zipfile
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import jaxkiln
from jaxkiln.bazel import binary
from jaxkiln.build import missing_files
from jaxkiln.build.jax_wheel import build_jax_wheel
from jaxkiln.build.manifest import recorded_options
from jaxkiln.build.plan import Facts
from jaxkiln.build.run import prepare, working
from jaxkiln.build.runner import index_settings
from jaxkiln.bundle import layout, packages
from jaxkiln.bundle.archive import Contents, check_target, pack
from jaxkiln.bundle.repositories import Collector
from jaxkiln.config import locks, paths, tables
from jaxkiln.config.formats import write_lock
from jaxkiln.index import published
from jaxkiln.index.client import Index
from jaxkiln.install import cache
from jaxkiln.install.fetch import Fetcher, target_system
from jaxkiln.install.releases import choose_items
from jaxkiln.model.common import Cuda, Finding
from jaxkiln.model.findings import refusal
from jaxkiln.model.plan import Plan
from jaxkiln.model.request import Order, Request
from jaxkiln.patches import trees
from jaxkiln.patches.folder import load_series
from jaxkiln.patches.listing import write_listing
from jaxkiln.patches.trees import Patched
from jaxkiln.source import clone, pinned_archive
from jaxkiln.store.inventory import marked_as_ours
from jaxkiln.util.errors import HostError, InputError, KilnError
from jaxkiln.util.files import empty_folder, link_or_copy, write_atomically
from jaxkiln.util.secrets import is_masked, public_source

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Packed:
    file: Path
    plan: Plan
    findings: list[Finding]


def make_bundle(request: Request, target: Path, *, with_nvidia: bool) -> Packed:
    if request.project != "jax" or request.rocm or request.target_platform:
        problem = "A bundle is for a CPU or CUDA build of JAX, for this platform."
        raise InputError(
            "bad-setting", problem, remedy="share the finished wheels with --store=FOLDER."
        )
    if request.native == "partial":
        problem = "A bundle cannot hold a partial build, whose base may be a set in this store."
        remedy = "bundle with --native=source, or share the finished wheels with --store=FOLDER."
        raise InputError("bad-setting", problem, remedy=remedy)
    check_target(target)
    request = replace(request, remote_cache=None, remote_executor=None)
    patched, planner = prepare(request)
    plan, work = planner.plan(None, has_jax_wheel=False), planner.facts.work
    if error := refusal(plan.findings):
        raise error
    findings, packed = list(plan.findings), work.stage / "bundle"
    findings += missing_files.check(patched, compiles=bool(plan.compile))
    if left_out := " ".join(filter(is_masked, recorded_options(request.bazel_options))):
        notice = f"The bundle does not hold the values of {left_out}."
        remedy = "give those to `build --bundle` again, with --bazel-options."
        findings.append(Finding("options-not-recorded", "note", notice, remedy))
    with working(request, patched, "bundle") as runner:
        try:
            _sources(request, patched, packed)
            wheels = [build_jax_wheel(plan, patched.trees["jax"], work, runner)]
            wheels += _published(request, planner.facts, patched, packed)
            needed = packages.for_smoke_tests(
                plan, patched.trees["jax"], wheels, with_nvidia=with_nvidia
            )
            packages.download(planner.facts, needed, packed / layout.WHEELS, runner)
            repositories = []
            if plan.compile and plan.toolchain:
                runner = replace(runner, secrets=planner.secrets(plan.compile))
                repositories = Collector(plan, plan.compile, work, runner, packed).collect()
                findings += _bazel(plan.toolchain.bazel, plan.checkout.bazel, packed)
            cuda = _as_asked(request, plan.cuda)
            findings += _toolkit(request, cuda, packed) if cuda else []
            contents = Contents(
                jaxkiln=jaxkiln.__version__,
                profile=request.profile,
                settings=_settings(request, planner.facts, cuda),
                source=public_source(patched.pinned.lock.source) or "",
                repositories=tuple(repositories),
            )
            log.info("Writing %s", target)
            files = {name.lstrip("/"): file for name, file in layout.files_under(packed, "")}
            pack(contents, files, target)
        finally:
            empty_folder(work.stage)  # it holds two whole output bases
    return Packed(target, plan, findings)


def _as_asked(request: Request, cuda: Cuda | None) -> Cuda | None:
    """Not as this host's own toolkit has it: the offline host installs what `fetch` has fetched."""
    if cuda is None or cuda.toolkit != "local":
        return cuda
    return replace(cuda, version=request.cuda or cuda.version, cudnn=request.cudnn or cuda.cudnn)


def _settings(request: Request, facts: Facts, cuda: Cuda | None) -> dict[str, str | list[str]]:
    """Those that decide what is fetched. Paths and servers are left to the offline host."""
    settings: dict[str, str | list[str] | None] = {
        "ref": facts.from_git or facts.sources.checkout.version,
        "native": request.native,
        "xla_commit": request.xla_commit,
        "python": facts.python.version,
        "cuda": cuda.version if cuda else None,
        "cudnn": cuda.cudnn if cuda else None,
        "toolkit": cuda.toolkit if cuda else None,
        "compute": list(request.compute),
        "bazel_options": list(recorded_options(request.bazel_options)),
        "method": request.method,
    }
    return {key: value for key, value in settings.items() if value}


def _sources(request: Request, patched: Patched, packed: Path) -> None:
    lock = packed / layout.LOCKS / f"{request.profile}.lock"
    source = public_source(patched.pinned.lock.source) or layout.SOURCES["jax"]
    pinned = replace(patched.pinned.lock, source=source, profile=None)
    write_lock(lock, pinned, locks.downloads(request.profile))
    folder = trees.patches_folder(request)
    series = {patch.path.relative_to(folder).as_posix(): patch for patch in load_series(folder)}
    for name, patch in series.items():
        write_atomically(packed / layout.PATCHES / name, patch.content)
    write_listing(packed / layout.PATCHES, ((name, p.listed_strip) for name, p in series.items()))
    for project, tree in patched.trees.items() if patched.pinned.lock.archive is None else ():
        if project == "jax" or request.xla_source or request.xla_commit:
            clone.export(tree.git, tree.record.base, packed / layout.SOURCES[project])
        elif (xla := patched.checkout.xla) and (file := pinned_archive.obtain(xla, offline=False)):
            _into_home(file, pinned_archive.place(xla), packed)


def _published(request: Request, facts: Facts, patched: Patched, packed: Path) -> list[Path]:
    """Pack the published native wheels and the source archive, if the build takes those."""
    wheels, archives = list(facts.base.files) if facts.base else [], []
    if locked := patched.pinned.lock.archive:
        index, version = Index(index_settings(request)), facts.sources.checkout.version
        link = published.cached_archive(index, version) or published.source_archive(index, version)
        archives.append(index.fetch(replace(link, sha256=locked.sha256))[0])
    for file in (*archives, *wheels):
        link_or_copy(file, packed / layout.WHEELS / file.name)
    return wheels


def _bazel(found: Path, version: str | None, packed: Path) -> list[Finding]:
    """A release of Bazel is one file, with a zip at its end. Bazelisk and wrappers are not."""
    if not zipfile.is_zipfile(found):
        with suppress(HostError):
            found = marked_as_ours(binary.download_bazel(version))
    link_or_copy(found.resolve(), packed / layout.BAZEL)
    if zipfile.is_zipfile(found):
        return []
    notice = f"{found} only starts Bazel, and a release of Bazel {version} could not be downloaded."
    remedy = "put that Bazel on the offline host's PATH, or bundle again with --bazel=FILE."
    return [Finding("bazel-not-bundled", "warning", notice, remedy)]


def _toolkit(request: Request, cuda: Cuda, packed: Path) -> list[Finding]:
    """Whatever `fetch` has downloaded of this CUDA and cuDNN, by any method."""
    order = Order(replace(request, cuda=cuda.version, cudnn=cuda.cudnn, method="redist"), ())
    patterns = ["*.pin"]
    for item in choose_items(order, tables.nvidia())[0]:
        patterns.append(f"{item.product}-*local*[-_]{item.version}[-_]*")
    with suppress(KilnError):  # some releases have no archives
        fetcher = Fetcher.for_order(order, target_system(None))
        patterns += [remote.name for item in fetcher.items for remote in fetcher.planned(item)]
    names = {file.name for pattern in patterns for file in cache.folder().glob(pattern)}
    files = [
        f for name in names if cache.record_of(f := cache.folder() / name).exists() and f.exists()
    ]
    for file in (*files, *map(cache.record_of, files)):
        _into_home(file, file, packed)
    if files or cuda.toolkit != "local":
        return []
    notice = f"The build needs an installed CUDA {cuda.series}, and none of its installers is here."
    remedy = "if the offline host has none, run `fetch` for its distribution and bundle again."
    return [Finding("toolkit-not-bundled", "warning", notice, remedy)]


def _into_home(file: Path, place: Path, packed: Path) -> None:
    link_or_copy(file, packed / layout.HOME / place.relative_to(paths.home()))
