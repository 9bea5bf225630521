"""A profile's lock file. `pin` writes one part and `fetch` another; each keeps the other's."""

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
    """Exact inputs. `commit` is None only for a source archive whose commit is on no record."""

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
    """The part of a lock that `fetch` writes. It is all of one that has not been pinned yet."""

    ref: str | None = None
    downloads: dict[FileName, Sha256] = field(default_factory=dict)


def file_of(profile: str) -> Path:
    """A profile in the current folder never takes the bundled lock of its namesake."""
    own = Path.cwd() / "configs" / f"{profile}.lock"
    return own if own.exists() else paths.find("configs", f"{profile}.toml").with_name(own.name)


def pinned(profile: str) -> Lock | None:
    return read_lock(file_of(profile))


def downloads(profile: str) -> dict[str, str]:
    return read_downloads(file_of(profile))


def save_pin(profile: str, lock: Lock) -> Path:
    with locked(paths.home().profile_locks):
        kept = {}
        with suppress(InputError):  # pinning anew is the remedy for a damaged lock
            kept = downloads(profile)
        write_lock(target := _target(profile), lock, kept)
    return target


def save_download(profile: str, name: str, sha256: str) -> Path:
    with locked(paths.home().profile_locks):
        write_lock(target := _target(profile), pinned(profile), downloads(profile) | {name: sha256})
    return target


def _target(profile: str) -> Path:
    return paths.writable("configs") / f"{profile}.lock"


def read_lock(path: Path) -> Lock | None:
    """None if nothing is pinned there."""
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
    remedy = f"restore it from git, or make it anew with `pin --profile={path.stem}`."
    return read_stored(
        path, kind, tomllib.loads, LOCK_FORMAT, "bad-lock", remedy, limit=limits.PROFILE
    )
