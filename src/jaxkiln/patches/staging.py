"""Applying one patch to a throwaway git index, commit by commit as `git am` does."""

import io
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from jaxkiln.model.patch import FileChange, Patch
from jaxkiln.patches.hunk_placement import Placed, Text, blob_id, with_context
from jaxkiln.patches.parse import as_made, malformed
from jaxkiln.util import process
from jaxkiln.util.errors import MissingFilesError
from jaxkiln.util.git import Git

MODE = "120000"
_MOST_HOPS = 40  # as in Linux
_SUBMODULE = "160000"
Commit = Sequence[FileChange]


def links_in(index: Git) -> dict[str, str]:
    """Each link's path, and the id of its target."""
    entries = (entry.partition("\t") for entry in index.names("ls-files", "--stage"))
    return {path: fields.split()[1] for fields, _, path in entries if fields.startswith(MODE)}


def new_way_out(git: Git, before: Mapping[str, str], after: Mapping[str, str]) -> str | None:
    """A link that leads out of the tree, and did not do so before."""
    blobs = {*before.values(), *after.values()}
    if absent := git.absent(blobs):
        paths = {path for path, blob in (*before.items(), *after.items()) if blob in absent}
        raise MissingFilesError(paths, "the check of a patch's symbolic links")
    texts = {blob: os.fsdecode(git.output("cat-file", "blob", blob)) for blob in blobs}
    old, new = ({path: texts[blob] for path, blob in links.items()} for links in (before, after))
    for path, target in new.items():
        if leads_out(path, new) and not (old.get(path) == target and leads_out(path, old)):
            return path
    return None


def leads_out(path: str, targets: Mapping[str, str]) -> bool:
    """Links that each look harmless can lead out together, so they are followed."""
    reached: list[str] = []
    ahead, hops = path.split("/"), 0
    while ahead:
        part = ahead.pop(0)
        if part.lower() == ".git" or (part == ".." and not reached):
            return True
        if part == "..":
            reached.pop()
        elif (target := targets.get("/".join([*reached, part]))) is not None:
            target, hops = target.replace("\\", "/"), hops + 1
            if target.startswith("/") or target[1:2] == ":" or hops > _MOST_HOPS:
                return True
            ahead[:0] = target.split("/")
        elif part not in ("", "."):
            reached.append(part)
    return False


@dataclass(frozen=True)
class Entry:
    mode: str
    id: str


def has_context(commit: Commit) -> bool:
    return any(hunk.has_context for change in commit for hunk in change.hunks)


def git_apply(git: Git, commit: Commit, strip: int, *options: str) -> process.Result:
    """git allows a hunk to have moved, but never to differ from the file."""
    no_context = () if has_context(commit) else ("--unidiff-zero",)
    arguments = ("--whitespace=nowarn", f"-p{strip}", *no_context, *options)
    return git.attempt("apply", *arguments, stdin=b"".join(change.text for change in commit))


class Staged:
    """`tree` is what the index held at the last `keep`. `entries` is what it holds now."""

    def __init__(self, index: Git) -> None:
        self.index = index
        self._contents: dict[str, bytes] = {}
        self.reread()
        self.keep()

    def reread(self) -> None:
        rows = (row.partition("\t") for row in self.index.names("ls-files", "--stage"))
        self.entries = {path: Entry(fields[:6], fields[7:-2]) for fields, _, path in rows}

    def keep(self) -> None:
        self.tree, self._kept = self.index.write_tree(), self.entries
        self._contents.clear()

    def restore(self) -> None:
        if self.entries is not self._kept:
            self.index.output("read-tree", self.tree)
            self.entries = self._kept

    def has(self, patch: Patch) -> bool:
        """Whether the patch is there already: its commits can be undone, from the last back."""
        undone = all(self._undo(commit, patch.strip) for commit in reversed(patch.commits))
        # Commits that cancel out can be undone on any tree that they apply to.
        is_there = undone and self.entries != self._kept
        self.restore()
        return is_there

    def apply(self, patch: Patch) -> str | None:
        """Returns why the patch does not apply. The index is then as it was."""
        for number, commit in enumerate(patch.commits, 1):
            before = self.entries
            if problem := self._apply(patch, commit):
                self.restore()
                return f"commit {number}: {problem}" if len(patch.commits) > 1 else problem
        _refuse_cut_line(patch, before, self.entries)
        return None

    def lacks(self, patch: Patch) -> bool:
        """For a patch that does not apply: whether the lines that it replaces still stand.

        They do if more hunks find their old lines, with less context if need be, than find nothing.
        """
        standing = changed = 0
        for commit in patch.commits:
            for change, text in self.texts(commit, patch.strip):
                found = text.place(change)
                text.anchored = False
                for placed in found:
                    tried = [placed]
                    if not placed.places:
                        closer = (with_context(placed.hunk, lines) for lines in (1, 0))
                        tried = [text.place_hunk(hunk) for hunk in closer if hunk.before]
                    is_sure = any(p.is_lacking and not p.doubt for p in tried)
                    if is_sure or (placed.is_lacking and placed.hunk.has_context):
                        standing += 1
                    elif not placed.is_done:
                        changed += 1
        return standing > changed

    def texts(
        self, commit: Commit, strip: int, *, after: bool = False
    ) -> Iterator[tuple[FileChange, Text]]:
        """Each edit with its file, by the old name or the new. git checks the other changes."""
        ids = []
        for change in commit:
            entry = self.entries.get(change.paths(strip)[-1 if after else 0])
            if change.hunks and not change.is_whole and entry and entry.mode != _SUBMODULE:
                ids.append((change, entry.id))
        if unread := [blob for _, blob in ids if blob not in self._contents]:
            batch = self.index.output("cat-file", "--batch", stdin="\n".join(unread).encode())
            stream = io.BytesIO(batch)
            for blob in unread:
                self._contents[blob] = stream.read(int(stream.readline().split()[2]) + 1)[:-1]
        anchored = has_context(commit)
        return ((change, Text(self._contents[blob], anchored=anchored)) for change, blob in ids)

    def _undo(self, commit: Commit, strip: int) -> bool:
        for change in commit:  # git would only warn of another mode
            entry = self.entries.get(change.paths(strip)[-1])
            if change.new_mode and not (entry and entry.mode == change.new_mode):
                return False
        for change, text in self.texts(commit, strip, after=True):
            if not all(placed.is_done for placed in text.place(change)):
                return False
        if undone := git_apply(self.index, commit, strip, "--cached", "--reverse").ok:
            self.reread()
        return undone

    def _apply(self, patch: Patch, commit: Commit) -> str | None:
        expected = {}
        for change, text in self.texts(commit, patch.strip):
            names, found = change.paths(patch.strip), text.place(change)
            if problem := _first_problem(found):
                return f"{names[0]}: {problem}"
            expected[names[-1]] = blob_id(text.patched(found))
        sources = (change.paths(patch.strip)[0] for change in commit if change.old)
        unknown = [path for path in sources if path not in self.entries]

        done = git_apply(self.index, commit, patch.strip, "--cached")
        if not done.ok:
            if done.code != 1 or re.search("invalid path|beyond a symbolic link", done.complaint):
                raise malformed(patch.path, done.complaint.partition("\n")[0].partition(": ")[2])
            reason = done.complaint.splitlines()[-1].removeprefix("error: ")
            return reason.replace(" in index", " in the tree")
        self.reread()
        if unknown:  # git has read the name in another way, so its work cannot be checked
            return f"{unknown[0]}: does not exist in the tree"
        for path, blob in expected.items():
            if blob != (self.entries[path].id if path in self.entries else blob_id(b"")):
                return f"{path}: a hunk is ambiguous: git would put it in another place"
        return None


def _first_problem(found: Sequence[Placed]) -> str | None:
    problems = [(n, p, p.doubt) for n, p in enumerate(found, 1) if p.doubt]
    problems += [(n, p, "is there already") for n, p in enumerate(found, 1) if p.is_done]
    return next((f"hunk {n} ({p.hunk.header}) {problem}" for n, p, problem in problems), None)


def _refuse_cut_line(patch: Patch, before: dict[str, Entry], after: dict[str, Entry]) -> None:
    """An added line at the very end may lack just its newline, or more. git's hashes tell which."""
    change = patch.changes[-1]
    if patch.content.endswith(b"\n") or not change.ids:
        return
    if not as_made(patch.content).rpartition(b"\n")[2].startswith(b"+"):
        return
    names, absent = change.paths(patch.strip), Entry("", "0" * 40)
    old, new = before.get(names[0], absent), after.get(names[-1], absent)
    if old.id.startswith(change.ids[0]) and not new.id.startswith(change.ids[1]):
        problem = "its last line is cut short, by the hash on its `index` line"
        raise malformed(patch.path, f"{problem} (if it is whole, end it with a newline)")
