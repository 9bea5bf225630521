"""Reading NVIDIA's fatbins and cubins. Their layout is undocumented, so this follows real files.

Fatbin containers follow each other, sometimes padded with zeros. Each has a header and then
entries. An entry's header is never compressed.
"""

import re
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import IO

from jaxkiln.audit.archive import DamagedError, OversizedError
from jaxkiln.audit.inspection import DeviceCode
from jaxkiln.model.versions import target_order

_ELF_HEADER_BYTES = 24
_NOTE_SEARCH_BYTES = 1 << 16
# Up to version 7 of NVIDIA's ELF ABI, e_version is the toolkit's release, such as 124.
_OLD_ABI = re.compile(rb"\x7fELF\x02\x01\x01\x33\x07.{11}(.)\0\0\0", re.DOTALL)
_NOTE = re.compile(rb"Cuda compilation tools, release (\d{1,3}\.\d{1,2}),")
MAGIC = (0xBA55ED50).to_bytes(4, "little")
MAX_HEADERS = 200_000
_CONTAINER = struct.Struct("<4s2xHQ")  # magic, header size, size of the entries
_ENTRY = struct.Struct("<H2xIQ12xI8xQ")  # kind, header size, payload size, architecture, flags
_KINDS = {1: "compute", 2: "sm"}  # the others hold code that only a linker can use
_LZ4, _ZSTD, _EXACT, _FAMILY = 0x2000, 0x8000, 0x100000, 0x200000
_NOTES_TO_TRY = 8


@dataclass(frozen=True)
class _Entry:
    container: int
    target: str | None
    flags: int
    start: int
    size: int


def lz4_start(block: bytes, size: int) -> bytes:
    """Decompress the first `size` bytes of an LZ4 block. LZ4 libraries cannot stop early."""
    out, at = bytearray(), 0

    def length(nibble: int) -> int:
        nonlocal at
        more = nibble == 15
        while more:
            nibble, more, at = nibble + block[at], block[at] == 255, at + 1
        return nibble

    with suppress(IndexError):
        while len(out) < size:
            token, at = block[at], at + 1
            literals = length(token >> 4)
            out += block[at : at + literals]
            at += literals + 2
            distance = block[at - 2] | block[at - 1] << 8
            if not 0 < distance <= len(out):
                break
            count = min(length(token & 15) + 4, size)
            repeated = out[-distance:][:count]
            out += (repeated * (count // len(repeated) + 1))[:count]
    return bytes(out[:size])


def read(file: IO[bytes], spans: Iterable[tuple[int, int]]) -> DeviceCode:
    """Find the GPU targets and compiler releases in the file's fatbins.

    `spans` has the offset and the size of each run of containers.
    """
    groups: dict[int, set[str]] = {}
    compilers: set[str] = set()
    tries = 0
    entries = (entry for start, size in spans for entry in _entries(file, start, start + size))
    for count, entry in enumerate(entries, 1):
        if count > MAX_HEADERS:
            raise OversizedError(f"it has more than {MAX_HEADERS:,} fatbin entries")
        if entry.target is None:
            continue
        groups.setdefault(entry.container, set()).add(entry.target)
        if entry.target.startswith("sm_") and not entry.flags & _ZSTD:
            release = _release_in_header(_payload_start(file, entry, _ELF_HEADER_BYTES))
            if not (release or compilers) and (tries := tries + 1) <= _NOTES_TO_TRY:
                release = _release_in_note(_payload_start(file, entry, _NOTE_SEARCH_BYTES))
            compilers.update(filter(None, [release]))
    distinct = {tuple(sorted(group, key=target_order)) for group in groups.values()}
    return DeviceCode(tuple(sorted(distinct)), tuple(sorted(compilers)))


def _release_in_header(start: bytes) -> str | None:
    match = _OLD_ABI.match(start)
    return "{}.{}".format(*divmod(ord(match[1]), 10)) if match and ord(match[1]) >= 70 else None


def _release_in_note(start: bytes) -> str | None:
    match = _NOTE.search(start)
    return match[1].decode() if match else None


def _entries(file: IO[bytes], offset: int, end: int) -> Iterator[_Entry]:
    while (offset := _skip_zeros(file, offset, end)) < end:
        magic, header, size = _CONTAINER.unpack(_bytes_at(file, offset, _CONTAINER.size, end))
        if magic != MAGIC:
            raise DamagedError(f"there is no fatbin header at offset {offset}")
        container, last = offset, offset + header + size
        if header < _CONTAINER.size or last > end:
            raise DamagedError(f"the fatbin at offset {offset} has an impossible size")
        offset += header
        if offset == last:
            yield _Entry(container, None, 0, offset, 0)  # so that it counts towards the limit
        while offset < last:
            kind, header, size, number, flags = _ENTRY.unpack(
                _bytes_at(file, offset, _ENTRY.size, last)
            )
            if header < _ENTRY.size or offset + header + size > last:
                raise DamagedError(f"the fatbin entry at offset {offset} has an impossible size")
            if kind in _KINDS and not 10 <= number <= 999:
                raise DamagedError(f"the fatbin entry at offset {offset} is for no known GPU")
            suffix = "a" if flags & _EXACT else "f" if flags & _FAMILY else ""
            target = f"{_KINDS[kind]}_{number}{suffix}" if kind in _KINDS else None
            yield _Entry(container, target, flags, offset + header, size)
            offset += header + size


def _skip_zeros(file: IO[bytes], offset: int, end: int) -> int:
    file.seek(offset)
    while block := file.read(min(4096, end - offset)):
        rest = block.lstrip(b"\0")
        offset += len(block) - len(rest)
        if rest:
            break
    return offset


def _bytes_at(file: IO[bytes], offset: int, size: int, end: int) -> bytes:
    file.seek(offset)
    if len(data := file.read(min(size, end - offset))) < size:
        raise DamagedError(f"the fatbin header at offset {offset} is cut short")
    return data


def _payload_start(file: IO[bytes], entry: _Entry, size: int) -> bytes:
    """The first `size` bytes of the entry's payload, decompressed."""
    file.seek(entry.start)
    data = file.read(min(entry.size, 2 * size))
    return lz4_start(data, size) if entry.flags & _LZ4 else data[:size]
