"""Which CUDA release made a cubin."""

import re
from contextlib import suppress

HEADER = 24
NOTE_WITHIN = 1 << 16

# Up to version 7 of NVIDIA's ELF ABI, e_version is the toolkit's release, such as 124.
_OLD_ABI = re.compile(rb"\x7fELF\x02\x01\x01\x33\x07.{11}(.)\0\0\0", re.DOTALL)
_NOTE = re.compile(rb"Cuda compilation tools, release (\d{1,3}\.\d{1,2}),")


def release_in_header(start: bytes) -> str | None:
    match = _OLD_ABI.match(start)
    return "{}.{}".format(*divmod(ord(match[1]), 10)) if match and ord(match[1]) >= 70 else None


def release_in_note(start: bytes) -> str | None:
    match = _NOTE.search(start)
    return match[1].decode() if match else None


def lz4_start(block: bytes, size: int) -> bytes:
    """Up to `size` bytes from the start of an LZ4 block, which libraries unpack only whole."""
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
