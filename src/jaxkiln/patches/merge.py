"""Merging the change between two trees into a third, file by file, as a cherry-pick does.

`git merge-tree` would do this, but only from git 2.40, and it cannot leave out single files.
"""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from jaxkiln.model.patch import Conflict
from jaxkiln.patches.hunk_placement import quoted_line
from jaxkiln.util.errors import MissingFilesError
from jaxkiln.util.files import scratch_folder
from jaxkiln.util.git import Git

_GONE = f"0 {'0' * 40}"
_PLAIN_MODES = ("100644", "100755")
_MARKED = re.compile(rb"^<{7} .*?\n(.*?)^\|{7} .*?\n(.*?)^={7}\r?\n", re.MULTILINE | re.DOTALL)
_MARKER = re.compile(rb"^(<{7}|>{7}) ", re.MULTILINE)


@dataclass(frozen=True)
class Merged:
    """In `tree`, a text file that is in conflict has git's conflict markers."""

    tree: str
    conflicts: tuple[Conflict, ...]
    left_out: tuple[str, ...]  # the optional files that were in conflict, and stay as they were


@dataclass(frozen=True)
class _Change:
    """Entries are "MODE ID", or None where there is no such file."""

    old_path: str
    new_path: str
    old: str | None
    new: str | None


def merge_trees(
    git: Git,
    before: str,
    after: str,
    onto: str,
    *,
    is_optional: Callable[[str], bool] = lambda path: False,
) -> Merged:
    """Make the change from `before` to `after` in `onto`, following files that were renamed."""
    entries, changes = _entries(git, onto), list(_changes(git, before, after))
    moved: Mapping[str, str] = {}
    if any(change.old and change.old_path not in entries for change in changes):
        moved = {c.old_path: c.new_path for c in _changes(git, before, onto) if c.old and c.new}
    rows, conflicts, left_out = [], [], []
    for change in changes:
        source = moved.get(change.old_path, change.old_path)
        target = source if change.new_path == change.old_path else change.new_path
        ours = entries.get(source) or (entries.get(target) if change.new else None)
        entry, problem = _merge_file(git, target, change, ours)
        if source != target and source in entries and entries.get(target) not in (None, entry):
            entry, problem = entries[target], f"exists already, so {source} cannot get its name"
        if problem and is_optional(target):
            left_out.append(target)
            continue
        if problem:
            conflicts.append(Conflict(target, problem))
        elif source != target:
            rows.append(f"{_GONE}\t{source}")
        rows.append(f"{entry or _GONE}\t{target}")
    with git.staging(onto) as index:
        index.update_index(rows, "--index-info")
        return Merged(index.write_tree(), tuple(conflicts), tuple(left_out))


def has_conflict_markers(content: bytes) -> bool:
    return bool(_MARKER.search(content))


def _entries(git: Git, tree: str) -> dict[str, str]:
    return {path: " ".join(entry.split()[::2]) for path, entry in git.entries(tree).items()}


def _changes(git: Git, old: str, new: str) -> Iterator[_Change]:
    fields = iter(git.names("diff-tree", "-r", "--find-renames", old, new))
    for summary in fields:
        old_mode, new_mode, old_id, new_id, status = summary.removeprefix(":").split()
        old_path = next(fields)
        yield _Change(
            old_path,
            next(fields) if status.startswith("R") else old_path,
            None if status == "A" else f"{old_mode} {old_id}",
            None if status == "D" else f"{new_mode} {new_id}",
        )


def _merge_file(git: Git, path: str, change: _Change, ours: str | None) -> tuple[str | None, str]:
    """The file's new entry, and what is wrong if it is in conflict."""
    if ours in (change.old, change.new):
        return change.new, ""
    if ours is None:
        return None, "does not exist in the tree"
    if change.new is None:
        return ours, "is deleted by the change, but has other content in the tree"
    sides = [(entry or f"{ours[:6]} ").split(" ") for entry in (ours, change.old, change.new)]
    (our_mode, _), (old_mode, _), (new_mode, _) = sides
    if any(mode not in _PLAIN_MODES for mode, _ in sides):
        return ours, "is a link or a submodule, and differs in the tree"
    if git.absent([blob for _, blob in sides if blob]):
        raise MissingFilesError([path], "a three-way merge")
    names = ("upstream", "before the patch", "patch")
    with scratch_folder() as folder:
        for name, (_, blob) in zip(names, sides, strict=True):
            (folder / name).write_bytes(git.output("cat-file", "blob", blob) if blob else b"")
        done = Git(folder).attempt("merge-file", "--stdout", "--diff3", *names)
    if not (done.ok or has_conflict_markers(done.stdout)):
        return ours, "is a binary file, and differs in the tree"
    blob = os.fsdecode(git.output("hash-object", "-w", "--stdin", stdin=done.stdout)).strip()
    entry = f"{our_mode if new_mode == old_mode else new_mode} {blob}"
    return entry, "" if done.ok else _first_difference(done.stdout)


def _first_difference(marked: bytes) -> str:
    """Where the tree differs from what the change was made for, at the first conflict."""
    found = _MARKED.search(marked)
    assert found
    ours, expected = found[1].splitlines(), found[2].splitlines()
    same = len(os.path.commonprefix([ours, expected]))  # noqa: RUF071 (these are lines, not paths)
    line = marked.count(b"\n", 0, found.start()) + same + 1
    has, wants = (quoted_line(side[same]) if side[same:] else "" for side in (ours, expected))
    if not has:
        return f"lacks {wants or 'the place for the new lines'} at line {line}"
    return f"line {line} is {has}, where the patch expects {wants or 'no such line'}"
