"""Applying a patch series in a temporary git index, so that a conflict changes no file on disk."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from jaxkiln.model.kinds import TITLES
from jaxkiln.model.patch import FileChange, Patch, PatchResult, PatchState
from jaxkiln.patches import staging
from jaxkiln.patches.parse import malformed
from jaxkiln.patches.staging import Staged
from jaxkiln.patches.states import (
    PatchContext,
    is_for,
    is_merged,
    native_paths,
    state_from_headers,
    upstream_result,
)
from jaxkiln.upstream.checkout import BUILD_PY
from jaxkiln.util.errors import MissingFilesError, StepError
from jaxkiln.util.git import Git

_NOT_IN_ARCHIVE = "the source archive has no"


@dataclass(frozen=True)
class Series:
    """The result of applying a series: the patched tree's id, and each patch's state."""

    tree: str
    results: tuple[PatchResult, ...]


class ConflictError(StepError):
    """A patch does not apply. `results` has the states so far, ending with the conflict."""

    def __init__(self, results: Sequence[PatchResult], version: str) -> None:
        name, reason = results[-1].name, results[-1].reason
        remedy = (
            f"rebase it with `patch.refresh --name={name}` and this run's flags, or give it an "
            "Applies-To header if it is for other versions."
        )
        if re.search("is ambiguous|has no context", reason):
            remedy = f"make it again with more context, as by `git diff -U10`; or {remedy}"
        if _NOT_IN_ARCHIVE in reason:
            remedy = "take that file's hunks out of the patch, or build with --native=source."
        title = TITLES["tensorflow" if results[-1].project == "tensorflow" else "jax"]
        message = f"Conflict: {name} does not apply to {title} {version}. {reason}."
        super().__init__("patch-conflict", message, remedy=remedy)
        self.results = tuple(results)


def apply_series(
    git: Git, tree: str, patches: Sequence[Patch], given: PatchContext, *, keep_going: bool = False
) -> Series:
    """Apply the patches to `tree` in order.

    A conflict raises ConflictError. With `keep_going`, that patch is skipped instead.
    """
    results: list[PatchResult] = []
    with git.staging(tree) as index:
        staged, known_links = Staged(index), staging.links_in(index)
        lacking = set(git.missing_files(staged.tree)) if patches else set()
        for each in patches:
            patch = with_detected_strip(each, staged.entries)
            result = _apply_or_skip(staged, patch, given, lacking)
            if result.state is PatchState.APPLIED:
                staged.keep()
                if staging.SYMLINK_MODE.encode() in patch.diff or known_links.keys() & patch.files:
                    known_links = checked_links(index, patch, known_links)
            results.append(result)
            if result.state is PatchState.CONFLICT and not keep_going:
                raise ConflictError(results, given.version)
    return Series(staged.tree, tuple(results))


def refuse_missing(patch: Patch, lacking: Collection[str]) -> None:
    """Raise if the clone lacks a file that the patch changes. git would report a conflict."""
    if needed := [path for path in patch.files if path in lacking]:
        raise MissingFilesError(needed, f"the patch {patch.name}")


def checked_links(index: Git, patch: Patch, before: Mapping[str, str]) -> dict[str, str]:
    """Return the index's symlinks after a patch. Raise if one now leads out of the tree."""
    after = staging.links_in(index)
    if path := staging.new_escaping_link(index, before, after):
        raise malformed(patch.path, f"the link {path!r} would lead out of the source tree")
    return after


def apply_exactly(git: Git, tree: str, diff: bytes) -> str | None:
    """Apply a diff with plain `git apply`. Return the new tree, or None if it does not apply."""
    with git.staging(tree) as index:
        applied = index.attempt("apply", "--cached", "--whitespace=nowarn", stdin=diff)
        if applied.ok:
            return index.write_tree()
    unread = re.findall(r"failed to read (.*)", applied.stderr_text)
    if needed := git.missing_files(tree).keys() & unread:
        raise MissingFilesError(needed, "a patch")
    return None


def with_detected_strip(patch: Patch, paths: Collection[str]) -> Patch:
    """Choose the patch's -p level from the tree's paths, as for a `diff -u` run outside it."""
    existing = [change for change in patch.changes if change.old]
    if patch.diff.startswith(b"diff --git a/") or patch.listed_strip is not None:
        return patch
    if not existing:
        # quilt prefixes each path with the tree's folder name, which new files do not reveal.
        is_from_quilt = re.search(rb"^Index: .*/.*\n=+\n\Z", patch.preamble, re.MULTILINE)
        top = patch.changes[0].paths(0)[0].partition("/")[0] + "/"
        has_extra_folder = is_from_quilt and not any(path.startswith(top) for path in paths)
        return replace(patch, strip=1) if has_extra_folder else patch
    depth = min(name.count("/") for change in patch.changes for name in change.paths(0))
    for strip in (patch.strip, *range(depth + 1)):
        # A match on a bare name like __init__.py is weak evidence, so trust it only up to -p1.
        plausible = strip < depth or strip <= 1
        if plausible and all(change.paths(strip)[0] in paths for change in existing):
            return replace(patch, strip=strip)
    return patch


def _apply_or_skip(
    staged: Staged, patch: Patch, given: PatchContext, lacking: Collection[str]
) -> PatchResult:
    """Decide the patch's state. The index changes only if that state is `applied`."""
    if not is_merged(patch, given):
        return state_from_headers(patch, given) or _try_apply(staged, patch, given, lacking)

    # Its Upstream commit is an ancestor, but may have been reverted since.
    if not is_for(patch, given.version) and any(path in lacking for path in patch.files):
        return upstream_result(patch)
    is_reverted = False
    if given.release and (native := native_paths(patch, given.version)):
        with staged.index.staging(given.release) as release:
            missing = release.missing_files(given.release)
            is_reverted = _is_reverted(Staged(release), patch, given, missing)
        if not is_reverted and native == patch.files:
            return upstream_result(patch)
    if not (is_reverted or _is_reverted(staged, patch, given, lacking)):
        return upstream_result(patch)
    result = state_from_headers(patch, given) or _try_apply(staged, patch, given, lacking)
    notice = f"{upstream_result(patch).reason}, but the tree lacks this change"
    return patch.result(result.state, "; ".join(filter(None, (result.reason, notice))))


def _is_reverted(
    staged: Staged, patch: Patch, given: PatchContext, lacking: Collection[str]
) -> bool:
    state = _try_apply(staged, patch, given, lacking).state
    staged.restore()
    return state is PatchState.APPLIED or (state is PatchState.CONFLICT and staged.lacks(patch))


def _try_apply(
    staged: Staged, patch: Patch, given: PatchContext, lacking: Collection[str]
) -> PatchResult:
    """Apply the patch to the index if it fits, and return its state."""
    refuse_missing(patch, lacking)
    is_archive = given.prebuilt and BUILD_PY not in staged.entries
    if is_archive and (rest := _without_tests(patch)).commits != patch.commits:
        # A source archive has no tests/. `verify` applies those changes to the tests from git.
        if not rest.commits:
            return patch.result(PatchState.APPLIED, "it changes only tests")
        result = _try_apply(staged, rest, given, lacking)
        return patch.result(result.state, result.reason)
    if given.prebuilt and (outside := _outside_archive(patch, staged.entries)):
        reason = f"{outside}: {_NOT_IN_ARCHIVE} {outside.partition('/')[0]}/ folder"
        return patch.result(PatchState.CONFLICT, reason)
    if marker := patch.headers.applies_if:
        contents = (staged.index.read(staged.tree, path) or b"" for path in patch.files)
        if not any(marker.encode() in content for content in contents):
            return patch.result(PatchState.NOT_APPLICABLE, f"its files have no {marker!r}")
    before = staged.entries
    problem = staged.apply(patch)
    # git accepts a mode change that is already made, so also check when nothing changed.
    if (problem or staged.entries == before) and staged.has(patch):
        return patch.result(PatchState.ALREADY_UPSTREAM, "the tree has this change")
    return patch.result(PatchState.CONFLICT if problem else PatchState.APPLIED, problem or "")


def _without_tests(patch: Patch) -> Patch:
    def is_kept(change: FileChange) -> bool:
        return not all(path.startswith("tests/") for path in change.paths(patch.strip))

    commits = (tuple(filter(is_kept, commit)) for commit in patch.commits)
    return replace(patch, commits=tuple(filter(None, commits)))


def _outside_archive(patch: Patch, paths: Collection[str]) -> str | None:
    """The first changed path whose top folder is not in the source archive, if any."""
    folders, written = {path.partition("/")[0] for path in paths}, set()
    for change in patch.changes:
        names = change.paths(patch.strip)
        top, is_nested, _ = names[0].partition("/")
        if change.old and is_nested and top not in folders and names[0] not in written:
            return names[0]
        written.add(names[-1])
    return None
