"""The stored formats: locks and manifests. docs/formats.md describes them."""

import json
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import tomli_w

from jaxkiln.model.checkout import XlaPin
from jaxkiln.model.kinds import CommitId, FileName, ReleaseNumber, Sha256, in_words
from jaxkiln.model.manifest import MANIFEST_FORMAT, Archive, Manifest
from jaxkiln.model.request import Target
from jaxkiln.util import limits
from jaxkiln.util.errors import InputError
from jaxkiln.util.files import write_atomically
from jaxkiln.util.text import decoded

LOCK_FORMAT = 1
MANIFEST = "manifest.json"
REQUIREMENTS = "requirements.txt"
SBOM = "sbom.cdx.json"
_T = TypeVar("_T")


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
    profile: Target | None = None


@dataclass(frozen=True)
class _Downloads:
    """The part of a lock that `fetch` writes. It is all of one that has not been pinned yet."""

    ref: str | None = None
    downloads: dict[FileName, Sha256] = field(default_factory=dict)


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


def read_manifest(folder: Path) -> Manifest:
    remedy = "run `build` first, or give the folder that it wrote with --wheels=DIR."
    return read_manifest_file(folder / MANIFEST, remedy)


def read_manifest_file(path: Path, remedy: str) -> Manifest:
    return read_stored(path, Manifest, json.loads, MANIFEST_FORMAT, "bad-manifest", remedy)


def manifest_text(manifest: Manifest) -> str:
    return json.dumps(asdict(manifest), indent=2) + "\n"


def _as_path(kind: type, value: object) -> Path:
    """It may be another system's, so it is given the slashes that all of them take."""
    if kind is not Path or not isinstance(value, str):
        raise TypeError("Expected a path")
    return Path(value.replace("\\", "/"))


def check_format(path: Path, found: object, newest: int, cause: str) -> None:
    if type(found) is int and found > newest:
        raise InputError(
            cause,
            f"{path} has format {found}, and this jaxkiln reads formats up to {newest}.",
            remedy="upgrade jaxkiln.",
        )


def read_stored(
    path: Path,
    kind: type[_T],
    parse: Callable[[str], Any],
    newest: int,
    cause: str,
    remedy: str,
    text: str | None = None,
    limit: int = limits.STORED,
) -> _T:
    """`text` is the content, where `path` is only a name for messages."""
    try:
        data = parse(decoded(limits.read_whole(path, limit)) if text is None else text)
        if isinstance(data, dict):
            check_format(path, data.get("format"), newest, cause)
        return msgspec.convert(data, kind, dec_hook=_as_path)
    except msgspec.ValidationError as error:
        problem = in_words(str(error))
    except OSError as error:
        problem = error.strerror or str(error)
    except RecursionError:
        problem = "it is nested too deeply"
    except ValueError as error:
        problem = str(error)
    raise InputError(cause, f"Cannot read {path}: {problem}.", remedy=remedy)
