"""Moving a patch onto a tree that has changed under it."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from jaxkiln.model.patch import FileChange, Patch
from jaxkiln.patches.apply import checked_links, refuse_missing
from jaxkiln.patches.hunk_placement import Text, with_context
from jaxkiln.patches.staging import Commit, Staged, git_apply, has_context, links_in
from jaxkiln.util.git import Git

_HELD_BACK = "unplaced.rej"


def rebase(git: Git, tree: str, patch: Patch) -> tuple[str, str] | None:
    """The tree with the patch on it, and how that was done. None if it takes a person."""
    refuse_missing(patch, git.missing_files(tree))
    for way, how in (
        (_merge, "merged three ways"),
        (_place_closely, "placed with one line of context; check the result"),
    ):
        with git.staging(tree) as index:
            links = links_in(index)
            if all(way(Staged(index), commit, patch.strip) for commit in patch.commits):
                checked_links(index, patch, links)
                return index.write_tree(), how
    return None


def _merge(staged: Staged, commit: Commit, strip: int) -> bool:
    """A merge needs the blob that the patch was made from. Without it, git guesses the place."""
    for change, text in staged.texts(commit, strip):
        has_blob = change.ids and staged.index.resolve(f"{change.ids[0]}^{{blob}}")
        if not has_blob and any(p.doubt or p.is_done for p in text.place(change)):
            return False
    return git_apply(staged.index, commit, strip, "--cached", "--3way").ok


def _place_closely(staged: Staged, commit: Commit, strip: int) -> bool:
    expected = {}
    for change, text in staged.texts(commit, strip):
        found = text.place(change)
        text.anchored = False
        closer = replace(change, hunks=tuple(with_context(hunk, 1) for hunk in change.hunks))
        found = [p if p.places else q for p, q in zip(found, text.place(closer), strict=True)]
        if any(placed.doubt or placed.is_done for placed in found):
            return False
        expected[change.paths(strip)[-1]] = text.patched(found)
    if not git_apply(staged.index, commit, strip, "--cached", "-C1").ok:
        return False
    tree = staged.index.write_tree()
    return all((staged.index.read(tree, path) or b"") == text for path, text in expected.items())


def apply_what_fits(work_tree: Git, patch: Patch) -> None:
    """Change the files by the hunks that match, and leave the others in .rej files."""
    held_back: list[FileChange] = []
    for number, commit in enumerate(patch.commits, 1):
        held = list(_unplaced(work_tree.folder, commit, patch.strip))
        held_back += held
        rest = [change for change in commit if change not in held]
        # git would write a .rej file through a link of that name.
        git_apply(work_tree, rest, patch.strip, "--reject", "--exclude=*.rej")
        if number < len(patch.commits):  # or the next commit's would replace them
            for name in (change.paths(patch.strip)[-1] for change in rest):
                if (file := work_tree.folder / f"{name}.rej").is_file():
                    file.replace(file.with_suffix(f".{number}.rej"))
    if held_back:
        (file := work_tree.folder / _HELD_BACK).unlink(missing_ok=True)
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
            found = Text(source.read_bytes(), anchored=has_context(commit)).place(change)
            if any(placed.is_ambiguous or placed.is_done for placed in found):
                yield change
