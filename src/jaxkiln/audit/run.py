"""audit: inspecting wheels, with a cache by each wheel's sha256."""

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
from jaxkiln.audit.inspection import Audit, Inspection, Subject, shown
from jaxkiln.audit.report import judge
from jaxkiln.config import paths, tables
from jaxkiln.config.formats import MANIFEST, read_manifest
from jaxkiln.model.findings import Finding, refusal
from jaxkiln.model.manifest import Manifest
from jaxkiln.util.errors import InputError, KilnError, StepError
from jaxkiln.util.files import sha256_of, write_atomically

log = logging.getLogger(__name__)

__all__ = ["Audit", "audit_failure", "audit_folder", "audit_listed", "audit_set"]
_READER = f"{jaxkiln.__version__}/1"  # raise the number when the same wheel would be read otherwise


def audit_set(
    files: Mapping[Path, str],
    manifest: Manifest | None,
    compute: Sequence[str] = (),
    *,
    remember: bool = False,
) -> Audit:
    """`files` maps each wheel to its sha256, by which `remember` keeps and finds its inspection."""
    read = {file.name: _read(file, sha256, remember=remember) for file, sha256 in files.items()}
    return judge(read, manifest, compute, tables.manylinux())


def audit_folder(folder: Path, compute: Sequence[str] = ()) -> Audit:
    """Every wheel in the folder, with its manifest if it has one; or a single wheel."""
    remedy = "run `build` first, or give a folder of wheels, or one wheel, with --wheels=PATH."
    if not folder.exists():
        raise InputError("no-wheels", f"{folder} does not exist.", remedy=remedy)
    if not folder.is_dir():
        if folder.suffix != ".whl":
            raise InputError("no-wheels", f"{folder} is not a folder or a wheel.", remedy=remedy)
        return _audit([folder], None, compute)
    # A name with a leading dot is no wheel to a shell either; macOS leaves such files in copies.
    if not (files := sorted(folder.glob("[!.]*.whl"))):
        raise InputError("no-wheels", f"There is no wheel in {folder}.", remedy=remedy)
    return _audit(files, _manifest_in(folder), compute)


def audit_listed(folder: Path, manifest: Manifest) -> Audit:
    """The manifest's wheels, whatever else lies in the folder."""
    files = (folder / wheel.file for wheel in manifest.wheels)
    return _audit([file for file in files if file.exists()], manifest, ())


def audit_failure(audit: Audit) -> KilnError | None:
    if (error := refusal(audit.findings)) is None:
        return None
    details = {"findings": [asdict(finding) for finding in audit.findings]}
    return StepError(error.cause, error.message, remedy=error.remedy, details=details)


def _audit(files: Sequence[Path], manifest: Manifest | None, compute: Sequence[str]) -> Audit:
    return judge({f.name: _read(f) for f in files}, manifest, compute, tables.manylinux())


def _manifest_in(folder: Path) -> Manifest | None:
    """Other tools write a manifest.json too. One that is no JSON at all may be ours, damaged."""
    if not (folder / MANIFEST).is_file():
        return None
    with suppress(ValueError):
        fields = json.loads((folder / MANIFEST).read_bytes())
        if not isinstance(fields, dict) or fields.keys().isdisjoint({"jaxkiln", "native_key"}):
            log.warning("%s is not one of jaxkiln's, and is not checked.", folder / MANIFEST)
            return None
    return read_manifest(folder)


def _read(file: Path, sha256: str | None = None, *, remember: bool = False) -> Subject | Finding:
    """A file is hashed last, so that a huge one is refused at once."""
    if not _is_wheel_name(file.name):
        notice = f"{shown(file.name)} is not a wheel's name, so pip will not install it."
        return Finding("bad-wheel", "error", notice, "give it back the name it was built with.")
    try:
        inside = _inspection(file, sha256 if remember else None)
    except DamagedError as error:
        notice = f"{shown(file.name)} is refused: {str(error)[:500]}."
        return Finding(error.cause, "error", notice, error.remedy)
    return Subject.of(file.name, sha256 or sha256_of(file), inside)


def _is_wheel_name(name: str) -> bool:
    try:
        parse_wheel_filename(name)
    except ValueError:
        return False
    return name.isprintable()


def _inspection(file: Path, key: str | None) -> Inspection:
    folder = paths.home().audits
    if key and (known := recall(folder, key)):
        return known
    from jaxkiln.audit.contents import inspect  # a repeated build has no time for it

    inside = inspect(file, folder)
    if key:
        keep(folder, key, inside)
    return inside


@dataclass(frozen=True)
class _Kept:
    reader: str
    inspection: Inspection


def recall(folder: Path, sha256: str) -> Inspection | None:
    try:
        kept = msgspec.json.decode((folder / f"{sha256}.json").read_bytes(), type=_Kept)
    except (OSError, ValueError, msgspec.DecodeError):
        return None
    return kept.inspection if kept.reader == _READER else None


def keep(folder: Path, sha256: str, inspection: Inspection) -> None:
    write_atomically(folder / f"{sha256}.json", msgspec.json.encode(_Kept(_READER, inspection)))
