"""Applying a series inside a throwaway index. No file changes here, so a conflict harms nothing."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from jaxkiln.base import process
from jaxkiln.base.errors import StepError
from jaxkiln.base.git import Git
from jaxkiln.base.missing import MissingFilesError
from jaxkiln.base.model import TITLES, PatchResult, PatchState
from jaxkiln.base.patch import Patch
from jaxkiln.decisions.patches import Circumstances, state_from_headers
from jaxkiln.steps.patching import links
from jaxkiln.steps.patching.parse import malformed
from jaxkiln.steps.patching.saving import as_made

_NOT_IN_ARCHIVE = "the source archive has no"


@dataclass(frozen=True)
class Series:
    tree: str
    results: tuple[PatchResult, ...]


class ConflictError(StepError):
    """`results` holds the states so far, the last of them the conflict."""

    def __init__(self, results: Sequence[PatchResult], version: str) -> None:
        name, reason = results[-1].name, results[-1].reason
        remedy = (
            f"rebase it with `patch.refresh --name={name}` and this run's flags, or give it an "
            "Applies-To header if it is for other versions."
        )
        if _NOT_IN_ARCHIVE in reason:
            remedy = "take that file's hunks out of the patch, or build with --native=source."
        title = TITLES["tensorflow" if results[-1].project == "tensorflow" else "jax"]
        message = f"Conflict: {name} does not apply to {title} {version}. {reason}."
        super().__init__("patch-conflict", message, remedy=remedy)
        self.results = tuple(results)


def apply_series(
    git: Git, tree: str, patches: Sequence[Patch], given: Circumstances, *, keep_going: bool = False
) -> Series:
    """With `keep_going`, a patch in conflict is left out, and the rest are still tried."""
    results: list[PatchResult] = []
    with git.staging(tree) as index:
        paths, known_links = set(index.names("ls-files")), links.links_in(index)
        tree = index.write_tree()
        lacking = set(git.missing_files(tree)) if patches else set()
        for patch in (placed(each, paths) for each in patches):
            if not (result := state_from_headers(patch, given)):
                refuse_missing(patch, lacking)
                result = _try(index, tree, patch, paths, given)
            if result.state is PatchState.APPLIED:
                before, tree = tree, index.write_tree()
                if tree == before:  # git accepts a change of mode that has been made already
                    result = _present(patch)
                paths.update(patch.files)
                _refuse_cut_line(index, patch, before, tree)
                if links.MODE.encode() in patch.diff or known_links.keys() & patch.files:
                    known_links = checked_links(index, patch, known_links)
            results.append(result)
            if result.state is PatchState.CONFLICT and not keep_going:
                raise ConflictError(results, given.version)
    return Series(tree, tuple(results))


def refuse_missing(patch: Patch, lacking: Collection[str]) -> None:
    """git would report a file whose content is missing as a conflict."""
    if needed := [path for path in patch.files if path in lacking]:
        raise MissingFilesError(needed, f"the patch {patch.path.name}")


def checked_links(index: Git, patch: Patch, before: Mapping[str, str]) -> dict[str, str]:
    """The links of an index that has just taken the patch."""
    after = links.links_in(index)
    if path := links.new_way_out(index, before, after):
        raise malformed(patch.path, f"the link {path!r} would lead out of the source tree")
    return after


def git_apply(git: Git, patch: Patch, *options: str) -> process.Result:
    """git allows a hunk to have moved, but never to differ from the file."""
    hunks = [hunk for change in patch.changes for hunk in change.hunks]
    no_context = () if any(hunk.has_context for hunk in hunks) else ("--unidiff-zero",)
    arguments = ("--whitespace=nowarn", f"-p{patch.strip}", *no_context, *options)
    return git.attempt("apply", *arguments, stdin=patch.diff)


def apply_exactly(git: Git, tree: str, diff: bytes) -> str | None:
    """`tree` with a diff on it that is not part of the series, or None if it does not apply."""
    with git.staging(tree) as index:
        applied = index.attempt("apply", "--cached", "--whitespace=nowarn", stdin=diff)
        if applied.ok:
            return index.write_tree()
    unread = re.findall(r"failed to read (.*)", applied.complaint)
    if needed := git.missing_files(tree).keys() & unread:
        raise MissingFilesError(needed, "a patch")
    return None


def placed(patch: Patch, paths: Collection[str]) -> Patch:
    """Settle how many folders to drop, for a `diff -u` that was made from outside the tree."""
    existing = [change for change in patch.changes if change.old]
    if patch.diff.startswith(b"diff --git a/") or not existing:
        return patch
    depth = min(name.count("/") for change in patch.changes for name in change.paths(0))
    for strip in (patch.strip, *range(depth + 1)):
        # A bare name such as __init__.py is too little to go by, unless the diff said so.
        plausible = strip < depth or strip <= 1
        if plausible and all(change.paths(strip)[0] in paths for change in existing):
            return replace(patch, strip=strip)
    return patch


def _try(
    index: Git, tree: str, patch: Patch, paths: Collection[str], given: Circumstances
) -> PatchResult:
    if given.prebuilt and (outside := _outside_archive(patch, paths)):
        reason = f"{outside}: {_NOT_IN_ARCHIVE} {outside.partition('/')[0]}/ folder"
        return patch.result(PatchState.CONFLICT, reason)
    if marker := patch.headers.applies_if:
        contents = (index.read(tree, path) or b"" for path in patch.files)
        if not any(marker.encode() in content for content in contents):
            return patch.result(PatchState.NOT_APPLICABLE, f"its files have no {marker!r}")

    reverses = git_apply(index, patch, "--cached", "--check", "--reverse").ok
    # That a patch reverses proves little: a twin of the patched code may be what matched.
    if reverses and _is_in_place(index, tree, patch):
        return _present(patch)
    forward = git_apply(index, patch, "--cached")
    if forward.ok:
        return patch.result(PatchState.APPLIED, "")
    if reverses:
        return _present(patch)
    if forward.code != 1 or re.search("invalid path|beyond a symbolic link", forward.complaint):
        raise malformed(patch.path, forward.complaint.partition("\n")[0].partition(": ")[2])
    return patch.result(PatchState.CONFLICT, _where(patch, forward.complaint))


def _refuse_cut_line(git: Git, patch: Patch, before: str, after: str) -> None:
    """An added line at the very end may lack just its newline, or more. git's hashes tell which."""
    if patch.content.endswith(b"\n"):
        return
    last_file = patch.diff.rpartition(b"\ndiff --git ")[2]
    hashes = re.search(rb"^index ([0-9a-f]+)\.\.([0-9a-f]+)", last_file, re.MULTILINE)
    if not (hashes and as_made(patch.content).rpartition(b"\n")[2].startswith(b"+")):
        return
    names = patch.changes[-1].paths(patch.strip)
    old = git.resolve(f"{before}:{names[0]}") or "0" * 40
    new = git.resolve(f"{after}:{names[-1]}") or ""
    if old.startswith(hashes[1].decode()) and not new.startswith(hashes[2].decode()):
        problem = "its last line is cut short, by the hash on its `index` line"
        raise malformed(patch.path, f"{problem} (if it is whole, end it with a newline)")


def _present(patch: Patch) -> PatchResult:
    return patch.result(PatchState.ALREADY_UPSTREAM, "the tree has this change")


def _outside_archive(patch: Patch, paths: Collection[str]) -> str | None:
    folders = {path.partition("/")[0] for path in paths}
    needed = (change.paths(patch.strip)[0] for change in patch.changes if change.old)
    return next((p for p in needed if "/" in p and p.partition("/")[0] not in folders), None)


def _is_in_place(git: Git, tree: str, patch: Patch) -> bool:
    """Whether each hunk's result stands at the very line that the hunk names."""
    for change in patch.changes:
        lines = (git.read(tree, change.paths(patch.strip)[-1]) or b"").split(b"\n")
        for hunk in change.hunks:
            found = tuple(lines[max(hunk.new_start - 1, 0) :][: len(hunk.after)])
            if found != hunk.after or not hunk.after:
                return False
    return all(change.hunks for change in patch.changes)


def _where(patch: Patch, complaint: str) -> str:
    if failed := re.search(r"patch failed: (.*):(\d+)", complaint):
        for change in patch.changes:
            for number, hunk in enumerate(change.hunks, 1):
                if failed[1] in change.paths(patch.strip) and hunk.old_start == int(failed[2]):
                    return f"{failed[1]}: hunk {number} ({hunk.header}) does not match"
    reason = complaint.splitlines()[-1].removeprefix("error: ")
    return reason.replace(" in index", " in the tree")
