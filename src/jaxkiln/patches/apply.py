"""Applying a patch series in a temporary git index, so that a conflict changes no file on disk."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from jaxkiln.model.kinds import TITLES, is_dependency, repository_of
from jaxkiln.model.patch import Patch, PatchResult, PatchState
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
from jaxkiln.patches.unpackaged import split_for_archive, with_set_aside
from jaxkiln.util.errors import MissingFilesError, StepError
from jaxkiln.util.git import Git

_MAIL_COMMIT = re.compile(rb"From ([0-9a-f]{40}) ")


@dataclass(frozen=True)
class Series:
    """The result of applying a series: the patched tree's id, and each patch's state."""

    tree: str
    results: tuple[PatchResult, ...]


class ConflictError(StepError):
    """A patch does not apply. `results` has the states so far, ending with the conflict."""

    def __init__(self, results: Sequence[PatchResult], version: str, upstream: str | None) -> None:
        last = results[-1]
        remedy = (
            f"rebase it with `patch.refresh --name={last.name}` and this run's flags, or give it "
            "an Applies-To header if it is for other versions."
        )
        if any(conflict.is_ambiguous for conflict in last.conflicts):
            remedy = f"make it again with more context, as by `git diff -U10`; or {remedy}"
        elif upstream:
            picking = f"`patch.pick --commit={upstream:.12}`"
            remedy = f"delete it, and merge it anew with {picking}; or {remedy}"
        title = TITLES["tensorflow" if last.project == "tensorflow" else "jax"]
        if name := repository_of(last.project):
            title = f"{name}, in the build of version"
        message = f"Conflict: {last.name} does not apply to {title} {version}."
        message += "".join(f"\n  {conflict}" for conflict in last.conflicts)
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
            result = _state_of(staged, patch, given, lacking)
            if result.state is PatchState.APPLIED:
                staged.keep()
                if staging.SYMLINK_MODE.encode() in patch.diff or known_links.keys() & patch.files:
                    known_links = checked_links(index, patch, known_links)
            results.append(result)
            if result.state is PatchState.CONFLICT and not keep_going:
                raise ConflictError(results, given.version, _commit_of(patch))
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


def _commit_of(patch: Patch) -> str | None:
    """The one commit that a patch to JAX was made from, by its header or by `git format-patch`."""
    mail = _MAIL_COMMIT.match(patch.preamble) if len(patch.commits) == 1 else None
    commit = patch.headers.upstream or (mail[1].decode() if mail else None)
    return commit if not is_dependency(patch.project) and commit and commit.strip("0") else None


def _state_of(
    staged: Staged, patch: Patch, given: PatchContext, lacking: Collection[str]
) -> PatchResult:
    if not given.from_archive:
        return _apply_or_skip(staged, patch, given, lacking)
    rest, aside = split_for_archive(patch, staged.entries, given.version)
    return with_set_aside(_apply_or_skip(staged, rest, given, lacking), patch, aside)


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
    return replace(result, reason="; ".join(filter(None, (result.reason, notice))))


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
    if not patch.commits:  # all of it is set aside
        return patch.result(PatchState.APPLIED, "")
    if marker := patch.headers.applies_if:
        contents = (staged.index.read(staged.tree, path) or b"" for path in patch.files)
        if not any(marker.encode() in content for content in contents):
            return patch.result(PatchState.NOT_APPLICABLE, f"its files have no {marker!r}")
    before = staged.entries
    conflicts = staged.apply(patch)
    # git accepts a mode change that is already made, so also check when nothing changed.
    if (conflicts or staged.entries == before) and staged.has(patch):
        return patch.result(PatchState.ALREADY_UPSTREAM, "the tree has this change")
    if not conflicts:
        return patch.result(PatchState.APPLIED, "")
    may_be_there = given.sees_other_forms and not any(each.is_ambiguous for each in conflicts)
    if may_be_there and (staged.has_in_other_form(patch) or staged.merges_to_nothing(patch)):
        return patch.result(PatchState.ALREADY_UPSTREAM, "the tree has this change in another form")
    result = patch.result(PatchState.CONFLICT, "; ".join(map(str, conflicts)))
    return replace(result, conflicts=tuple(conflicts))
