"""Whether a file that has no checksum is at least whole, and of its kind."""

import json
import struct
from pathlib import Path
from typing import IO

_AR_HEADER = 60
_RPM_LEAD = 96
_RPM_SIZE_TAGS = {1000: ">I", 270: ">Q"}  # all that follows the signature
_LARGEST_TEXT = 1 << 24


def fault_in(file: Path, name: str) -> str | None:
    """`name` is the one that the file will have."""
    size = file.stat().st_size
    with file.open("rb") as content:
        if name.endswith(".deb"):
            return _deb_fault(content, size)
        if name.endswith(".rpm"):
            return _rpm_fault(content, size)
        text = content.read(_LARGEST_TEXT)
    if name.endswith(".pin"):
        return None if b"Pin-Priority:" in text else "it holds no pin for apt"
    try:
        return None if isinstance(json.loads(text), dict) else "it is no manifest"
    except ValueError:
        return "it is not JSON, or it is cut short"


def _deb_fault(content: IO[bytes], size: int) -> str | None:
    """`dpkg-deb --info` reads only the start, and passes a file that is cut short."""
    if content.read(8) != b"!<arch>\n":
        return "it is not a .deb"
    members, position = set(), 8
    while position < size:
        content.seek(position)
        header = content.read(_AR_HEADER)
        if not header.endswith(b"`\n") or not header[48:58].strip().isdigit():
            return "the .deb is damaged or cut short"
        length = int(header[48:58])
        if position + _AR_HEADER + length > size:
            return "the .deb is cut short"
        members.add(header[:16].rstrip(b" /").partition(b".")[0])
        position += _AR_HEADER + length + length % 2
    return None if {b"debian-binary", b"control", b"data"} <= members else "the .deb is incomplete"


def _rpm_fault(content: IO[bytes], size: int) -> str | None:
    if not content.read(_RPM_LEAD).startswith(b"\xed\xab\xee\xdb"):
        return "it is not an .rpm"
    try:
        count, length = struct.unpack(">8xII", content.read(16))
        if 16 * count + length > min(size, _LARGEST_TEXT):
            return "the .rpm is damaged or cut short"
        index, store = content.read(16 * count), content.read(length)
        start = content.tell() + -length % 8
        for tag, _, offset, _ in struct.iter_unpack(">4I", index):
            if form := _RPM_SIZE_TAGS.get(tag):
                is_whole = start + struct.unpack_from(form, store, offset)[0] == size
                return None if is_whole else "the .rpm is cut short"
    except struct.error:
        return "the .rpm is damaged or cut short"
    return None  # the newest format records no size here; rpm checks its digests on installing
