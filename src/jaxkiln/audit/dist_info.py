"""A wheel's METADATA, WHEEL and RECORD."""

import base64
import csv
import hashlib
import io
import re
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from email.parser import HeaderParser

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from jaxkiln.audit import archive as zipped
from jaxkiln.audit.inspection import Metadata, RecordFaults
from jaxkiln.audit.refusal import DamagedError

_STRONG = hashlib.algorithms_guaranteed - {"md5", "sha1", "sha224", "sha3_224"}
_ALGORITHMS = {name for name in _STRONG if not name.startswith("shake")}
_MAX_LINES, _MAX_LINE = 500, 400
_UNLISTED = ("RECORD", "RECORD.jws", "RECORD.p7s")


@dataclass(frozen=True)
class Row:
    """A file as RECORD describes it."""

    algorithm: str
    digest: str
    size: str

    @classmethod
    def of(cls, algorithm: str, digest: bytes, size: int) -> "Row":
        return cls(algorithm, base64.urlsafe_b64encode(digest).decode().rstrip("="), str(size))


def folder_of(archive: zipfile.ZipFile) -> str:
    tops = {name.partition("/")[0] for name in archive.namelist()}
    folders = [top for top in tops if top.endswith(".dist-info")]
    if len(folders) != 1:
        raise DamagedError(f"it has {len(folders)} .dist-info folders, and a wheel has one")
    return folders[0]


def read_metadata(archive: zipfile.ZipFile) -> Metadata:
    core, wheel = (
        HeaderParser().parsestr(zipped.text(archive, f"{folder_of(archive)}/{name}"))
        for name in ("METADATA", "WHEEL")
    )
    if not (core["Name"] and core["Version"]):
        raise DamagedError("its METADATA lacks the name or the version")
    python = core["Requires-Python"]
    ours = [line for line in core.get_all("Requires-Dist", []) if re.match("(?i)jax", line)]
    lines = [core["Version"], python or "", *ours]
    if len(ours) > _MAX_LINES or max(map(len, lines)) > _MAX_LINE:
        raise DamagedError("its METADATA has a version or requirements of absurd length")
    try:
        return Metadata(
            core["Name"].strip(),
            str(Version(core["Version"])),
            tuple(tag.strip() for tag in wheel.get_all("Tag", [])),
            str(SpecifierSet(python)) if python else None,
            tuple(str(Requirement(line)) for line in ours),
        )
    except ValueError as error:
        problem = str(error).partition("\n")[0][:200]
        raise DamagedError(f"its METADATA cannot be parsed ({problem})") from error


def read_record(archive: zipfile.ZipFile) -> dict[str, Row]:
    text = zipped.text(archive, f"{folder_of(archive)}/RECORD")
    rows = {}
    try:
        for path, digest, size in filter(None, csv.reader(io.StringIO(text, newline=""))):
            algorithm, _, encoded = digest.partition("=")
            rows[path] = Row(algorithm, encoded.rstrip("="), size)
            if len(rows) > 2 * zipped.MAX_MEMBERS:
                raise DamagedError("its RECORD lists more files than a wheel may have")
    except (csv.Error, ValueError) as error:
        raise DamagedError("its RECORD is not a table of path, hash and size") from error
    return {path: row for path, row in rows.items() if not path.endswith("/")}


def algorithm_for(row: Row | None) -> str:
    """A file that is listed with a weak hash, or with none, will thus count as changed."""
    return row.algorithm if row and row.algorithm in _ALGORITHMS else "sha256"


def compare(listed: Mapping[str, Row], found: Mapping[str, Row], folder: str) -> RecordFaults:
    def agrees(row: Row, actual: Row) -> bool:
        return actual == Row(row.algorithm, row.digest, row.size or actual.size)

    exempt = {f"{folder}/{name}" for name in _UNLISTED}
    both = (listed.keys() & found.keys()) - exempt
    return RecordFaults(
        missing=tuple(sorted(listed.keys() - found.keys())),
        extra=tuple(sorted(found.keys() - listed.keys() - exempt)),
        changed=tuple(sorted(path for path in both if not agrees(listed[path], found[path]))),
    )
