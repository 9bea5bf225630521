"""What a store records of each wheel set. docs/reference/formats.md describes it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from jaxkiln.model.kinds import CommitId, FileName, Sha256
from jaxkiln.model.manifest import NativeBase

STORE_FORMAT = 1


@dataclass(frozen=True)
class StoredWheel:
    file: FileName
    sha256: Sha256
    name: str
    replaced: tuple[str, ...] = ()


@dataclass(frozen=True)
class NewWheel:
    """A newly built wheel. `replaced` names the members that it changes in the base wheel."""

    file: Path
    replaced: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Entry:
    """One stored wheel set. `key` is the hash of `inputs`; `tree` is the compiled git tree."""

    format: int = STORE_FORMAT
    key: Sha256
    commit: CommitId | None
    tree: CommitId | None
    inputs: dict[str, str]
    wheels: tuple[StoredWheel, ...]


@dataclass(frozen=True)
class Stored:
    """An entry whose wheels are under `root` and have just been verified."""

    entry: Entry
    root: Path

    @property
    def files(self) -> dict[Path, str]:
        return {self.root / wheel_name(wheel): wheel.sha256 for wheel in self.entry.wheels}


@dataclass(frozen=True)
class PackedFile:
    """A source file that is copied into a wheel unchanged."""

    path: str
    wheel: str  # the package's name, such as jaxlib
    member: str


@dataclass(frozen=True)
class BaseSet:
    """Published or stored native wheels, and the files in which the patched tree differs."""

    record: NativeBase
    files: Mapping[Path, str]  # each wheel's sha256; empty in a dry run that lacks the wheels
    packed: tuple[PackedFile, ...] = ()
    compiled: tuple[str, ...] = ()

    @property
    def is_unchanged(self) -> bool:
        return not (self.packed or self.compiled)


def entry_name(key: str) -> str:
    return f"sets/{key}.json"


def wheel_name(wheel: StoredWheel) -> str:
    return f"wheels/{wheel.sha256}/{wheel.file}"
