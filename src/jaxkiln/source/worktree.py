"""A work tree of the cached clone, and the record that tells jaxkiln's changes from the user's.

HEAD is the pinned commit, which build.py writes into the wheels, and the index is the patched tree.
So `git diff --cached` shows the series there, and `git diff` the unsaved edits.

A file that a partial clone lacked is marked skip-worktree, so git does not see it as deleted.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from jaxkiln.model.patch import escape_controls
from jaxkiln.util.errors import InputError, StepError
from jaxkiln.util.files import move_over, replacing, scratch_folder, write_atomically
from jaxkiln.util.git import Git

_EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
_SOURCE_ENDINGS = (".py", ".pyi")


@dataclass(frozen=True)
class Record:
    """What jaxkiln last checked out into a work tree."""

    base: str  # the commit
    start: str  # the tree that the series was applied to
    tree: str  # the patched tree
    patches: str  # the folder of the series
    version: str  # JAX's
    prebuilt: bool
    refreshing: str | None = None  # the patch that the user is rebasing by hand
    previous: str | None = None  # the tree being replaced, set only while a checkout is under way
    format: int = 1


@dataclass(frozen=True)
class Edits:
    """Unsaved edits. `tree` is the current content, and `files` differ from `record.tree`."""

    record: Record
    tree: str
    files: tuple[str, ...]


@dataclass(frozen=True)
class WorkTree:
    path: Path

    @property
    def git(self) -> Git:
        return Git(self.path)

    def record(self) -> Record | None:
        """Read the record. None if nothing is checked out here yet."""
        if not (self.path.is_dir() and any(self.path.iterdir())):
            return None
        try:
            if self._git_folder().is_dir():
                return Record(**json.loads(self._record_file.read_bytes()))
        except (OSError, ValueError, TypeError):
            pass
        raise StepError(
            "work-tree-damaged",
            f"The work tree {self.path} has lost its cached clone, or its record of what "
            "was checked out.",
            remedy="copy out any edits that you want to keep, then delete that folder.",
        )

    def write_record(self, record: Record) -> None:
        write_atomically(self._record_file, json.dumps(asdict(record)))

    def edits(self) -> Edits | None:
        """What the user has changed, whether unstaged, staged or committed."""
        if (record := self.record()) is None:
            return None
        tree = self._current_tree()
        if tree == record.tree or tree == self.git.resolve(f"{record.base}^{{tree}}"):
            return None
        self._refuse_new_clones(record.tree, tree)
        files = self._differences(record.tree, tree)
        if record.previous:
            # A checkout was interrupted, so each file may be old, new, missing or truncated.
            moving = self._differences(record.previous, record.tree)
            moving |= _skip_worktree_files(self.git)
            files &= self._differences(record.previous, tree)
            files -= {name for name in files & moving if self._is_unfinished(name, record.tree)}
        return Edits(record, tree, tuple(sorted(files))) if files else None

    def ignored_files(self) -> list[str]:
        """The new files and folders that do not count as edits, because a .gitignore hides them."""
        with self._snapshot() as snapshot:
            return self._hidden(snapshot)

    def check_out(self, clone: Git, record: Record) -> None:
        """Make the files match `record`, touching only those that differ. Edits are overwritten."""
        old = self.record()
        if old and old.previous:
            # A record describes only one checkout, so finish the interrupted one first.
            (self._git_folder() / "HEAD.lock").unlink(missing_ok=True)
            self._write_files(old.tree)
        self.write_record(replace(record, previous=old.tree if old else _EMPTY_TREE))
        if old is None:
            self._attach(clone, record.base)
        self._write_files(record.tree)
        self.git.output("update-ref", "--no-deref", "HEAD", record.base)
        self.write_record(record)

    def changed_since(self, tree: str) -> list[str]:
        """The files of `tree` that were changed or deleted since. New files do not count."""
        now = self._current_tree()
        return self.git.names("diff-tree", "-r", "--name-only", "--diff-filter=a", tree, now)

    @property
    def _record_file(self) -> Path:
        return self.path.with_name(f"{self.path.name}.json")

    def _git_folder(self) -> Path:
        pointer = os.fsdecode((self.path / ".git").read_bytes())
        return Path(pointer.removeprefix("gitdir: ").rstrip("\n"))

    def _attach(self, clone: Git, commit: str) -> None:
        """Register the folder as a work tree of the clone, as in gitrepository-layout(5).

        Each of the two halves is written atomically. `git worktree add` writes file by file, and a
        file that it leaves empty when killed breaks every later fetch.
        """
        name = f"{self.path.name}-{hashlib.sha256(bytes(self.path)).hexdigest()[:12]}"
        folder, pointer = clone.folder / "worktrees" / name, self.path / ".git"
        with clone.exclusive(), scratch_folder(clone.folder) as scratch:
            (new := scratch / name).mkdir()
            lines = {"HEAD": commit, "commondir": "../..", "gitdir": pointer.as_posix()}
            for file, line in lines.items():
                (new / file).write_bytes(os.fsencode(f"{line}\n"))
            if folder.exists():
                move_over(folder, scratch / "old")
            folder.parent.mkdir(exist_ok=True)
            move_over(new, folder)
        with replacing(pointer, within=self.path.parent) as scratch:
            scratch.write_bytes(os.fsencode(f"gitdir: {folder.as_posix()}\n"))

    def _write_files(self, tree: str) -> None:
        lacking, present = self.git.missing_files(tree), tree
        if lacking:
            with self.git.staging(tree) as index:
                index.remove_from_index(lacking)
                present = index.write_tree()
        with self._snapshot(keep=True) as snapshot:
            snapshot.remove_from_index(
                _skip_worktree_files(snapshot)
            )  # their content may be here by now
            snapshot.output("read-tree", "--reset", "-u", present)
            if lacking:
                rows = (f"{entry}\t{path}" for path, entry in lacking.items())
                snapshot.update_index(rows, "--index-info")
                snapshot.update_index(lacking, "--skip-worktree", "--stdin")

    @contextmanager
    def _snapshot(self, *, keep: bool = False) -> Iterator[Git]:
        """A copy of the index, updated from the files. With `keep`, it then replaces the index."""
        index = self._git_folder() / "index"
        with scratch_folder(index.parent) as folder:
            copy = folder / "index"
            if index.exists():
                shutil.copy2(index, copy)  # with its mtime, by which git spots same-second edits
            snapshot = Git(self.path, copy)
            if written := [
                name for name in _skip_worktree_files(snapshot) if os.path.lexists(self.path / name)
            ]:
                snapshot.update_index(written, "--no-skip-worktree", "--stdin")
            if not (added := snapshot.attempt("add", "--all")).ok:
                others = snapshot.names("ls-files", "--others", "--exclude-standard")
                self._refuse_clones([name for name in others if name.endswith("/")])
                snapshot.require(added, "add")
            # A module is part of the source even if a .gitignore hides it, as JAX's does *_pb2.py.
            if modules := [n for n in self._hidden(snapshot) if n.endswith(_SOURCE_ENDINGS)]:
                snapshot.update_index(modules, "--add", "--stdin")
            yield snapshot
            if keep:
                move_over(copy, index)

    def _hidden(self, snapshot: Git) -> list[str]:
        """The files that `git add` ignored, except the by-products in the clone's info/exclude."""
        by_products = self._git_folder().parents[1] / "info" / "exclude"
        whole_folders = ("--directory", "--no-empty-directory")
        return snapshot.names(
            "ls-files", "--others", *whole_folders, f"--exclude-from={by_products}"
        )

    def _refuse_new_clones(self, old: str, new: str) -> None:
        """Reject a new repository inside the tree: git would keep its commit id, not its files."""
        fields = self.git.names("diff-tree", "-r", old, new)
        changes = zip((summary.split() for summary in fields[::2]), fields[1::2], strict=True)
        self._refuse_clones([n for row, n in changes if row[1] == "160000" and row[4] != "M"])

    def _refuse_clones(self, names: list[str]) -> None:
        if names:
            raise InputError(
                "unsaved-edits",
                f"The work tree {self.path} holds a git repository, whose files no patch can "
                f"save: {escape_controls(', '.join(names))}.",
                remedy="move it out of the tree; or delete its .git, and `git rm --cached` it if "
                "you have added it, to save its files with `patch.new`.",
            )

    def _current_tree(self) -> str:
        with self._snapshot() as snapshot:
            return snapshot.write_tree()

    def _differences(self, old: str, new: str) -> set[str]:
        return set(self.git.names("diff-tree", "-r", "--name-only", old, new))

    def _is_unfinished(self, name: str, tree: str) -> bool:
        """Whether the file is missing, or is a prefix of what a checkout of `tree` writes."""
        file = self.path / name
        if not file.is_file():
            return True
        if name in self.git.missing_files(tree):  # jaxkiln cannot have written it
            return False
        return (self.git.read(tree, name) or b"").startswith(file.read_bytes())


def _skip_worktree_files(index: Git) -> set[str]:
    return {row[2:] for row in index.names("ls-files", "-t") if row.startswith("S ")}
