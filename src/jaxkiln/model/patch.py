"""A patch file, parsed."""

import hashlib
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path

from packaging.specifiers import SpecifierSet

from jaxkiln.model.kinds import Project, is_dependency
from jaxkiln.util.errors import list_files

PATCH_FORMAT = 1  # of the header lines
# Characters that move the cursor, start a line or change the direction of text.
CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


class PatchState(StrEnum):
    APPLIED = "applied"
    ALREADY_UPSTREAM = "already-upstream"
    NOT_APPLICABLE = "not-applicable"
    CONFLICT = "conflict"


@dataclass(frozen=True)
class Conflict:
    """Why a patch does not fit one file."""

    file: str
    problem: str
    is_ambiguous: bool = False  # more context would settle it

    def __str__(self) -> str:
        return escape_controls(f"{self.file}: {self.problem}" if self.file else self.problem)


@dataclass(frozen=True)
class PatchResult:
    name: str
    state: PatchState
    project: Project
    reason: str
    sha256: str  # of the diff alone, so that rewording a header changes no wheel
    files: tuple[str, ...]
    build_fix: bool = False
    set_aside: tuple[str, ...] = ()  # those of `files` that the source archive lacks
    conflicts: tuple[Conflict, ...] = ()

    @property
    def label(self) -> str:
        return f"{self.project}/{self.name}" if is_dependency(self.project) else self.name


def suspect_patches(patches: Iterable[PatchResult | str]) -> str:
    """A remedy's sentence on the applied patches, or nothing if there are none."""
    names = [
        patch if isinstance(patch, str) else patch.label
        for patch in patches
        if isinstance(patch, str) or patch.state == PatchState.APPLIED
    ]
    return f" Check your patches first: {escape_controls(list_files(names))}." if names else ""


def escape_controls(text: object) -> str:
    """A name or a path for a message, with control characters escaped as in Python."""
    return CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(text))


@dataclass(frozen=True)
class Hunk:
    """A hunk. Its lines keep their newlines. `leading` and `trailing` count context lines."""

    header: str
    heading: bytes  # the line that diff quotes after the header, such as the function's first
    old_start: int
    new_start: int
    before: tuple[bytes, ...]
    after: tuple[bytes, ...]
    leading: int
    trailing: int

    @property
    def has_context(self) -> bool:
        return bool(self.leading or self.trailing)


@dataclass(frozen=True)
class FileChange:
    """A diff's change to one file.

    `old` and `new` keep any a/ and b/ prefix. `old` is None for an added file, and `new` for a
    deleted one.
    """

    old: str | None
    new: str | None
    hunks: tuple[Hunk, ...]
    text: bytes = b""  # its section of the diff
    ids: tuple[str, str] | None = None  # the abbreviated ids of the old and the new blob
    new_mode: str | None = None
    is_whole: bool = False  # one side is /dev/null
    is_copy: bool = False

    def paths(self, strip: int) -> tuple[str, ...]:
        """The old path, then the new one, each only if there is one."""
        return tuple(name.split("/", strip)[-1] for name in (self.old, self.new) if name)


@dataclass(frozen=True)
class Headers:
    applies_to: SpecifierSet | None = None
    applies_if: str | None = None
    upstream: str | None = None
    build_fix: bool = False


@dataclass(frozen=True)
class Patch:
    """A parsed patch. `strip` is its -p level, as far as the diff itself shows it."""

    path: Path
    project: Project
    headers: Headers
    preamble: bytes
    diff: bytes
    commits: tuple[tuple[FileChange, ...], ...]
    strip: int
    content: bytes  # the file, as it was read
    listed_strip: int | None = None  # -p from a `series` file; never adjusted to fit the tree

    @property
    def name(self) -> str:
        """The file's name with control characters escaped, for messages and reports."""
        return escape_controls(self.path.name)

    @property
    def changes(self) -> tuple[FileChange, ...]:
        return tuple(change for commit in self.commits for change in commit)

    @property
    def files(self) -> tuple[str, ...]:
        paths = (path for change in self.changes for path in change.paths(self.strip))
        return tuple(dict.fromkeys(paths))

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.diff).hexdigest()

    def only(self, is_wanted: Callable[[str], bool]) -> "Patch":
        """The patch with only its changes to the wanted paths."""
        commits = (
            tuple(change for change in commit if any(map(is_wanted, change.paths(self.strip))))
            for commit in self.commits
        )
        return replace(self, commits=tuple(filter(None, commits)))

    def result(self, state: PatchState, reason: str) -> PatchResult:
        build_fix = self.headers.build_fix
        return PatchResult(
            self.name,
            state,
            self.project,
            escape_controls(reason),
            self.sha256,
            self.files,
            build_fix,
        )
