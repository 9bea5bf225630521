"""Rebasing a patch onto a tree that has changed since the patch was made."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from jaxkiln.model.patch import FileChange, Patch
from jaxkiln.patches.apply import checked_links, refuse_missing
from jaxkiln.patches.hunk_placement import FileText, with_context
from jaxkiln.patches.staging import Commit, Staged, git_apply, has_context, links_in
from jaxkiln.util.git import Git

_UNPLACED_FILE = "unplaced.rej"


def rebase(git: Git, tree: str, patch: Patch) -> tuple[str, str] | None:
    """Return the patched tree and the method that worked, or None if it needs a manual rebase."""
    refuse_missing(patch, git.missing_files(tree))
    for method, how in (
        (_merge, "merged three ways"),
        (_apply_with_less_context, "placed with one line of context; check the result"),
    ):
        with git.staging(tree) as index:
            links = links_in(index)
            if all(method(Staged(index), commit, patch.strip) for commit in patch.commits):
                checked_links(index, patch, links)
                return index.write_tree(), how
    return None


def _merge(staged: Staged, commit: Commit, strip: int) -> bool:
    """Try a three-way merge.

    git needs the blob that the patch was made from, and guesses the place without it. So if that
    blob is missing, every hunk must have a certain place.
    """
    for change, text in staged.texts(commit, strip):
        has_blob = change.ids and staged.index.resolve(f"{change.ids[0]}^{{blob}}")
        if not has_blob and any(p.doubt or p.is_done for p in text.place(change)):
            return False
    return git_apply(staged.index, commit, strip, "--cached", "--3way").ok


def _apply_with_less_context(staged: Staged, commit: Commit, strip: int) -> bool:
    """Try again with one line of context, and check that git used the expected places."""
    expected = {}
    for change, text in staged.texts(commit, strip):
        found = text.place(change)
        text.anchored = False
        trimmed = replace(change, hunks=tuple(with_context(hunk, 1) for hunk in change.hunks))
        found = [p if p.places else q for p, q in zip(found, text.place(trimmed), strict=True)]
        if any(placement.doubt or placement.is_done for placement in found):
            return False
        expected[change.paths(strip)[-1]] = text.patched(found)
    if not git_apply(staged.index, commit, strip, "--cached", "-C1").ok:
        return False
    tree = staged.index.write_tree()
    return all((staged.index.read(tree, path) or b"") == text for path, text in expected.items())


def apply_what_fits(work_tree: Git, patch: Patch) -> None:
    """Apply the hunks that match to the work tree, and write the others to .rej files."""
    held_back: list[FileChange] = []
    for number, commit in enumerate(patch.commits, 1):
        held = list(_unplaced(work_tree.folder, commit, patch.strip))
        held_back += held
        rest = [change for change in commit if change not in held]
        # git would write a .rej file through a link of that name.
        git_apply(work_tree, rest, patch.strip, "--reject", "--exclude=*.rej")
        if number < len(patch.commits):  # number the .rej files, or the next commit overwrites them
            for name in (change.paths(patch.strip)[-1] for change in rest):
                if (file := work_tree.folder / f"{name}.rej").is_file():
                    file.replace(file.with_suffix(f".{number}.rej"))
    if held_back:
        (file := work_tree.folder / _UNPLACED_FILE).unlink(missing_ok=True)
        file.write_bytes(b"".join(change.text for change in held_back))


def _unplaced(folder: Path, commit: Commit, strip: int) -> Iterator[FileChange]:
    """The changes that git would put in a doubtful place, or drop without a .rej file."""
    removed = {c.paths(strip)[0] for c in commit if c.old and not c.new}
    for change in commit:
        names = change.paths(strip)
        source, is_new = folder / names[0], not change.old or names[0] != names[-1]
        is_taken = is_new and names[-1] not in removed and (folder / names[-1]).exists()
        if is_taken or (change.old and not source.is_file()):
            yield change
        elif change.old and change.hunks:
            found = FileText(source.read_bytes(), anchored=has_context(commit)).place(change)
            if any(placement.is_ambiguous or placement.is_done for placement in found):
                yield change
