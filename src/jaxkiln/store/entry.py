"""What a store records of each wheel set. docs/formats.md describes it."""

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
    """A wheel that a build has finished, and the members that it put into the base's wheel."""

    file: Path
    replaced: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Entry:
    """`inputs` is what `key` is the hash of; `tree` is the git tree that was compiled."""

    format: int = STORE_FORMAT
    key: Sha256
    commit: CommitId | None
    tree: CommitId | None
    inputs: dict[str, str]
    wheels: tuple[StoredWheel, ...]


def entry_name(key: str) -> str:
    return f"sets/{key}.json"


def wheel_name(wheel: StoredWheel) -> str:
    return f"wheels/{wheel.sha256}/{wheel.file}"


@dataclass(frozen=True)
class Stored:
    """An entry whose wheels lie under `root`, and have just been verified."""

    entry: Entry
    root: Path

    @property
    def files(self) -> dict[Path, str]:
        return {self.root / wheel_name(wheel): wheel.sha256 for wheel in self.entry.wheels}


@dataclass(frozen=True)
class PackedFile:
    """A source file that a wheel holds as it is."""

    path: str
    wheel: str  # its name, such as jaxlib
    member: str


@dataclass(frozen=True)
class BaseSet:
    """Published or stored native wheels, and the files in which the patched tree differs."""

    record: NativeBase
    files: Mapping[Path, str]  # each wheel's sha256; empty in a dry run that does not have them
    packed: tuple[PackedFile, ...] = ()
    compiled: tuple[str, ...] = ()

    @property
    def is_unchanged(self) -> bool:
        return not (self.packed or self.compiled)
