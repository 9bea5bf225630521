"""Running git on our own repositories, whatever the user's git configuration says."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

from jaxkiln.util import process
from jaxkiln.util.command import Command
from jaxkiln.util.errors import MissingFilesError, StepError, missing_folders
from jaxkiln.util.files import locked, remove, scratch_folder

# Set when we run inside a git hook; they would point our commands at the user's repository.
REPOSITORY_VARIABLES = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_NAMESPACE",
    "GIT_PREFIX",
)
# A folder with no settings and no hooks. On Windows, the null device cannot stand for a folder.
_NOWHERE = str(Path(__file__).parent)
_NO_USER_CONFIG = {"HOME": _NOWHERE, "XDG_CONFIG_HOME": _NOWHERE, "GIT_CONFIG_NOSYSTEM": "1"}
_LONG_PATHS = "core.longpaths=true"  # or Git for Windows stops at 260 characters
# A partial clone would download into itself. Before 2.39.4, git knows only the second of these.
_NO_DOWNLOADS = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "none"}
# What a killed git leaves. It never takes its own locks back, and fails at each until they go.
_DEBRIS = ("*.lock", "refs/**/*.lock", "objects/pack/*.keep", "objects/pack/tmp_*")


@dataclass(frozen=True)
class Git:
    """A bare repository or one of its work trees, and optionally an index other than its own."""

    folder: Path
    index: Path | None = None

    def attempt(self, *args: str, stdin: bytes | IO[bytes] = b"") -> process.Result:
        env = {**_NO_USER_CONFIG, "GIT_CONFIG_PARAMETERS": f"'{_LONG_PATHS}'", "LC_ALL": "C"}
        env |= _NO_DOWNLOADS
        if self.index:
            env["GIT_INDEX_FILE"] = str(self.index)
        return process.run(self._command(args, env, unset=("GIT_*",)), stdin=stdin)

    def output(self, *args: str, stdin: bytes | IO[bytes] = b"") -> bytes:
        return self.require(self.attempt(*args, stdin=stdin), args[0])

    def require(self, result: process.Result, subcommand: str) -> bytes:
        if not result.ok:
            raise StepError(
                "git-failed",
                f"`git {subcommand}` failed in {self.folder}: {result.complaint}",
                remedy="check the disk's free space and the permissions of that folder.",
            )
        return result.stdout

    def text(self, *args: str) -> str:
        return os.fsdecode(self.output(*args)).strip()

    def names(self, subcommand: str, *args: str) -> list[str]:
        """The paths that a listing command prints, exact even with odd characters in them."""
        listing = self.output(subcommand, "-z", *args)
        return [os.fsdecode(name) for name in listing.split(b"\0") if name]

    def as_user(self, *args: str, timeout: float | None = None) -> process.Result:
        """For reaching a source: with the user's proxies and credentials, but no prompts."""
        guards = ("-c", f"core.hooksPath={_NOWHERE}", "-c", "protocol.ext.allow=never")
        stall = ("-c", "http.lowSpeedLimit=100", "-c", "http.lowSpeedTime=120")
        # A partial clone would otherwise download into itself, and a source is only to be read.
        read_only = {"GIT_NO_LAZY_FETCH": "1", "GIT_OPTIONAL_LOCKS": "0"}
        env = {**read_only, "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}
        # A bare repository is named here on purpose, never stumbled into.
        options = (*guards, *stall, "-c", _LONG_PATHS, "-c", "safe.bareRepository=all")
        command = self._command((*options, *args), env, unset=REPOSITORY_VARIABLES)
        return process.run(command, timeout=timeout)

    def resolve(self, revision: str) -> str | None:
        result = self.attempt("rev-parse", "--quiet", "--verify", revision)
        return result.text if result.ok else None

    def read(self, tree: str, path: str) -> bytes | None:
        """None if the tree has no such file. If only its content is missing, that is an error."""
        result = self.attempt("cat-file", "blob", f"{tree}:{path}")
        if not result.ok and path in self.missing_files(tree):
            raise MissingFilesError([path], "this task")
        return result.stdout if result.ok else None

    def write_tree(self) -> str:
        """The index as a tree, which may name files that a partial clone lacked."""
        return self.text("write-tree", "--missing-ok")

    def absent(self, ids: Collection[str], *, opening: bool = False) -> list[str]:
        """The objects that are not here. `opening` is slower, and adds those that do not open."""
        if not ids:
            return []
        field = "objecttype" if opening else "objectname"
        check = ("cat-file", "--buffer", f"--batch-check=%({field})")
        rows = self.output(*check, stdin="\n".join(ids).encode()).decode().splitlines()
        return [row.removesuffix(" missing") for row in rows if row.endswith(" missing")]

    def missing_objects(self, revision: str) -> set[str]:
        """The ids of the files and folders of one commit or tree that are not here."""
        options = ("--objects", "--no-walk", "--no-object-names", "--missing=print")
        rows = self.text("rev-list", *options, revision, "--").splitlines()
        return {row[1:] for row in rows if row.startswith("?")}

    def missing_files(self, tree: str) -> dict[str, str]:
        """Each path whose content is not here, with its mode and content id."""
        if not (ids := self.missing_objects(tree)):
            return {}
        return {path: entry for path, entry in self.entries(tree).items() if entry[-40:] in ids}

    def entries(self, tree: str) -> dict[str, str]:
        """Each path, with its mode and content id."""
        result = self.attempt("ls-tree", "-z", "-r", tree)
        if not result.ok and self.missing_objects(tree):
            raise missing_folders(tree)
        rows = os.fsdecode(self.require(result, "ls-tree")).split("\0")[:-1]
        return {path: entry for entry, _, path in (row.partition("\t") for row in rows)}

    def update_index(self, rows: Iterable[str], *options: str) -> None:
        """The last option says what the rows are: --index-info, or --stdin for paths."""
        listing = os.fsencode("".join(f"{row}\0" for row in rows))
        self.output("update-index", "-z", *options, stdin=listing)

    def remove_from_index(self, paths: Collection[str]) -> None:
        if paths:
            self.update_index((f"0 {'0' * 40}\t{path}" for path in paths), "--index-info")

    def diff(self, old: str, new: str) -> bytes:
        result = self.attempt("diff-tree", "-r", "--patch", "--binary", "--find-renames", old, new)
        if not result.ok:
            changed = self.names("diff-tree", "-r", "--name-only", old, new)
            if needed := self.missing_files(old).keys() & changed:
                raise MissingFilesError(needed, "the diff of your edits")
        return self.require(result, "diff-tree")

    @contextmanager
    def staging(self, tree: str) -> Iterator["Git"]:
        """This repository with a throwaway index that holds `tree`."""
        with scratch_folder() as scratch:
            staged = replace(self, index=scratch / "index")
            result = staged.attempt("read-tree", tree)
            if not result.ok and self.missing_objects(tree):
                raise missing_folders(tree)
            self.require(result, "read-tree")
            yield staged

    @contextmanager
    def exclusive(self, *, wait: bool = True) -> Iterator[None]:
        """For a bare repository. Whoever writes its refs or packs does so in here."""
        with locked(self.folder, wait=wait, repair=self._clear_debris):
            try:
                yield
            except BaseException:  # git alone may have been killed, as for want of memory
                self._clear_debris()
                raise

    def _clear_debris(self) -> None:
        for file in [file for pattern in _DEBRIS for file in self.folder.glob(pattern)]:
            remove(file)

    def _command(
        self, args: tuple[str, ...], env: Mapping[str, str], unset: tuple[str, ...]
    ) -> Command:
        # The ceiling keeps git from finding a repository that happens to enclose our folder.
        ceiling = {"GIT_CEILING_DIRECTORIES": str(self.folder.parent)}
        return Command(("git", *args), self.folder, {**env, **ceiling}, unset)
