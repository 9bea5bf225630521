"""Checking jaxkiln against each release in a clone of JAX. Nothing is built or downloaded."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from jaxkiln.build.gather import gather_facts
from jaxkiln.build.plan import plan_build
from jaxkiln.build.tools import provide_tools
from jaxkiln.config import paths, tables
from jaxkiln.config.request import ProfileRef, Request
from jaxkiln.config.settings import GpuSettings, ToolSettings
from jaxkiln.host.host_file import read_host_file
from jaxkiln.host.probes import Recorded
from jaxkiln.model.checkout import Checkout, Sources
from jaxkiln.model.patch import Patch, PatchResult, PatchState
from jaxkiln.model.plan import Plan
from jaxkiln.model.table_rows import Release
from jaxkiln.model.versions import numbers
from jaxkiln.patches import trees, xla
from jaxkiln.patches.apply import apply_series, with_detected_strip
from jaxkiln.source import clone, contents, local_clone, revision
from jaxkiln.upstream import checkout as reader
from jaxkiln.upstream.releases import known_release, release_number
from jaxkiln.upstream_check import checks
from jaxkiln.upstream_check.checks import Problem, Tree
from jaxkiln.util.errors import InputError, KilnError
from jaxkiln.util.git import Git

log = logging.getLogger(__name__)

OLDEST = "0.4.13"


@dataclass(frozen=True)
class _Build:
    """A kind of build to plan. A refusal is a problem unless its cause is in `may_refuse`."""

    gpu: GpuSettings = field(default_factory=GpuSettings)
    may_refuse: tuple[str, ...] = ()
    needs: str = ""  # planned only if build.py has this word
    host: str = "rocm"  # in configs/hosts/; this one has clang, GCC and ROCm
    patches_xla: bool = False
    target: str | None = None


_CUDA = GpuSettings(cuda="12", compute=("sm_80",))
_ROCM = GpuSettings(rocm="6.4.1", amdgpu_targets=("gfx942",))
_BUILDS = {
    "CPU": _Build(),
    "XLA patch": _Build(patches_xla=True),
    "CUDA 12": _Build(_CUDA),
    "local CUDA 12": _Build(replace(_CUDA, toolkit="local")),
    "CUDA 11": _Build(GpuSettings(cuda="11.8"), ("hermetic-cuda-version-unsupported",)),
    "CUDA 13": _Build(GpuSettings(cuda="13"), ("hermetic-cuda-version-unsupported",)),
    "ROCm 6": _Build(_ROCM, needs="rocm"),
    "ROCm 7": _Build(replace(_ROCM, rocm="7.0.0"), needs="rocm"),
    "aarch64": _Build(may_refuse=("platform-unsupported",), target="linux-aarch64"),
    "Jetson": _Build(GpuSettings(cuda="12.6"), needs="nccl", host="jetson-orin"),
}
_COMPILERS = {None: (), "clang": (), "gcc": ("clang-missing",)}  # with the refusals allowed
_XLA_PATCH = PatchResult("any.patch", PatchState.APPLIED, "xla", "", "0" * 64, ("xla/any.cc",))


@dataclass
class CheckedRef:
    """The results for one ref. They are incomplete if an error stopped the checks."""

    ref: str
    is_in_table: bool
    checkout: Checkout | None = None
    patches: tuple[PatchResult, ...] = ()
    plans: int = 0
    problems: list[Problem] = field(default_factory=list)


def check_clone(
    folder: Path, refs: Sequence[str], series: Sequence[Patch], table: Sequence[Release]
) -> Iterator[CheckedRef]:
    """Check each ref of the clone. Without `refs`, check main and every release from OLDEST on."""
    with local_clone.borrowing(folder) as git:
        commits = {ref: _commit(folder, ref) for ref in refs or _all_refs(folder, table)}
        for ref, commit in commits.items():
            row = known_release(table, ref)
            checked = CheckedRef(ref, row is not None)
            try:
                _check(checked, git, commit, series, row)
            except KilnError as error:
                checked.problems.append(Problem(error.cause, str(error)))
            except SyntaxError as error:
                line = (error.text or "").strip()
                text = f"a build script or BUILD file does not parse: {error.msg}, in `{line}`"
                checked.problems.append(Problem("syntax", text))
            yield checked


def _all_refs(folder: Path, table: Sequence[Release]) -> list[str]:
    def is_wanted(tag: str) -> bool:
        number = release_number(tag)
        return number is not None and numbers(number) >= numbers(OLDEST)

    listing = Git(folder).as_user("for-each-ref", "--format=%(refname:strip=2)", "refs/tags/jax-v*")
    refs = sorted(filter(is_wanted, listing.text.split()), key=lambda tag: numbers(tag[5:]))
    if not refs:
        raise InputError(
            "no-releases",
            f"{folder} has no release of JAX: no tag from jax-v{OLDEST} on.",
            remedy="run `git fetch --tags` there, or name the refs to check.",
        )
    refs += ["main"] if clone.local_commit(folder, "main") else []
    known = [*filter(is_wanted, (row.tag or "" for row in table)), "main"]
    if absent := [ref for ref in known if ref not in refs]:
        log.warning("Not checked, because the clone lacks them: %s.", ", ".join(absent))
    return refs


def _commit(folder: Path, ref: str) -> str:
    if commit := clone.local_commit(folder, ref):
        return commit
    problem = f"{folder} has no tag, branch, commit or release {ref!r}."
    raise InputError("unknown-ref", problem, remedy="name one that it has, or fetch it there.")


def _check(
    checked: CheckedRef, git: Git, commit: str, series: Sequence[Patch], row: Release | None
) -> None:
    absent, problems = local_clone.absent_files(git, commit), checked.problems

    @cache
    def read(path: str) -> str:
        if path in absent:
            raise local_clone.incomplete(path)
        return contents.read_text(git, commit, path) if path in tree.paths else ""

    tree = Tree(contents.list_entries(git, commit), read)
    for_jax = [patch for patch in series if patch.project == "jax"]
    patched = {path for patch in for_jax for path in with_detected_strip(patch, tree.paths).files}
    if needed := absent & {*reader.FILES, *patched}:
        raise local_clone.incomplete(min(needed))
    known = revision.read(_request(commit, _Build()), git, commit)
    checked.checkout = checkout = known.checkout
    problems += checks.check_table(row, commit, checkout) if row else ()
    problems += checks.check_era(checkout, tree)

    given = trees.patch_context(git, commit, checkout.version, prebuilt=False)
    with local_clone.excerpt(git, commit, patched.intersection(tree.paths)) as (copy, start):
        checked.patches = apply_series(copy, start, for_jax, given, keep_going=True).results
    conflicts = (patch for patch in checked.patches if patch.state is PatchState.CONFLICT)
    problems += (Problem("patch", f"{patch.name} conflicts: {patch.reason}") for patch in conflicts)

    _check_plans(checked, Sources(commit, checkout, checked.patches, "", commit, known.lists), tree)

    archive = xla.xla_archive(checkout)
    problems += (*checks.check_pin(archive, tree), *checks.check_own_patches(archive, tree))
    for path in filter(read, archive.patches):
        diff = xla.with_final_newline(git.read(commit, path) or b"")
        parsed = git.attempt("apply", "--numstat", f"-p{archive.patch_strip}", stdin=diff)
        if not parsed.ok:
            problems.append(Problem("own-patches", f"git cannot read {path}: {parsed.stderr_text}"))


def _check_plans(checked: CheckedRef, sources: Sources, tree: Tree) -> None:
    builds_with: dict[Problem, dict[str, None]] = defaultdict(dict)
    for name, build in _BUILDS.items():
        if build.needs not in tree.build_py:
            continue
        for compiler, may_refuse in _COMPILERS.items():
            try:
                plan = _plan(build, compiler, sources)
            except InputError as error:
                is_expected = error.cause in (*build.may_refuse, *may_refuse)
                found = [] if is_expected else [Problem("plan", f"refused: {error.message}")]
            else:
                checked.plans += 1
                found = list(checks.check_plan(plan, tree))
            for problem in found:
                builds_with[problem][name] = None
    for (check, text), names in builds_with.items():
        checked.problems.append(Problem(check, f"{text} (for {', '.join(names)})"))


def _request(commit: str, build: _Build, compiler: str | None = None) -> Request:
    """A request that uses no profile or variables, so the result is the same for everyone."""
    # The plans must suit build.py even where a conflict would need a patch.
    refusing = tables.conflicts().refusing_ids
    return Request(
        profile="upstream",
        profile_ref=ProfileRef(commit, ""),
        out=Path("dist"),
        gpu=build.gpu,
        tools=ToolSettings(compiler=compiler, target=build.target, allow_conflicts=refusing),
        host=build.host,
    )


def _plan(build: _Build, compiler: str | None, sources: Sources) -> Plan:
    request = _request(sources.commit or "", build, compiler)
    host = read_host_file(paths.bundled("configs", "hosts", f"{build.host}.json"))
    if request.gpu.rocm and (rocm := host.software.rocm):
        software = replace(host.software, rocm=replace(rocm, version=request.gpu.rocm))
        host = replace(host, software=software)
    if build.patches_xla:
        sources = replace(sources, patches=(*sources.patches, _XLA_PATCH))
    probe = Recorded(host)
    facts = gather_facts(request, sources, probe, dry_run=True)
    toolchain, findings = provide_tools(facts, probe, compiles=True, dry_run=True)
    return plan_build(facts.with_findings(findings), toolchain, has_jax_wheel=True)
