"""bundle: packing everything that a build and its smoke tests would download."""

import logging
import zipfile
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import Requirement

import jaxkiln
from jaxkiln.bazel import binary
from jaxkiln.build import commands
from jaxkiln.build.compilation import secrets_of
from jaxkiln.build.facts import Facts
from jaxkiln.build.manifest import recorded_options
from jaxkiln.build.nvidia_packages import nvidia_packages
from jaxkiln.build.planning import make_plan, prepare, with_external_trees
from jaxkiln.build.run import build_jax_wheel, locked_work_trees
from jaxkiln.build.runner import Runner
from jaxkiln.build.wheel_cache import Cached
from jaxkiln.bundle import archive
from jaxkiln.bundle.archive import Contents, check_target, pack
from jaxkiln.bundle.repositories import RepositoryCollector
from jaxkiln.config import locks, paths, tables
from jaxkiln.config.locks import write_lock
from jaxkiln.config.request import Request
from jaxkiln.index import published
from jaxkiln.index.client import Index
from jaxkiln.index.settings import index_settings
from jaxkiln.install import cache
from jaxkiln.install.fetch import Fetcher, target_system
from jaxkiln.install.releases import InstallRequest, choose_items
from jaxkiln.model.checkout import Feature
from jaxkiln.model.findings import Finding, combined_error
from jaxkiln.model.machine import Cuda
from jaxkiln.model.plan import Plan
from jaxkiln.patches import trees
from jaxkiln.patches.folder import load_series, write_series_file
from jaxkiln.patches.trees import Patched, Tree
from jaxkiln.smoke.venv import interpreter
from jaxkiln.source import archives, clone, contents
from jaxkiln.store.clean import mark_as_downloaded
from jaxkiln.util.command import Command
from jaxkiln.util.errors import HostError, InputError, KilnError
from jaxkiln.util.files import empty_folder, link_or_copy, write_atomically
from jaxkiln.util.secrets import is_masked, public_source
from jaxkiln.wheels import label, requirements

log = logging.getLogger(__name__)

_PLUGIN_SETUP = ("jax_plugins/cuda/plugin_setup.py", "jaxlib/setup.py")


@dataclass(frozen=True)
class Packed:
    file: Path
    plan: Plan
    findings: list[Finding]


def make_bundle(request: Request, target: Path, *, with_nvidia: bool) -> Packed:
    request.require_one_python("bundle", "Make one bundle for each, with its own --out.")
    if request.project != "jax" or request.gpu.rocm or request.tools.target:
        problem = "A bundle is for a CPU or CUDA build of JAX, for this platform."
        raise InputError(
            "bad-setting", problem, remedy="share the finished wheels with --store=FOLDER."
        )
    if request.native == "partial":
        problem = "A bundle cannot hold a partial build, whose base may be a set in this store."
        remedy = "bundle with --native=source, or share the finished wheels with --store=FOLDER."
        raise InputError("bad-setting", problem, remedy=remedy)
    check_target(target)
    request = replace(
        request, caches=replace(request.caches, remote_cache=None, remote_executor=None)
    )
    prepared = with_external_trees(prepare(request))
    facts, patched, work = prepared.facts, prepared.patched, prepared.facts.work
    plan = make_plan(facts, patched, prepared.probe, Cached(), dry_run=False)
    if error := combined_error(plan.findings):
        raise error
    findings, packed = list(plan.findings), work.stage / "bundle"
    if left_out := " ".join(filter(is_masked, recorded_options(request.tools.bazel_options))):
        notice = f"The bundle does not hold the values of {left_out}."
        remedy = "give those to `build --bundle` again, with --bazel-options."
        findings.append(Finding("options-not-recorded", "note", notice, remedy))
    with locked_work_trees(request, patched, "bundle") as runner:
        try:
            _pack_sources(request, patched, packed)
            wheels = [build_jax_wheel(plan, patched.trees["jax"], work, runner)]
            wheels += _pack_published(request, facts, patched, packed)
            needed = _smoke_test_requirements(
                facts, plan, patched.trees["jax"], wheels, with_nvidia=with_nvidia
            )
            _download_packages(facts, needed, packed / archive.WHEELS, runner)
            repositories = []
            if plan.compile and plan.toolchain:
                runner = replace(runner, secrets=secrets_of(facts, plan.compile))
                repositories = RepositoryCollector(
                    plan, plan.compile, work, runner, packed
                ).collect()
                findings += _pack_bazel(plan.toolchain.bazel, plan.checkout.bazel, packed)
            cuda = _requested_cuda(request, plan.cuda)
            if cuda:
                findings += _pack_toolkit(request, cuda, packed)
            contents = Contents(
                jaxkiln=jaxkiln.__version__,
                profile=request.profile,
                settings=_settings(request, facts, cuda),
                source=public_source(patched.pinned.lock.source) or "",
                repositories=(*repositories, *patched.canonical_names.values()),
            )
            log.info("Writing %s", target)
            files = {name.lstrip("/"): file for name, file in archive.files_under(packed, "")}
            pack(contents, files, target)
        finally:
            empty_folder(work.stage)  # it holds two complete output bases
    return Packed(target, plan, findings)


def _requested_cuda(request: Request, cuda: Cuda | None) -> Cuda | None:
    """Use the requested CUDA and cuDNN versions, not those installed on this host.

    The offline host installs what `fetch` has downloaded.
    """
    if cuda is None or cuda.toolkit != "local":
        return cuda
    return replace(
        cuda, version=request.gpu.cuda or cuda.version, cudnn=request.gpu.cudnn or cuda.cudnn
    )


def _settings(request: Request, facts: Facts, cuda: Cuda | None) -> dict[str, str | list[str]]:
    """The settings that decide what is downloaded. The offline host sets paths and servers."""
    settings: dict[str, str | list[str] | None] = {
        "ref": facts.from_git or facts.sources.checkout.version,
        "native": request.native,
        "xla_commit": request.sources.xla_commit,
        "python": facts.checked.python.version,
        "cuda": cuda.version if cuda else None,
        "cudnn": cuda.cudnn if cuda else None,
        "toolkit": cuda.toolkit if cuda else None,
        "compute": list(request.gpu.compute),
        "bazel_options": list(recorded_options(request.tools.bazel_options)),
        "method": request.installers.method,
        **request.as_given,
    }
    return {key: value for key, value in settings.items() if value}


def _pack_sources(request: Request, patched: Patched, packed: Path) -> None:
    """Pack the lock, the patches, and the unpatched source of all that they are for."""
    lock = packed / archive.LOCKS / f"{request.profile}.lock"
    source = public_source(patched.pinned.lock.source) or archive.SOURCES["jax"]
    pinned = replace(patched.pinned.lock, source=source, profile=None)
    write_lock(lock, pinned, locks.downloads(request.profile))
    folder = trees.patches_folder(request)
    series = {patch.path.relative_to(folder).as_posix(): patch for patch in load_series(folder)}
    for name, patch in series.items():
        write_atomically(packed / archive.PATCHES / name, patch.content)
    write_series_file(
        packed / archive.PATCHES, ((name, p.listed_strip) for name, p in series.items())
    )
    for project, tree in patched.trees.items() if patched.pinned.lock.archive is None else ():
        if canonical := patched.canonical_names.get(project):
            contents.export(tree.git, tree.record.base, packed / archive.REPOSITORIES / canonical)
        elif project == "jax" or request.sources.xla_source or request.sources.xla_commit:
            clone.export(tree.git, tree.record.base, packed / archive.SOURCES[project])
        elif (xla := patched.checkout.xla) and (file := archives.obtain(xla, offline=False)):
            _pack_into_home(file, archives.cache_path(xla), packed)


def _pack_published(request: Request, facts: Facts, patched: Patched, packed: Path) -> list[Path]:
    """Pack the published native wheels and the source archive, if the build takes those."""
    wheels, archives = list(facts.base.files) if facts.base else [], []
    if locked := patched.pinned.lock.archive:
        index, version = Index(index_settings(request)), facts.sources.checkout.version
        link = published.cached_archive(index, version) or published.source_archive(index, version)
        archives.append(index.fetch(replace(link, sha256=locked.sha256))[0])
    for file in (*archives, *wheels):
        link_or_copy(file, packed / archive.WHEELS / file.name)
    return wheels


def _pack_bazel(found: Path, version: str | None, packed: Path) -> list[Finding]:
    """Pack Bazel, downloading a release if `found` is only Bazelisk or a wrapper.

    A release is recognised by the zip archive at the end of its file.
    """
    if not zipfile.is_zipfile(found):
        with suppress(HostError):
            found = mark_as_downloaded(binary.download_bazel(version))
    link_or_copy(found.resolve(), packed / archive.BAZEL)
    if zipfile.is_zipfile(found):
        return []
    notice = f"{found} only starts Bazel, and a release of Bazel {version} could not be downloaded."
    remedy = "put that Bazel on the offline host's PATH, or bundle again with --bazel=FILE."
    return [Finding("bazel-not-bundled", "warning", notice, remedy)]


def _pack_toolkit(request: Request, cuda: Cuda, packed: Path) -> list[Finding]:
    """Pack the installers that `fetch` has downloaded for this CUDA and cuDNN, by any method."""
    order = InstallRequest(
        replace(
            request,
            gpu=replace(request.gpu, cuda=cuda.version, cudnn=cuda.cudnn),
            installers=replace(request.installers, method="redist"),
        ),
        (),
    )
    patterns = ["*.pin"]
    for item in choose_items(order, tables.nvidia())[0]:
        patterns.append(f"{item.product}-*local*[-_]{item.version}[-_]*")
    with suppress(KilnError):  # some releases have no archives
        fetcher = Fetcher.for_request(order, target_system(None))
        patterns += [remote.name for item in fetcher.items for remote in fetcher.planned(item)]
    names = {file.name for pattern in patterns for file in cache.folder().glob(pattern)}
    files = [
        f for name in names if cache.record_of(f := cache.folder() / name).exists() and f.exists()
    ]
    for file in (*files, *map(cache.record_of, files)):
        _pack_into_home(file, file, packed)
    if files or cuda.toolkit != "local":
        return []
    notice = f"The build needs an installed CUDA {cuda.series}, and none of its installers is here."
    remedy = "if the offline host has none, run `fetch` for its distribution and bundle again."
    return [Finding("toolkit-not-bundled", "warning", notice, remedy)]


def _pack_into_home(file: Path, place: Path, packed: Path) -> None:
    link_or_copy(file, packed / archive.HOME / place.relative_to(paths.home().root))


def _smoke_test_requirements(
    facts: Facts, plan: Plan, source: Tree, wheels: list[Path], *, with_nvidia: bool
) -> list[str]:
    """The requirements that the smoke tests install.

    They are read from `wheels`, the set's wheels that already exist. For the wheels that are still
    to be compiled, they are read from the source.
    """
    declared = [line for wheel in wheels for line in label.declared_requirements(wheel)]
    in_set = {spec.name for spec in plan.wheels}
    needed = [
        str(requirement)
        for requirement in map(Requirement, declared)
        if requirement.name.replace("_", "-") not in in_set
        and "extra" not in str(requirement.marker)
    ]
    caps = requirements.caps_for(plan.checkout, tables.packages().caps)
    if plan.cuda and with_nvidia:
        if len(wheels) == 1:
            texts = (contents.read_text(source.git, source.record.tree, p) for p in _PLUGIN_SETUP)
            declared += requirements.nvidia_requirements_in(
                next(filter(None, texts), ""), plan.cuda
            )
        needed += nvidia_packages(facts, plan.cuda, declared, caps)[0]
    return [*needed, *requirements.without_nvidia(caps)]


def _download_packages(facts: Facts, for_tests: list[str], folder: Path, runner: Runner) -> None:
    """Download the packages for building and testing. Uses pip, since uv cannot save wheels."""
    log.info("Downloading Python packages")
    checkout, host, stage = facts.sources.checkout, facts.checked.host, facts.work.stage
    for_packer = [*facts.packages.wheel_builders, *checkout.build_requires]
    groups = [(host.python, for_packer), (facts.checked.python, for_tests)]
    if facts.request.may_compile and Feature.HERMETIC_PYTHON not in checkout.features:
        groups.append(
            (
                facts.checked.python,
                list(commands.build_python_requirements(checkout, facts.packages)),
            )
        )
    venv = stage / "pip"
    steps = list(commands.venv(venv, host.python, ["pip"], host, facts.work))
    for python, names in (group for group in groups if group[1]):
        target = (f"--python-version={'.'.join(map(str, python.numbers))}", f"--abi={python.abi}")
        argv = ("-Im", "pip", "download", "--only-binary=:all:", f"--dest={folder}", *target)
        steps.append(Command((str(interpreter(venv)), *argv, "--", *names), stage))
    runner.run_uv(steps, "Downloading Python packages")
