"""A profile's lock file. `pin` and `fetch` each write one part, and preserve the other."""

import tomllib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TypeVar

import tomli_w

from jaxkiln.config import paths
from jaxkiln.config.formats import read_stored
from jaxkiln.config.request import ProfileRef
from jaxkiln.model.checkout import XlaPin
from jaxkiln.model.kinds import CommitId, FileName, ReleaseNumber, Sha256
from jaxkiln.model.manifest import Archive
from jaxkiln.util import limits
from jaxkiln.util.errors import InputError
from jaxkiln.util.files import locked, write_atomically

_T = TypeVar("_T")
LOCK_FORMAT = 1


@dataclass(frozen=True, kw_only=True)
class Lock:
    """A profile's pinned inputs. `commit` is None only for an archive of unknown commit."""

    format: int = LOCK_FORMAT
    ref: str
    source: str
    commit: CommitId | None = None
    version: ReleaseNumber
    xla: XlaPin | None = None
    archive: Archive | None = None
    profile: ProfileRef | None = None


@dataclass(frozen=True)
class _Downloads:
    """The part of a lock that `fetch` writes. Before the first `pin`, it is the only part."""

    ref: str | None = None
    downloads: dict[FileName, Sha256] = field(default_factory=dict)


def file_of(profile: str) -> Path:
    """The profile's lock file. A local profile never uses the bundled lock of the same name."""
    own = Path.cwd() / "configs" / f"{profile}.lock"
    return own if own.exists() else paths.find("configs", f"{profile}.toml").with_name(own.name)


def pinned(profile: str) -> Lock | None:
    return read_lock(file_of(profile))


def downloads(profile: str) -> dict[str, str]:
    return read_downloads(file_of(profile))


def save_pin(profile: str, lock: Lock) -> Path:
    """Write the pin to the profile's lock, keeping its download checksums."""
    with locked(paths.home().profile_locks):
        kept = {}
        with suppress(InputError):  # a damaged lock is fixed by pinning again
            kept = downloads(profile)
        write_lock(target := _target(profile), lock, kept)
    return target


def save_download(profile: str, name: str, sha256: str) -> Path:
    """Add a download's checksum to the profile's lock, keeping its pin."""
    with locked(paths.home().profile_locks):
        write_lock(target := _target(profile), pinned(profile), downloads(profile) | {name: sha256})
    return target


def _target(profile: str) -> Path:
    return paths.writable("configs") / f"{profile}.lock"


def read_lock(path: Path) -> Lock | None:
    """Read the pin from a lock file. None if the file is missing or has no pin."""
    if not path.exists():
        return None
    part = _read_lock_as(_Downloads, path)
    return None if part.downloads and part.ref is None else _read_lock_as(Lock, path)


def read_downloads(path: Path) -> dict[str, str]:
    """The sha256 of each file that NVIDIA publishes no checksum for."""
    return _read_lock_as(_Downloads, path).downloads if path.exists() else {}


def write_lock(path: Path, lock: Lock | None, downloads: Mapping[str, str] | None = None) -> None:
    table: dict[str, object] = {"format": LOCK_FORMAT}
    if lock:
        table = asdict(lock, dict_factory=lambda items: {k: v for k, v in items if v is not None})
    if downloads:
        table["downloads"] = dict(sorted(downloads.items()))
    write_atomically(path, "# Written by `jaxkiln pin`. Commit it.\n" + tomli_w.dumps(table))


def _read_lock_as(kind: type[_T], path: Path) -> _T:
    remedy = f"restore it from git, or recreate it with `pin --profile={path.stem}`."
    return read_stored(
        path, kind, tomllib.loads, LOCK_FORMAT, "bad-lock", remedy, limit=limits.PROFILE
    )
