"""Finding the wheels that upstream's build made, and rewriting them with a local version label.

The rewritten wheels are reproducible, and only their metadata changes. Upstream's own ways to set a
version differ by era, and most of them corrupt `jax.__version_info__`, which other libraries
compare.
"""

import base64
import copy
import csv
import hashlib
import io
import re
import struct
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from email.parser import BytesHeaderParser
from pathlib import Path
from typing import IO

from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import Version

from jaxkiln.model.machine import Python
from jaxkiln.model.plan import WheelSpec
from jaxkiln.util.errors import InputError, StepError

_EPOCH = (1980, 1, 1, 0, 0, 0)
_CHUNK = 1 << 20
_SIZES_FOLLOW_DATA = 0x08
_LOCAL_HEADER = struct.Struct("<26xHH")  # it ends with the lengths of the name and the extra field
_EXACT_REQUIREMENT = re.compile(rb"^(Requires-Dist: *([\w.-]+) *\(? *== *)[\w.+!]+", re.MULTILINE)


def full_version(spec: WheelSpec) -> str:
    return f"{spec.version}+{spec.label}" if spec.label else spec.version


def relabel(
    wheel: Path,
    spec: WheelSpec,
    siblings: Sequence[WheelSpec],
    folder: Path,
    replacements: Mapping[str, Path] | None = None,
    *,
    info_files: Mapping[str, str] | None = None,
) -> Path:
    """Copy `wheel` into `folder` with its label, and add the label to its pins of `siblings`.

    `replacements` has new contents for some members. The wheel must then be a finished one, whose
    other members are copied without compressing them again. `info_files` has the texts of
    files to add to .dist-info, or to replace there.
    """
    name, _, tags = wheel.name.split("-", 2)
    target = folder / f"{name}-{full_version(spec)}-{tags}"
    record_name = f"{name}-{full_version(spec)}.dist-info/RECORD"
    added = {record_name.removesuffix("RECORD") + n: text for n, text in (info_files or {}).items()}
    with _open_wheel(wheel) as old, zipfile.ZipFile(target, "w") as new:
        info_folder = _info_folder(old)
        old_stem = info_folder.removesuffix(".dist-info")
        recorded = {} if replacements is None else _record_rows(old, info_folder)
        rows = []
        members = [m for m in old.infolist() if not m.is_dir()]
        for member in sorted(members, key=lambda m: (m.filename.startswith(old_stem), m.filename)):
            path, size = member.filename, member.file_size
            if path.startswith((f"{info_folder}/", f"{old_stem}.data/")):
                path = f"{name}-{full_version(spec)}{path.removeprefix(old_stem)}"
            if path == record_name or path in added:
                continue
            chunks: Iterable[bytes]
            if member.filename == f"{info_folder}/METADATA":
                chunks = [_with_versions(old.read(member), spec, siblings)]
            elif replacements and (file := replacements.get(path)):
                chunks, size = _chunks(file.open("rb")), file.stat().st_size
            elif path in recorded:
                _copy_compressed(wheel, member, new)
                rows.append((path, recorded[path], size))
                continue
            else:
                chunks = _chunks(old.open(member))
            rows.append(_write(new, path, chunks, size, bool(member.external_attr >> 16 & 0o100)))
        for path, text in added.items():
            content = text.encode()
            rows.append(_write(new, path, [content], len(content), executable=False))
        record = io.StringIO()
        csv.writer(record, lineterminator="\n").writerows([*rows, (record_name, "", "")])
        _write(new, record_name, [record.getvalue().encode()], 0, executable=False)
    return target


def metadata_bytes(wheel: Path) -> bytes:
    with _open_wheel(wheel) as archive:
        return archive.read(f"{_info_folder(archive)}/METADATA")


def declared_requirements(wheel: Path) -> list[str]:
    headers = BytesHeaderParser().parsebytes(metadata_bytes(wheel))
    return [str(line) for line in headers.get_all("Requires-Dist", [])]


def member_names(wheel: Path) -> set[str]:
    with _open_wheel(wheel) as archive:
        return set(archive.namelist())


def python_hashes(wheel: Path) -> dict[str, str]:
    """The sha256 that RECORD has for each Python file of a wheel that `relabel` has written."""
    with _open_wheel(wheel) as archive:
        rows = _record_rows(archive, _info_folder(archive))
    encoded = {name: row.partition("=")[2] for name, row in rows.items() if name.endswith(".py")}
    return {name: base64.urlsafe_b64decode(f"{text}=").hex() for name, text in encoded.items()}


def read_members(wheel: Path, names: Iterable[str]) -> dict[str, bytes]:
    with _open_wheel(wheel) as archive:
        return {name: archive.read(name) for name in names}


def read_member(wheel: Path, member: str) -> bytes:
    with _open_wheel(wheel) as archive:
        return archive.read(member)


def clear_stale_wheels(tree: Path) -> None:
    """Keep old wheels out of this build: refuse those in dist/, and delete Bazel's stale ones."""
    if strays := sorted(tree.glob("dist/*.whl")):
        raise InputError(
            "wheels-in-work-tree",
            f"Bazel would use {strays[0]} as a dependency of the build.",
            remedy=f"move the wheels out of {tree / 'dist'}.",
        )
    # build.py copies wheels from here with a glob. Bazel rebuilds any that are missing.
    for stale in tree.glob("bazel-bin/jaxlib/tools/dist/*.whl"):
        with suppress(PermissionError):
            stale.unlink()


def find_built_wheel(folder: Path, spec: WheelSpec, python: Python, log: Path) -> Path:
    """The one wheel in `folder` that matches `spec`. build.py can exit with 0 and make none."""
    present = sorted(folder.glob("*.whl"))
    matching = [wheel for wheel in present if _matches(wheel, spec, python)]
    if len(matching) != 1:
        raise StepError(
            "wheel-missing",
            f"The build ended without an error, but made {'more than one' if matching else 'no'} "
            f"{spec.name} {spec.version} wheel for Python {python.version}. "
            f"It left: {', '.join(wheel.name for wheel in present) or 'nothing'}.",
            remedy=f"read the end of {log}, and look for a patch or a .bazelrc of yours that "
            "changes the wheel's version.",
            details={"log": str(log)},
        )
    return matching[0]


@contextmanager
def _open_wheel(wheel: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(wheel) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error) as error:
        raise StepError(
            "bad-wheel",
            f"{wheel} is not a valid wheel: {error}.",
            remedy="check the disk's free space, delete that file and build again.",
        ) from error


def _info_folder(archive: zipfile.ZipFile) -> str:
    for name in archive.namelist():
        if re.fullmatch(r"[^/]+\.dist-info/METADATA", name):
            return name.partition("/")[0]
    raise zipfile.BadZipFile("it has no METADATA")


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        yield from iter(lambda: file.read(_CHUNK), b"")


def _record_rows(archive: zipfile.ZipFile, info_folder: str) -> dict[str, str]:
    """The hash that RECORD has for each member."""
    rows = csv.reader(archive.read(f"{info_folder}/RECORD").decode().splitlines())
    return {row[0]: row[1] for row in rows if len(row) > 1 and row[1]}


def _copy_compressed(wheel: Path, member: zipfile.ZipInfo, archive: zipfile.ZipFile) -> None:
    """Copy a member's compressed bytes as they are.

    zipfile has no API for this, and jaxlib would take half a minute to compress again.
    """
    assert archive.fp
    info = copy.copy(member)
    info.header_offset, info.extra = archive.fp.tell(), b""
    info.flag_bits &= ~_SIZES_FOLLOW_DATA
    archive.fp.write(info.FileHeader())
    with wheel.open("rb") as source:
        source.seek(member.header_offset)
        source.seek(sum(_LOCAL_HEADER.unpack(source.read(_LOCAL_HEADER.size))), io.SEEK_CUR)
        for start in range(0, member.compress_size, _CHUNK):
            archive.fp.write(source.read(min(_CHUNK, member.compress_size - start)))
    archive.filelist.append(info)
    archive.start_dir = archive.fp.tell()


def _with_versions(metadata: bytes, spec: WheelSpec, siblings: Sequence[WheelSpec]) -> bytes:
    versions = {sibling.name: full_version(sibling).encode() for sibling in siblings}

    def pin(match: re.Match[bytes]) -> bytes:
        version = versions.get(canonicalize_name(match[2].decode()))
        return match[1] + version if version else match[0]

    version_line = f"Version: {full_version(spec)}".encode()
    return _EXACT_REQUIREMENT.sub(
        pin, re.sub(rb"(?m)^Version: \S+", version_line, metadata, count=1)
    )


def _write(
    archive: zipfile.ZipFile, path: str, chunks: Iterable[bytes], size: int, executable: bool
) -> tuple[str, str, int]:
    """Add one member, and return its row of RECORD. `size` tells zipfile if it needs ZIP64."""
    info = zipfile.ZipInfo(path, _EPOCH)
    info.create_system = 3
    info.external_attr = (0o100755 if executable else 0o100644) << 16
    info.compress_type = zipfile.ZIP_DEFLATED
    info.file_size = size
    digest = hashlib.sha256()
    with archive.open(info, "w") as file:
        for chunk in chunks:
            digest.update(chunk)
            file.write(chunk)
    encoded = base64.urlsafe_b64encode(digest.digest()).rstrip(b"=").decode()
    return path, f"sha256={encoded}", info.file_size


def _matches(wheel: Path, spec: WheelSpec, python: Python) -> bool:
    try:
        name, version, _, tags = parse_wheel_filename(wheel.name)
    except InvalidWheelFilename:
        return False
    interpreters = ("py3", "cp{}{}".format(*python.numbers))
    is_for_python = any(
        t.interpreter in interpreters and t.abi in ("none", "abi3", python.abi) for t in tags
    )
    return name == spec.name and Version(version.public) == Version(spec.version) and is_for_python
