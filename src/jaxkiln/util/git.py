"""Running git on jaxkiln's repositories, isolated from the user's git configuration."""

import os
import re
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import IO

from jaxkiln.util import process
from jaxkiln.util.command import Command
from jaxkiln.util.errors import HostError, MissingFilesError, StepError, missing_trees_error
from jaxkiln.util.files import locked, remove, scratch_folder

_OLDEST = (2, 25)  # Ubuntu 20.04's, and so JetPack 5's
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
# A folder with no settings and no hooks. On Windows, the null device does not work as a folder.
_NO_CONFIG_FOLDER = str(Path(__file__).parent)
_NO_USER_CONFIG = {
    "HOME": _NO_CONFIG_FOLDER,
    "XDG_CONFIG_HOME": _NO_CONFIG_FOLDER,
    "GIT_CONFIG_NOSYSTEM": "1",
}
_LONG_PATHS = "core.longpaths=true"  # without it, Git for Windows stops at 260 characters
# Stop a partial clone from fetching missing objects. Before 2.39.4, git knows only the second.
_NO_DOWNLOADS = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "none"}
# What a killed git leaves. git never removes stale locks, and fails until they are gone.
_STALE_FILES = ("*.lock", "refs/**/*.lock", "objects/pack/*.keep", "objects/pack/tmp_*")


def installed_version() -> str | None:
    """The version of the git on PATH. None if there is no git, or if it names no version."""
    program = shutil.which("git")
    return _version_of(program) if program else None


@cache
def _version_of(program: str) -> str | None:
    found = re.search(r"\d+(\.\d+)+", process.output_of(program, "--version") or "")
    return found[0] if found else None


def _is_older_than(release: tuple[int, int]) -> bool:
    version = installed_version()
    return version is not None and tuple(map(int, version.split("."))) < release


def git_problem() -> HostError | None:
    """The error for a git that is missing or too old."""
    if not shutil.which("git"):
        return HostError("tool-missing", "git is not on PATH.", remedy="install git.")
    if _is_older_than(_OLDEST):
        return HostError(
            "git-too-old",
            "jaxkiln needs git {}.{} or newer, and this is {}.".format(
                *_OLDEST, installed_version()
            ),
            remedy="put a newer git first on PATH. Ubuntu has one in ppa:git-core/ppa, and "
            "conda-forge's needs no root.",
        )
    return None


@dataclass(frozen=True)
class Git:
    """A bare repository or one of its work trees, optionally with a separate index file."""

    folder: Path
    index: Path | None = None

    def attempt(self, *args: str, stdin: bytes | IO[bytes] = b"") -> process.Result:
        """Run git without the user's configuration or the network. A failure does not raise."""
        env = {**_NO_USER_CONFIG, "GIT_CONFIG_PARAMETERS": f"'{_LONG_PATHS}'", "LC_ALL": "C"}
        env |= _NO_DOWNLOADS
        if self.index:
            env["GIT_INDEX_FILE"] = str(self.index)
        return process.run(self._command(args, env, unset=("GIT_*",)), stdin=stdin)

    def output(self, *args: str, stdin: bytes | IO[bytes] = b"") -> bytes:
        return self.require(self.attempt(*args, stdin=stdin), args[0])

    def require(self, result: process.Result, subcommand: str) -> bytes:
        """The result's stdout, or a StepError if git failed."""
        if not result.ok:
            raise StepError(
                "git-failed",
                f"`git {subcommand}` failed in {self.folder}: {result.stderr_text}",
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
        """Run git with the user's proxies and credentials, but no prompts, to reach a source."""
        guards = ("-c", f"core.hooksPath={_NO_CONFIG_FOLDER}", "-c", "protocol.ext.allow=never")
        stall = ("-c", "http.lowSpeedLimit=100", "-c", "http.lowSpeedTime=120")
        # Never write to a source: a partial clone would otherwise fetch missing objects.
        read_only = {"GIT_NO_LAZY_FETCH": "1", "GIT_OPTIONAL_LOCKS": "0"}
        env = {**read_only, "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}
        # Allowing bare repositories is safe, since we only use those that were named explicitly.
        options = (*guards, *stall, "-c", _LONG_PATHS, "-c", "safe.bareRepository=all")
        command = self._command((*options, *args), env, unset=REPOSITORY_VARIABLES)
        return process.run(command, timeout=timeout)

    def resolve(self, revision: str) -> str | None:
        result = self.attempt("rev-parse", "--quiet", "--verify", revision)
        return result.text if result.ok else None

    def read(self, tree: str, path: str) -> bytes | None:
        """A file's content, or None if the tree has no such path. A missing blob raises."""
        result = self.attempt("cat-file", "blob", f"{tree}:{path}")
        if not result.ok and path in self.missing_files(tree):
            raise MissingFilesError([path], "this task")
        return result.stdout if result.ok else None

    def apply(self, *options: str, diff: bytes) -> process.Result:
        """Run `git apply`. Before 2.32 it merges only in a work tree, so it gets a scratch one."""
        if not ({"--cached", "--3way"} <= set(options) and _is_older_than((2, 32))):
            return self.attempt("apply", *options, stdin=diff)
        repository = f"--git-dir={self.text('rev-parse', '--absolute-git-dir')}"
        rest = (option for option in options if option != "--cached")
        with scratch_folder() as scratch:
            there = replace(self, folder=scratch)
            return there.attempt(repository, "--work-tree=.", "apply", *rest, stdin=diff)

    def write_tree(self) -> str:
        """Write the index as a tree. It may refer to blobs that a partial clone lacks."""
        return self.text("write-tree", "--missing-ok")

    def absent(self, ids: Collection[str], *, opening: bool = False) -> list[str]:
        """The ids that the repository lacks. `opening` is slower, and adds unreadable objects."""
        if not ids:
            return []
        field = "objecttype" if opening else "objectname"
        check = ("cat-file", "--buffer", f"--batch-check=%({field})")
        rows = self.output(*check, stdin="\n".join(ids).encode()).decode().splitlines()
        return [row.removesuffix(" missing") for row in rows if row.endswith(" missing")]

    def missing_objects(self, revision: str) -> set[str]:
        """The ids of the blobs and trees of one commit or tree that the repository lacks."""
        options = ("--objects", "--no-walk", "--no-object-names", "--missing=print")
        rows = self.text("rev-list", *options, revision, "--").splitlines()
        return {row[1:] for row in rows if row.startswith("?")}

    def missing_files(self, tree: str) -> dict[str, str]:
        """Each path whose blob is missing, with its mode and blob id."""
        if not (ids := self.missing_objects(tree)):
            return {}
        return {path: entry for path, entry in self.entries(tree).items() if entry[-40:] in ids}

    def entries(self, tree: str) -> dict[str, str]:
        """Each path in the tree, with its mode and blob id."""
        result = self.attempt("ls-tree", "-z", "-r", tree)
        if not result.ok and self.missing_objects(tree):
            raise missing_trees_error(tree)
        rows = os.fsdecode(self.require(result, "ls-tree")).split("\0")[:-1]
        return {path: entry for entry, _, path in (row.partition("\t") for row in rows)}

    def update_index(self, rows: Iterable[str], *options: str) -> None:
        """Pass `rows` to update-index. The last option is --index-info, or --stdin for paths."""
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
                raise missing_trees_error(tree)
            self.require(result, "read-tree")
            yield staged

    @contextmanager
    def exclusive(self, *, wait: bool = True) -> Iterator[None]:
        """Lock a bare repository. Hold this lock to write its refs or packs."""
        with locked(self.folder, wait=wait, repair=self._remove_stale_files):
            try:
                yield
            except BaseException:  # git itself may have been killed, such as by the OOM killer
                self._remove_stale_files()
                raise

    def _remove_stale_files(self) -> None:
        for file in [file for pattern in _STALE_FILES for file in self.folder.glob(pattern)]:
            remove(file)

    def _command(
        self, args: tuple[str, ...], env: Mapping[str, str], unset: tuple[str, ...]
    ) -> Command:
        if problem := git_problem():
            raise problem
        # The ceiling keeps git from finding a repository that happens to enclose our folder.
        ceiling = {"GIT_CEILING_DIRECTORIES": str(self.folder.parent)}
        return Command(("git", *args), self.folder, {**env, **ceiling}, unset)
