"""Reading the zip archive and metadata of a possibly damaged wheel, in bounded time and memory."""

import base64
import csv
import hashlib
import io
import re
import struct
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from email.parser import HeaderParser
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from jaxkiln.audit.inspection import Metadata, RecordFaults
from jaxkiln.util.download import CHUNK
from jaxkiln.util.files import format_size

MAX_FILE = 8 * 10**9
MAX_UNPACKED = 32 * 10**9
MAX_MEMBERS = 20_000
MAX_DIRECTORY = 4 * 10**6
MAX_TEXT = 8 * 10**6
# Members compressed by more than MAX_RATIO may unpack to MAX_INFLATED bytes in total.
MAX_RATIO, MAX_INFLATED = 100, 64 * 10**6
_ENCRYPTED_FLAGS = 0x41
_UNSAFE_PATH = re.compile(r"^/|^[A-Za-z]:|(^|/)\.\.(/|$)|[\\\0]")
_ZIP_ERRORS = (
    *(zipfile.BadZipFile, zlib.error, struct.error),
    *(EOFError, NotImplementedError, OverflowError, ValueError),
)
_STRONG_HASHES = hashlib.algorithms_guaranteed - {"md5", "sha1", "sha224", "sha3_224"}
_ALGORITHMS = {name for name in _STRONG_HASHES if not name.startswith("shake")}
_MAX_LINES, _MAX_LINE = 500, 400
_EXEMPT_FROM_RECORD = ("RECORD", "RECORD.jws", "RECORD.p7s")


class DamagedError(Exception):
    cause = "bad-wheel"
    remedy = "download, copy or build that wheel again."


class OversizedError(DamagedError):
    cause = "wheel-too-large"
    remedy = (
        "no real JAX wheel exceeds this limit: do not install it, and check where it came from."
    )


@dataclass(frozen=True)
class RecordRow:
    """The hash and size of one file, in RECORD's format."""

    algorithm: str
    digest: str
    size: str

    @classmethod
    def of(cls, algorithm: str, digest: bytes, size: int) -> "RecordRow":
        return cls(algorithm, base64.urlsafe_b64encode(digest).decode().rstrip("="), str(size))


@contextmanager
def open_wheel(wheel: Path) -> Iterator[zipfile.ZipFile]:
    """Open a wheel, and check its sizes and member paths before anything is unpacked."""
    if not wheel.is_file():
        raise DamagedError("it is not a regular file")
    if (size := wheel.stat().st_size) > MAX_FILE:
        raise OversizedError(
            f"it has {format_size(size)}, and the limit is {format_size(MAX_FILE)}"
        )
    with _SizeLimitedReader(io.FileIO(wheel)) as file:
        try:
            archive = zipfile.ZipFile(file)
        except _ZIP_ERRORS as error:
            file.seek(0)
            if file.read(2) != b"PK":
                raise DamagedError("it is not a zip file" if size else "it is empty") from error
            raise DamagedError("it is cut short, or its list of members is damaged") from error
        with archive:
            _check_sizes(archive.infolist(), size)
            _check_members(archive.infolist(), size)
            yield archive


def read_chunks(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Iterator[bytes]:
    """Yield a member's data in chunks.

    A member that is longer than it declares fails too: zipfile stops at the declared size, and the
    checksum is then wrong.
    """
    size = 0
    try:
        with archive.open(member) as file:
            while chunk := file.read(CHUNK):
                size += len(chunk)
                yield chunk
    except _ZIP_ERRORS as error:
        raise DamagedError(
            f"the data of {member.filename!r} does not agree with its header, size or checksum"
        ) from error
    if size != member.file_size:
        raise DamagedError(f"{member.filename!r} has {size} bytes, and claims {member.file_size}")


def read_text(archive: zipfile.ZipFile, name: str) -> str:
    try:
        member = archive.getinfo(name)
    except KeyError:
        raise DamagedError(f"it has no {name!r}") from None
    if member.file_size > MAX_TEXT:
        raise OversizedError(
            f"{name!r} has {format_size(member.file_size)}, "
            f"and the limit is {format_size(MAX_TEXT)}"
        )
    return b"".join(read_chunks(archive, member)).decode(errors="replace")


def dist_info_folder(archive: zipfile.ZipFile) -> str:
    tops = {name.partition("/")[0] for name in archive.namelist()}
    folders = [top for top in tops if top.endswith(".dist-info")]
    if len(folders) != 1:
        raise DamagedError(f"it has {len(folders)} .dist-info folders, and a wheel has one")
    return folders[0]


def read_metadata(archive: zipfile.ZipFile) -> Metadata:
    core, wheel = (
        HeaderParser().parsestr(read_text(archive, f"{dist_info_folder(archive)}/{name}"))
        for name in ("METADATA", "WHEEL")
    )
    if not (core["Name"] and core["Version"]):
        raise DamagedError("its METADATA lacks the name or the version")
    python = core["Requires-Python"]
    jax_requirements = [
        line for line in core.get_all("Requires-Dist", []) if re.match("(?i)jax", line)
    ]
    lines = [core["Version"], python or "", *jax_requirements]
    if len(jax_requirements) > _MAX_LINES or max(map(len, lines)) > _MAX_LINE:
        raise DamagedError("its METADATA has a version or requirements of absurd length")
    try:
        return Metadata(
            core["Name"].strip(),
            str(Version(core["Version"])),
            tuple(tag.strip() for tag in wheel.get_all("Tag", [])),
            str(SpecifierSet(python)) if python else None,
            tuple(str(Requirement(line)) for line in jax_requirements),
        )
    except ValueError as error:
        problem = str(error).partition("\n")[0][:200]
        raise DamagedError(f"its METADATA cannot be parsed ({problem})") from error


def read_record(archive: zipfile.ZipFile) -> dict[str, RecordRow]:
    record = read_text(archive, f"{dist_info_folder(archive)}/RECORD")
    rows = {}
    try:
        for path, digest, size in filter(None, csv.reader(io.StringIO(record, newline=""))):
            algorithm, _, encoded = digest.partition("=")
            rows[path] = RecordRow(algorithm, encoded.rstrip("="), size)
            if len(rows) > 2 * MAX_MEMBERS:
                raise DamagedError("its RECORD lists more files than a wheel may have")
    except (csv.Error, ValueError) as error:
        raise DamagedError("its RECORD is not a table of path, hash and size") from error
    return {path: row for path, row in rows.items() if not path.endswith("/")}


def algorithm_for(row: RecordRow | None) -> str:
    """The hash to check a file with. One listed with a weak hash, or none, counts as changed."""
    return row.algorithm if row and row.algorithm in _ALGORITHMS else "sha256"


def compare_with_record(
    listed: Mapping[str, RecordRow], found: Mapping[str, RecordRow], folder: str
) -> RecordFaults:
    def agrees(row: RecordRow, actual: RecordRow) -> bool:
        return actual == RecordRow(row.algorithm, row.digest, row.size or actual.size)

    exempt = {f"{folder}/{name}" for name in _EXEMPT_FROM_RECORD}
    both = (listed.keys() & found.keys()) - exempt
    return RecordFaults(
        missing=tuple(sorted(listed.keys() - found.keys())),
        extra=tuple(sorted(found.keys() - listed.keys() - exempt)),
        changed=tuple(sorted(path for path in both if not agrees(listed[path], found[path]))),
    )


class _SizeLimitedReader(io.BufferedReader):
    """Refuses huge reads: zipfile reads the central directory before we can count its entries."""

    def read(self, size: int | None = -1, /) -> bytes:
        if size is not None and size > MAX_DIRECTORY:
            raise OversizedError(
                f"its list of members takes {format_size(size)}, and the limit is "
                f"{format_size(MAX_DIRECTORY)}"
            )
        return super().read(size)


def _check_sizes(members: Sequence[zipfile.ZipInfo], size: int) -> None:
    if len(members) > MAX_MEMBERS:
        raise OversizedError(f"it has {len(members):,} members, and the limit is {MAX_MEMBERS:,}")
    if (unpacked := sum(member.file_size for member in members)) > MAX_UNPACKED:
        raise OversizedError(
            f"it unpacks to {format_size(unpacked)}, and the limit is {format_size(MAX_UNPACKED)}"
        )
    if sum(member.compress_size for member in members) > size:
        raise DamagedError("its members overlap, or claim more bytes than the file has")
    inflated = sum(m.file_size for m in members if m.file_size > MAX_RATIO * m.compress_size)
    if inflated > MAX_INFLATED:
        raise OversizedError(
            f"{format_size(inflated)} of it are packed more than {MAX_RATIO} to 1, as in a zip bomb"
        )


def _check_members(members: Sequence[zipfile.ZipInfo], size: int) -> None:
    counts = Counter(member.filename for member in members)
    for member in members:
        name = member.orig_filename
        if not name or _UNSAFE_PATH.search(name):
            raise DamagedError(f"the member {name!r} is not a path inside the wheel's folder")
        if counts[member.filename] > 1:
            raise DamagedError(f"it has {name!r} more than once")
        if not 0 <= member.header_offset < size:
            raise DamagedError(f"the member {name!r} lies outside the file")
        if member.flag_bits & _ENCRYPTED_FLAGS:
            raise DamagedError(f"the member {name!r} is encrypted")
        # With other compression methods, zipfile does not limit how much one read unpacks.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise DamagedError(f"the member {name!r} is neither stored nor deflated")
