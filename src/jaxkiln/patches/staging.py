"""Applying one patch to a temporary git index, commit by commit, and checking its symlinks."""

import io
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from jaxkiln.model.patch import Conflict, FileChange, Patch
from jaxkiln.patches.hunk_placement import FileText, Placement, blob_id, with_context
from jaxkiln.patches.parse import malformed, normalized
from jaxkiln.util import process
from jaxkiln.util.errors import MissingFilesError
from jaxkiln.util.git import Git

_NO_SUCH_FILE = "does not exist in the tree"
SYMLINK_MODE = "120000"
_SUBMODULE_MODE = "160000"
_MAX_HOPS = 40  # Linux's limit on a chain of symlinks
Commit = Sequence[FileChange]


@dataclass(frozen=True)
class Entry:
    mode: str
    id: str


class Staged:
    """A git index with a checkpoint. `tree` is the checkpoint; `entries` is the current content."""

    def __init__(self, index: Git) -> None:
        self.index = index
        self._contents: dict[str, bytes] = {}
        self.reread()
        self.keep()

    def reread(self) -> None:
        rows = (row.partition("\t") for row in self.index.names("ls-files", "--stage"))
        self.entries = {path: Entry(fields[:6], fields[7:-2]) for fields, _, path in rows}

    def keep(self) -> None:
        """Make the current content the checkpoint."""
        self.tree, self._kept = self.index.write_tree(), self.entries
        self._contents.clear()

    def restore(self) -> None:
        """Go back to the checkpoint."""
        if self.entries is not self._kept:
            self.index.output("read-tree", self.tree)
            self.entries = self._kept

    def has(self, patch: Patch) -> bool:
        """Whether the patch is already applied, that is, its commits can be undone in reverse."""
        undone = all(self._undo(commit, patch.strip) for commit in reversed(patch.commits))
        # Commits that cancel out can be undone on any tree that they apply to.
        is_there = undone and self.entries != self._kept
        self.restore()
        return is_there

    def apply(self, patch: Patch) -> list[Conflict]:
        """Apply the patch. If that fails, restore the checkpoint and return the conflicts."""
        for number, commit in enumerate(patch.commits, 1):
            before = self.entries
            if conflicts := self._apply(patch, commit):
                self.restore()
                where = f"commit {number}: " if len(patch.commits) > 1 else ""
                return [replace(each, problem=where + each.problem) for each in conflicts]
        _refuse_truncated_line(patch, before, self.entries)
        return []

    def has_in_other_form(self, patch: Patch) -> bool:
        """For a patch that does not apply: whether the tree has its lines, amid other context.

        Each hunk's result must be in one place with a line of context, and its old lines in none.
        """
        if len(patch.commits) != 1:
            return False
        edits = list(self.texts(patch.commits[0], patch.strip, after=True))
        for change, text in edits:
            text.anchored = False
            for hunk in change.hunks:
                closer = with_context(hunk, 1)
                if not (hunk.has_context and closer.after):
                    return False
                places = text.place_hunk(closer).places
                if len(places) != 1 or not places[0].done:
                    return False
        edited = [change for change, _ in edits]
        others = tuple(change for change in patch.commits[0] if change not in edited)
        if any(c.new_mode or len(set(c.paths(patch.strip))) > 1 for c in edited):
            return False
        return bool(edits) and (not others or self.has(replace(patch, commits=(others,))))

    def merges_to_nothing(self, patch: Patch) -> bool:
        """Whether a three-way merge changes nothing. It needs the blobs that the diff names."""
        blobs = (c.ids and c.ids[0] for c in patch.changes if c.hunks and not c.is_whole)
        if not all(blob and self.index.resolve(f"{blob}^{{blob}}") for blob in blobs):
            return False
        with self.index.staging(self.tree) as index:
            merges = (git_apply(index, c, patch.strip, "--cached", "--3way") for c in patch.commits)
            return all(merge.ok for merge in merges) and index.write_tree() == self.tree

    def lacks(self, patch: Patch) -> bool:
        """For a patch that does not apply: whether the lines that it replaces are still there.

        True if more hunks find their old lines, with less context if needed, than find nothing.
        """
        unchanged = changed = 0
        for commit in patch.commits:
            for change, text in self.texts(commit, patch.strip):
                found = text.place(change)
                text.anchored = False
                for placement in found:
                    tried = [placement]
                    if not placement.places:
                        trimmed = (with_context(placement.hunk, lines) for lines in (1, 0))
                        tried = [text.place_hunk(hunk) for hunk in trimmed if hunk.before]
                    is_sure = any(p.is_lacking and not p.doubt for p in tried)
                    if is_sure or (placement.is_lacking and placement.hunk.has_context):
                        unchanged += 1
                    elif not placement.is_done:
                        changed += 1
        return unchanged > changed

    def texts(
        self, commit: Commit, strip: int, *, after: bool = False
    ) -> Iterator[tuple[FileChange, FileText]]:
        """Pair each change that edits a file with that file's text. git checks the others.

        With `after`, the file is looked up by its new name.
        """
        ids = []
        for change in commit:
            entry = self.entries.get(change.paths(strip)[-1 if after else 0])
            if change.hunks and not change.is_whole and entry and entry.mode != _SUBMODULE_MODE:
                ids.append((change, entry.id))
        if unread := [blob for _, blob in ids if blob not in self._contents]:
            batch = self.index.output("cat-file", "--batch", stdin="\n".join(unread).encode())
            stream = io.BytesIO(batch)
            for blob in unread:
                self._contents[blob] = stream.read(int(stream.readline().split()[2]) + 1)[:-1]
        anchored = has_context(commit)
        return ((change, FileText(self._contents[blob], anchored=anchored)) for change, blob in ids)

    def _undo(self, commit: Commit, strip: int) -> bool:
        for change in commit:  # git only warns about a mode that differs
            entry = self.entries.get(change.paths(strip)[-1])
            if change.new_mode and not (entry and entry.mode == change.new_mode):
                return False
        for change, text in self.texts(commit, strip, after=True):
            if not all(placement.is_done for placement in text.place(change)):
                return False
        if undone := git_apply(self.index, commit, strip, "--cached", "--reverse").ok:
            self.reread()
        return undone

    def _apply(self, patch: Patch, commit: Commit) -> list[Conflict]:
        expected, conflicts = {}, []
        for change, text in self.texts(commit, patch.strip):
            names, found = change.paths(patch.strip), text.place(change)
            if conflict := _first_conflict(names[0], text, found):
                conflicts.append(conflict)
            else:
                expected[names[-1]] = blob_id(text.patched(found))
        sources = [change.paths(patch.strip)[0] for change in commit if change.old]
        unknown = [Conflict(p, _NO_SUCH_FILE) for p in sources if p not in self.entries]
        created = (change.paths(patch.strip)[0] for change in commit if not change.old)
        taken = [path for path in created if path in self.entries and path not in sources]
        of_names = [*unknown, *(Conflict(path, "already exists in the tree") for path in taken)]
        if conflicts:
            return [*conflicts, *of_names]

        done = git_apply(self.index, commit, patch.strip, "--cached")
        if not done.ok:
            if done.code != 1 or re.search("invalid path|beyond a symbolic link", done.stderr_text):
                raise malformed(patch.path, done.stderr_text.partition("\n")[0].partition(": ")[2])
            reason = done.stderr_text.splitlines()[-1].removeprefix("error: ")
            return of_names or [Conflict("", reason.replace(" in index", " in the tree"))]
        self.reread()
        if unknown:  # git resolved the path differently, so its result cannot be checked
            return unknown
        return [
            Conflict(path, "a hunk is ambiguous: git would put it in another place", True)
            for path, blob in expected.items()
            if blob != (self.entries[path].id if path in self.entries else blob_id(b""))
        ]


def links_in(index: Git) -> dict[str, str]:
    """Map the path of each symlink in the index to the blob id of its target."""
    entries = (entry.partition("\t") for entry in index.names("ls-files", "--stage"))
    return {
        path: fields.split()[1] for fields, _, path in entries if fields.startswith(SYMLINK_MODE)
    }


def new_escaping_link(git: Git, before: Mapping[str, str], after: Mapping[str, str]) -> str | None:
    """A symlink in `after` that leads out of the tree and did not in `before`, if any."""
    blobs = {*before.values(), *after.values()}
    if absent := git.absent(blobs):
        paths = {path for path, blob in (*before.items(), *after.items()) if blob in absent}
        raise MissingFilesError(paths, "the check of a patch's symbolic links")
    texts = {blob: os.fsdecode(git.output("cat-file", "blob", blob)) for blob in blobs}
    old, new = ({path: texts[blob] for path, blob in links.items()} for links in (before, after))
    for path, target in new.items():
        if _leads_out(path, new) and not (old.get(path) == target and _leads_out(path, old)):
            return path
    return None


def has_context(commit: Commit) -> bool:
    return any(hunk.has_context for change in commit for hunk in change.hunks)


def git_apply(git: Git, commit: Commit, strip: int, *options: str) -> process.Result:
    """Run `git apply` on one commit. A hunk may have moved, but its lines must match exactly."""
    no_context = () if has_context(commit) else ("--unidiff-zero",)
    arguments = ("--whitespace=nowarn", f"-p{strip}", *no_context, *options)
    return git.apply(*arguments, diff=b"".join(change.text for change in commit))


def _leads_out(path: str, targets: Mapping[str, str]) -> bool:
    """Whether a symlink resolves to a place outside the tree, or inside .git.

    Chains are followed, because links that are each harmless can lead out together.
    """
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
            if target.startswith("/") or target[1:2] == ":" or hops > _MAX_HOPS:
                return True
            ahead[:0] = target.split("/")
        elif part not in ("", "."):
            reached.append(part)
    return False


def _first_conflict(path: str, text: FileText, found: Sequence[Placement]) -> Conflict | None:
    numbered = [(f"hunk {n} ({p.hunk.header})", p) for n, p in enumerate(found, 1)]
    for hunk, placement in numbered:
        if placement.doubt and not placement.places:
            difference = text.first_difference(placement.hunk)
            return Conflict(path, f"{hunk} {placement.doubt}: {difference}")
        if placement.doubt:
            return Conflict(path, f"{hunk} {placement.doubt}", is_ambiguous=True)
    return next((Conflict(path, f"{h} is there already") for h, p in numbered if p.is_done), None)


def _refuse_truncated_line(patch: Patch, before: dict[str, Entry], after: dict[str, Entry]) -> None:
    """Reject a patch that is truncated in its last added line.

    Such a line may lack only its newline. The hashes on git's `index` line tell the cases apart.
    """
    change = patch.changes[-1]
    if patch.content.endswith(b"\n") or not change.ids:
        return
    if not normalized(patch.content).rpartition(b"\n")[2].startswith(b"+"):
        return
    names, absent = change.paths(patch.strip), Entry("", "0" * 40)
    old, new = before.get(names[0], absent), after.get(names[-1], absent)
    if old.id.startswith(change.ids[0]) and not new.id.startswith(change.ids[1]):
        problem = "its last line is cut short, according to the hash on its `index` line"
        raise malformed(patch.path, f"{problem} (if it is complete, end it with a newline)")
