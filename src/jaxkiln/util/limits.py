"""Size limits for input files, as in docs/reference/builds.md, and readers that enforce them."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from jaxkiln.util.files import format_size

if TYPE_CHECKING:
    import tarfile

PROFILE = 10**6  # also for a lock file
PATCH = 32 * 10**6
SERIES = 64 * 10**6
STORED = 400 * 10**6  # a manifest holds the series, at up to six characters for a byte
BUNDLE_INDEX = 128 * 10**6


@dataclass(frozen=True)
class ArchiveLimit:
    unpacked: int
    members: int


SOURCE_ARCHIVE = ArchiveLimit(4 * 10**9, 500_000)
TOOLKIT_ARCHIVE = ArchiveLimit(64 * 10**9, 500_000)
BUNDLE = ArchiveLimit(256 * 10**9, 1_000_000)


class TooLargeError(ValueError):
    """A file is over its limit. The message is written to follow the file's name."""

    def __init__(self, limit: str) -> None:
        super().__init__(f"it is over the limit of {limit}")


def read_limited(path: Path, limit: int) -> bytes:
    """Read a file of at most `limit` bytes. Bytes are counted too, since a pipe has no size."""
    if path.stat().st_size > limit:
        raise TooLargeError(format_size(limit))
    content = bytearray()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            content += chunk
            if len(content) > limit:
                raise TooLargeError(format_size(limit))
    return bytes(content)


def members(archive: "tarfile.TarFile", limit: ArchiveLimit) -> Iterator["tarfile.TarInfo"]:
    """Yield the members, and raise at the header that exceeds the limit, before it is unpacked."""
    size = 0
    for count, member in enumerate(archive, 1):
        size += max(member.size, 0)
        if size > limit.unpacked:
            raise TooLargeError(f"{format_size(limit.unpacked)} unpacked")
        if count > limit.members:
            raise TooLargeError(f"{limit.members:,} members")
        yield member
