"""One pass over a wheel: every member is hashed, and each binary is read."""

import hashlib
import re
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path

from jaxkiln.audit import archive as zipped
from jaxkiln.audit import device_code
from jaxkiln.audit.archive import (
    DamagedError,
    RecordRow,
    algorithm_for,
    compare_with_record,
    dist_info_folder,
    read_metadata,
    read_record,
)
from jaxkiln.audit.inspection import Binary, Inspection, Metadata

_ELF = b"\x7fELF"
_IN_MEMORY = 16 << 20
_LIBRARY = re.compile(r"\.(so(\.\d+)*|pyd|dll|dylib)$")
_MIN_JAXLIB = re.compile(r"^_minimum_jaxlib_version\b[^=\n]*= *[\"']([\d.]{1,32})", re.MULTILINE)
_MACH_O, _UNIVERSAL = b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe"
_MACH_O_MACHINES = {0x01000007: "x86_64", 0x0100000C: "aarch64"}
_PE_MACHINES = {0x8664: "x86_64", 0xAA64: "aarch64", 0x014C: "i686"}


def inspect(wheel: Path, scratch: Path) -> Inspection:
    """Hash every member and read every binary, or raise DamagedError.

    A large library is unpacked into an anonymous temporary file in `scratch`.
    """
    with zipped.open_wheel(wheel) as archive:
        metadata, listed = read_metadata(archive), read_record(archive)
        found, binaries, false_libraries = {}, [], []
        for member in (member for member in archive.infolist() if not member.is_dir()):
            path = member.filename
            algorithm = algorithm_for(listed.get(path))
            digest = hashlib.new(algorithm)
            chunks = _tee(zipped.read_chunks(archive, member), digest.update)
            if binary := _read_binary(path, chunks, scratch):
                binaries.append(binary)
            elif _LIBRARY.search(path):
                false_libraries.append(path)
            for _ in chunks:  # hash the rest of the member
                pass
            found[path] = RecordRow.of(algorithm, digest.digest(), member.file_size)
        return Inspection(
            metadata,
            compare_with_record(listed, found, dist_info_folder(archive)),
            tuple(binaries),
            tuple(false_libraries),
            _min_jaxlib(archive),
            checks_plugin="jaxlib/plugin_support.py" in found,
        )


def metadata_of(wheel: Path) -> Metadata:
    with zipped.open_wheel(wheel) as archive:
        return read_metadata(archive)


def _tee(chunks: Iterable[bytes], consume: Callable[[bytes], None]) -> Iterator[bytes]:
    for chunk in chunks:
        consume(chunk)
        yield chunk


def _read_binary(path: str, chunks: Iterator[bytes], scratch: Path) -> Binary | None:
    head = next(chunks, b"")
    if not head.startswith((_ELF, device_code.MAGIC)) and not path.endswith(".fatbin"):
        return _identify_macos_or_windows(path, head) if _LIBRARY.search(path) else None
    scratch.mkdir(parents=True, exist_ok=True)
    with tempfile.SpooledTemporaryFile(_IN_MEMORY, dir=str(scratch)) as file:
        size = sum(map(file.write, chain([head], chunks)))
        try:
            if not head.startswith(_ELF):
                return Binary(path, None, device=device_code.read(file, [(0, size)]))
            from jaxkiln.audit.binaries import read_elf  # slow to import; jax has no ELF file

            return read_elf(path, file, size)
        except DamagedError as error:
            raise type(error)(f"{path!r} is malformed: {error}") from error


def _min_jaxlib(archive: zipfile.ZipFile) -> str | None:
    if "jax/version.py" not in archive.namelist():
        return None
    match = _MIN_JAXLIB.search(zipped.read_text(archive, "jax/version.py"))
    return match[1] if match else None


def _identify_macos_or_windows(path: str, head: bytes) -> Binary | None:
    def number(offset: int, size: int) -> int:
        return int.from_bytes(head[offset : offset + size], "little")

    if head.startswith((_MACH_O, _UNIVERSAL)):
        machine = _MACH_O_MACHINES.get(number(4, 4)) if head.startswith(_MACH_O) else None
        return Binary(path, "macos", machine, is_read=False)
    if head.startswith(b"MZ") and head.startswith(b"PE\0\0", header := number(0x3C, 4)):
        return Binary(path, "windows", _PE_MACHINES.get(number(header + 4, 2)), is_read=False)
    return None
