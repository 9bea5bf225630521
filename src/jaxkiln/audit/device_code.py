"""The targets in NVIDIA's fatbins. The layout is observed: NVIDIA does not publish it.

Containers lie back to back, perhaps with zeros between them. Each has a header and then entries,
whose own headers are never compressed.
"""

import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import IO

from jaxkiln.audit import cubin
from jaxkiln.audit.inspection import DeviceCode
from jaxkiln.audit.refusal import DamagedError, OversizedError
from jaxkiln.model.versions import target_order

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


def read(file: IO[bytes], spans: Iterable[tuple[int, int]]) -> DeviceCode:
    """`spans` has the offset and the size of each run of containers."""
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
            release = cubin.release_in_header(_payload(file, entry, cubin.HEADER))
            if not (release or compilers) and (tries := tries + 1) <= _NOTES_TO_TRY:
                release = cubin.release_in_note(_payload(file, entry, cubin.NOTE_WITHIN))
            compilers.update(filter(None, [release]))
    distinct = {tuple(sorted(group, key=target_order)) for group in groups.values()}
    return DeviceCode(tuple(sorted(distinct)), tuple(sorted(compilers)))


def _entries(file: IO[bytes], offset: int, end: int) -> Iterator[_Entry]:
    while (offset := _past_zeros(file, offset, end)) < end:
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


def _past_zeros(file: IO[bytes], offset: int, end: int) -> int:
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


def _payload(file: IO[bytes], entry: _Entry, size: int) -> bytes:
    """Its first bytes, unpacked."""
    file.seek(entry.start)
    data = file.read(min(entry.size, 2 * size))
    return cubin.lz4_start(data, size) if entry.flags & _LZ4 else data[:size]
