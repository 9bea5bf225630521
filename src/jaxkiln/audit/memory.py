"""Inspections that are kept by the wheel's sha256, so that a repeated build unpacks nothing."""

from dataclasses import dataclass
from pathlib import Path

import msgspec

import jaxkiln
from jaxkiln.audit.inspection import Inspection
from jaxkiln.util.files import write_atomically

_READER = f"{jaxkiln.__version__}/1"  # raise the number when the same wheel would be read otherwise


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
