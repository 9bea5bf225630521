"""audit: the entry points, and a cache of inspections keyed by each wheel's sha256."""

import json
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import msgspec
from packaging.utils import parse_wheel_filename

import jaxkiln
from jaxkiln.audit.archive import DamagedError
from jaxkiln.audit.inspection import Audit, InspectedWheel, Inspection, printable
from jaxkiln.audit.report import judge
from jaxkiln.config import paths, tables
from jaxkiln.config.formats import MANIFEST, read_manifest
from jaxkiln.model.findings import Finding, combined_error
from jaxkiln.model.manifest import Manifest
from jaxkiln.util.errors import InputError, KilnError, StepError
from jaxkiln.util.files import sha256_of, write_atomically

log = logging.getLogger(__name__)

__all__ = ["Audit", "audit_failure", "audit_folder", "audit_listed", "audit_set"]
# Raise the number when a change alters what is read from a wheel: it invalidates the cache.
_READER_VERSION = f"{jaxkiln.__version__}/1"


@dataclass(frozen=True)
class _CacheEntry:
    reader: str
    inspection: Inspection


def audit_set(
    files: Mapping[Path, str],
    manifest: Manifest | None,
    compute: Sequence[str] = (),
    *,
    remember: bool = False,
) -> Audit:
    """Audit `files`, which maps each wheel to its sha256. `remember` turns on the cache."""
    read = {
        file.name: _read_wheel(file, sha256, remember=remember) for file, sha256 in files.items()
    }
    return judge(read, manifest, compute, tables.manylinux())


def audit_folder(folder: Path, compute: Sequence[str] = ()) -> Audit:
    """Audit every wheel in a folder, against its manifest if it has one; or a single wheel."""
    remedy = "run `build` first, or give a folder of wheels, or one wheel, with --wheels=PATH."
    if not folder.exists():
        raise InputError("no-wheels", f"{folder} does not exist.", remedy=remedy)
    if not folder.is_dir():
        if folder.suffix != ".whl":
            raise InputError("no-wheels", f"{folder} is not a folder or a wheel.", remedy=remedy)
        return _audit([folder], None, compute)
    # Skip hidden files, as a shell's *.whl does. macOS leaves ._ files in copied folders.
    if not (files := sorted(folder.glob("[!.]*.whl"))):
        raise InputError("no-wheels", f"There is no wheel in {folder}.", remedy=remedy)
    return _audit(files, _manifest_in(folder), compute)


def audit_listed(folder: Path, manifest: Manifest) -> Audit:
    """Audit only the wheels that the manifest lists."""
    files = (folder / wheel.file for wheel in manifest.wheels)
    return _audit([file for file in files if file.exists()], manifest, ())


def audit_failure(audit: Audit) -> KilnError | None:
    """The error to raise for a failed audit, or None if it passed."""
    if (error := combined_error(audit.findings)) is None:
        return None
    details = {"findings": [asdict(finding) for finding in audit.findings]}
    return StepError(error.cause, error.message, remedy=error.remedy, details=details)


def _audit(files: Sequence[Path], manifest: Manifest | None, compute: Sequence[str]) -> Audit:
    return judge({f.name: _read_wheel(f) for f in files}, manifest, compute, tables.manylinux())


def _manifest_in(folder: Path) -> Manifest | None:
    """Read the folder's manifest.json, unless another tool wrote it.

    Invalid JSON is an error, since it may be a damaged jaxkiln manifest.
    """
    if not (folder / MANIFEST).is_file():
        return None
    with suppress(ValueError):
        fields = json.loads((folder / MANIFEST).read_bytes())
        if not isinstance(fields, dict) or fields.keys().isdisjoint({"jaxkiln", "native_key"}):
            log.warning("%s is not one of jaxkiln's, and is not checked.", folder / MANIFEST)
            return None
    return read_manifest(folder)


def _read_wheel(
    file: Path, sha256: str | None = None, *, remember: bool = False
) -> InspectedWheel | Finding:
    """Inspect a wheel, or say why it is refused. Hashing comes last, so a huge file fails fast."""
    if not _is_wheel_name(file.name):
        notice = f"{printable(file.name)} is not a wheel's name, so pip will not install it."
        return Finding("bad-wheel", "error", notice, "give it back the name it was built with.")
    try:
        inspection = _inspect_cached(file, sha256 if remember else None)
    except DamagedError as error:
        notice = f"{printable(file.name)} is refused: {str(error)[:500]}."
        return Finding(error.cause, "error", notice, error.remedy)
    return InspectedWheel.of(file.name, sha256 or sha256_of(file), inspection)


def _is_wheel_name(name: str) -> bool:
    try:
        parse_wheel_filename(name)
    except ValueError:
        return False
    return name.isprintable()


def _inspect_cached(file: Path, key: str | None) -> Inspection:
    folder = paths.home().audits
    if key and (cached := _read_cache(folder, key)):
        return cached
    from jaxkiln.audit.contents import inspect  # slow to import; a cached build skips it

    inspection = inspect(file, folder)
    if key:
        _write_cache(folder, key, inspection)
    return inspection


def _read_cache(folder: Path, sha256: str) -> Inspection | None:
    try:
        entry = msgspec.json.decode((folder / f"{sha256}.json").read_bytes(), type=_CacheEntry)
    except (OSError, ValueError, msgspec.DecodeError):
        return None
    return entry.inspection if entry.reader == _READER_VERSION else None


def _write_cache(folder: Path, sha256: str, inspection: Inspection) -> None:
    write_atomically(
        folder / f"{sha256}.json", msgspec.json.encode(_CacheEntry(_READER_VERSION, inspection))
    )
