"""Applying the series to the pinned sources, and checking out the result into work trees."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path

from jaxkiln.config import paths, tables
from jaxkiln.config.request import Request
from jaxkiln.model.checkout import Checkout
from jaxkiln.model.findings import Finding
from jaxkiln.model.kinds import EXTERNAL, Project, repository_of
from jaxkiln.model.patch import Patch, PatchResult, PatchState, escape_controls
from jaxkiln.model.workdir import project_of_tree
from jaxkiln.patches import external, xla
from jaxkiln.patches.apply import ConflictError, apply_series
from jaxkiln.patches.external import Snapshot
from jaxkiln.patches.folder import load_series
from jaxkiln.patches.on_prebuilt import starting_point
from jaxkiln.patches.states import PatchContext, expected_state, state_from_headers
from jaxkiln.source import clone, contents, pinning, revision
from jaxkiln.source.pinning import Pinned
from jaxkiln.source.worktree import Edits, Record, WorkTree
from jaxkiln.upstream import native, releases
from jaxkiln.upstream.checkout import BUILD_PY
from jaxkiln.util.errors import InputError
from jaxkiln.util.files import write_atomically
from jaxkiln.util.git import Git

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Tree:
    """A patched tree in a clone. No file on disk has changed yet."""

    git: Git
    record: Record


@dataclass(frozen=True)
class Patched:
    """The pinned sources with the series applied: a tree for each project, and patch states."""

    pinned: Pinned
    checkout: Checkout  # of the patched tree
    trees: dict[Project, Tree]
    results: tuple[PatchResult, ...]
    series: tuple[Patch, ...]
    findings: tuple[Finding, ...] = ()
    canonical_names: Mapping[Project, str] = field(default_factory=dict)  # of the external trees

    @property
    def untried(self) -> list[PatchResult]:
        """The external patches that are only expected to apply, as Bazel has not fetched yet."""
        return [p for p in native.external_patches(self.results) if p.project not in self.trees]

    @property
    def unfetched(self) -> list[Project]:
        return list(dict.fromkeys(patch.project for patch in self.untried))

    @property
    def main(self) -> Tree:
        return self.trees[self.checkout.project]

    def native_changes(self, tree: str, since: str) -> list[str]:
        """The native inputs in which two trees of the main project differ."""
        files = self.main.git.names("diff-tree", "-r", "--name-only", since, tree)
        return [file for file in files if native.is_native(file, self.checkout)]


# Gets external repositories. That takes a planned build, so the `build` package supplies it.
Fetch = Callable[[Request, Patched, Sequence[Project]], Mapping[Project, Snapshot]]


def patch(request: Request, fetch: Fetch, *, also: Sequence[Project], set_aside: bool) -> Patched:
    """Update the profile's work trees to the pinned sources plus the series."""
    series = series_of(request)
    patched = patch_trees(request, pinning.resolve_and_lock(request), series, fetch, also=also)
    with paths.locked_workdir(request, f"a `patch` of the profile {request.profile}"):
        check_out(request, patched, set_aside=set_aside)
    return patched


def patches_folder(request: Request) -> Path:
    return request.sources.patches or paths.find("patches")


def series_of(request: Request) -> tuple[Patch, ...]:
    """Load the request's patch series."""
    return load_series(patches_folder(request), request.project)


def patch_context(git: Git, base: str, version: str, *, prebuilt: bool) -> PatchContext:
    """The facts that decide patch states at the commit `base`."""
    if not prebuilt or BUILD_PY in contents.list_entries(git, base):
        return PatchContext(version, prebuilt, partial(clone.is_ancestor, git, commit=base))
    # A source archive has no history, so the release table says which commits it contains.
    known = releases.known_release(tables.releases(), version)
    return PatchContext(version, True, partial(releases.contains, known), from_archive=True)


def patch_trees(
    request: Request,
    pinned: Pinned,
    series: Sequence[Patch],
    fetch: Fetch | None = None,
    *,
    also: Sequence[Project] = (),
    offline: bool = False,
    keep_going: bool = False,
    quiet: bool = False,
) -> Patched:
    """Apply the series in the cached clones, without writing a work tree.

    XLA or an external repository is fetched only if a patch may apply to it, or it is in `also`.
    Without `fetch`, external patches are left untried. With `quiet`, no state is logged.
    """
    version, prebuilt = pinned.lock.version, request.native == "prebuilt"
    trees: dict[Project, Tree] = {}
    results: list[PatchResult] = []

    def apply(project: Project, git: Git, base: str, start: str) -> None:
        given = patch_context(git, base, version, prebuilt=prebuilt)
        if prebuilt:
            start, given = starting_point(request, pinned, series, given, offline)
        its_patches = [patch for patch in series if patch.project == project]
        with _explaining_conflicts(request, results):
            done = apply_series(git, start, its_patches, given, keep_going=keep_going)
        folder = str(patches_folder(request))
        trees[project] = Tree(git, Record(base, start, done.tree, folder, version, prebuilt))
        results.extend(done.results)

    apply(request.project, pinned.git, pinned.base, pinned.base)
    jax_tree = trees[request.project].record.tree
    checkout = contents.read_checkout(pinned.git, jax_tree, request.project)
    checkout = revision.as_built(
        request, xla.as_configured(checkout, pinned.git, jax_tree, request)
    )
    xla_source, findings = request.sources.xla_source, list[Finding]()
    with_xla = "xla" in also
    if request.sources.xla_commit:
        checkout, with_xla = xla.with_xla_commit(checkout, request.sources.xla_commit), True
        xla_source = xla_source or xla.repository_url(xla.xla_archive(checkout).pin)

    for_xla = [p for p in series if p.project == "xla"]
    no_history = PatchContext(version, prebuilt, lambda _: False)
    if with_xla or not all(state_from_headers(p, no_history) for p in for_xla):
        source, git = xla.xla_archive(checkout), clone.open_clone("xla")
        if base := xla.fetch_pinned_commit(git, source, xla_source, offline=offline):
            start, findings = xla.with_jax_patches(git, base, source, pinned.git, jax_tree)
            apply("xla", git, base, start)
    if "xla" not in trees:
        results += [expected_state(p, no_history) for p in for_xla]
    results += [expected_state(p, no_history) for p in series if repository_of(p.project)]
    patched = Patched(pinned, checkout, trees, tuple(results), tuple(series), tuple(findings))
    if not quiet:
        report_states([result for result in results if result.project not in patched.unfetched])
    wanted = list(dict.fromkeys([*patched.unfetched, *filter(repository_of, also)]))
    if not (fetch and wanted):
        return patched
    snapshots = fetch(request, patched, wanted)
    return with_external(request, patched, snapshots, keep_going=keep_going, quiet=quiet)


def with_external(
    request: Request,
    patched: Patched,
    snapshots: Mapping[Project, Snapshot],
    *,
    keep_going: bool = False,
    quiet: bool = False,
) -> Patched:
    """Apply the external patches to `snapshots`, which has all of their repositories or none."""
    if not snapshots:
        return patched
    trees, results, main = dict(patched.trees), list(patched.results), patched.main.record
    given = PatchContext(main.version, prebuilt=False, has_commit=lambda _: False)
    for project, snapshot in snapshots.items():
        git, base = clone.open_clone(project), snapshot.commit
        at = [i for i, patch in enumerate(patched.series) if patch.project == project]
        with _explaining_conflicts(request, results[: at[0]] if at else (), are_logged=True):
            its_patches = [patched.series[i] for i in at]
            done = apply_series(git, base, its_patches, given, keep_going=keep_going)
        external.refuse_unread(git, done.tree, done.results)
        trees[project] = Tree(git, replace(main, base=base, start=base, tree=done.tree))
        for i, result in zip(at, done.results, strict=True):
            results[i] = result
        if not quiet and project in patched.unfetched:
            report_states(done.results)
    pairs = zip(patched.series, results, strict=True)
    applied = [patch for patch, result in pairs if result.state is PatchState.APPLIED]
    return replace(
        patched,
        trees=trees,
        results=tuple(results),
        findings=(*patched.findings, *external.check_together(snapshots, applied)),
        canonical_names={project: snapshot.canonical for project, snapshot in snapshots.items()},
    )


@contextmanager
def _explaining_conflicts(
    request: Request, earlier: Sequence[PatchResult], *, are_logged: bool = False
) -> Iterator[None]:
    """Add the `earlier` patches' states and the work tree to a conflict in the block."""
    try:
        yield
    except ConflictError as error:
        report_states(error.results if are_logged else [*earlier, *error.results])
        error.details["patches"] = [asdict(result) for result in (*earlier, *error.results)]
        error.details["tree"] = str(paths.workdir(request).source)
        raise


def dependency_trees(root: Path) -> list[Project]:
    """XLA, and each external repository that has a work tree in the profile's folder `root`."""
    folders = (folder for folder in sorted(root.glob(f"{EXTERNAL}-*")) if folder.is_dir())
    return ["xla", *(project_of_tree(folder.name) for folder in folders)]


def check_out(request: Request, patched: Patched, *, set_aside: bool = False) -> None:
    """Write the work trees, unless that would lose edits. The caller holds the profile's lock."""
    work = paths.workdir(request)
    projects: list[Project] = [request.project, *dependency_trees(work.root)]
    for project in projects[:1] if request.native == "prebuilt" else projects:
        work_tree, target = WorkTree(work.tree(project)), patched.trees.get(project)
        edits = work_tree.edits()
        if edits is None or (target and edits.tree == target.record.tree):
            continue
        if not set_aside:
            raise unsaved_edits(work_tree, edits, request.profile)
        _set_aside(work_tree, edits, project)
    for project, tree in patched.trees.items():
        WorkTree(work.tree(project)).check_out(tree.git, tree.record)


def report_states(results: Sequence[PatchResult]) -> None:
    for result in results:
        reason = f" ({result.reason})" if result.reason and not result.conflicts else ""
        log.info("%-17s %s%s", result.state, result.label, reason)


def unsaved_edits(work_tree: WorkTree, edits: Edits, profile: str) -> InputError:
    """The error for a work tree with edits that no patch contains."""
    files = escape_controls(", ".join(edits.files[:5])) + (", ..." if len(edits.files) > 5 else "")
    if edits.record.refreshing:
        save = f"patch.refresh --name={escape_controls(Path(edits.record.refreshing).name)}"
    else:
        save = "patch.new --name=NAME"
    return InputError(
        "unsaved-edits",
        f"The work tree {work_tree.path} has edits that are in no patch: {files}.",
        remedy=f"save them with `{save} --profile={profile}`, or move them out of the way with "
        f"`patch --set-aside --profile={profile}`.",
    )


def _set_aside(work_tree: WorkTree, edits: Edits, project: Project) -> None:
    """Save the edits as a patch in the set-aside folder, and reset the work tree."""
    file = paths.timestamped_path(paths.home().set_aside, f"{work_tree.path.name}.patch")
    write_atomically(file, work_tree.git.diff(edits.record.tree, edits.tree))
    log.info("Your edits to %s are now in %s", project, file)
    work_tree.check_out(clone.open_clone(project), edits.record)
