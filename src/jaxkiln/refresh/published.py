"""Listing a project's releases on the package index, and reading small parts of its wheels."""

import io
import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from packaging.metadata import parse_email
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from jaxkiln.index import remote
from jaxkiln.index.client import Index, Link
from jaxkiln.util import http
from jaxkiln.util.errors import StepError

_MAX_TEXT_BYTES = 1 << 22


def releases_of(index: Index, project: str) -> dict[str, list[Link]]:
    """The files of each final release that is not yanked, the oldest release first."""
    found: dict[Version, list[Link]] = defaultdict(list)
    for link in index.links(project):
        parse = parse_wheel_filename if link.name.endswith(".whl") else parse_sdist_filename
        with suppress(ValueError):
            name, version, *_ = parse(link.name)
            if name == project and str(version) == version.base_version and not link.yanked:
                found[version].append(link)
    return {str(version): found[version] for version in sorted(found)}


def linux_wheel(links: Iterable[Link]) -> Link | None:
    """A wheel that installs on Linux x86-64."""
    return next((x for x in links if re.search(r"(linux.*_x86_64|-any)\.whl$", x.name)), None)


def pythons_of(links: Iterable[Link]) -> list[str]:
    """The CPython versions that these wheels are for, less the free-threaded ones."""
    minors = re.findall(r"-cp3(\d+)-cp3\1m?-", " ".join(link.name for link in links))
    return [f"3.{minor}" for minor in sorted(set(map(int, minors)))]


def requirements_of(index: Index, wheel: Link | None) -> list[Requirement]:
    """What the wheel requires, with all of its extras."""
    metadata = read_member(index, wheel, r"[^/]+\.dist-info/METADATA") if wheel else ""
    found = []
    for line in parse_email(metadata)[0].get("requires_dist", ()):
        with suppress(InvalidRequirement):
            found.append(Requirement(line))
    return found


def cuda_floors(requirements: Sequence[Requirement]) -> tuple[str | None, str | None]:
    """The oldest CUDA runtime and cuDNN that the requirements allow, each as X.Y or X.Y.Z."""

    def floor(package: str) -> str | None:
        limits = (
            limit for r in requirements if r.name.startswith(package) for limit in r.specifier
        )
        lowest = (limit.version for limit in limits if limit.operator in (">=", "==", "~="))
        found = re.match(r"\d+\.\d+(\.[1-9]\d*)?", next(lowest, ""))
        return found[0] if found else None

    return floor("nvidia-cuda-runtime"), floor("nvidia-cudnn")


def read_member(index: Index, wheel: Link, pattern: str) -> str:
    """The text of the wheel's member whose name matches, or "" if it has none.

    Only that part is downloaded, if the server sends parts: TensorFlow's wheel has 600 MB.
    """
    file = _RemoteFile.open(wheel, index) or index.fetch(wheel)[0]
    try:
        with zipfile.ZipFile(file) as archive:
            for name in archive.namelist():
                if re.fullmatch(pattern, name):
                    with archive.open(name) as member:
                        return member.read(_MAX_TEXT_BYTES).decode(errors="replace")
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        remedy = "check that the index or mirror serves the real file."
        raise StepError("bad-download", f"{wheel.name}: {error}.", remedy=remedy) from error
    return ""


class _RemoteFile(io.RawIOBase):
    """A file on a server, read with Range requests."""

    def __init__(self, url: str, connection: http.Connection, size: int) -> None:
        self._url, self._connection, self._size, self._position = url, connection, size, 0

    @classmethod
    def open(cls, link: Link, index: Index) -> "io.BufferedReader[Any] | Path | None":
        """None if the server sends only whole files."""
        if path := http.local_path(link.url):
            return path
        connection = remote.connection(index.settings)

        def ask_size() -> str:
            with http.get(link.url, _asking_for(0, 0), connection) as response:
                return response.headers.get("Content-Range", "").rpartition("/")[2]

        size = http.with_retries(link.url, ask_size, connection)
        if not size.isdecimal():
            return None
        return io.BufferedReader(cls(link.url, connection, int(size)), buffer_size=1 << 16)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        last = min(self._position + len(buffer), self._size) - 1
        if last < self._position:
            return 0

        def read() -> bytes:
            with http.get(self._url, _asking_for(self._position, last), self._connection) as part:
                if part.status_code != 206:
                    raise http.TransientError("the server stopped sending parts of the file")
                return part.content[: len(buffer)]

        content = http.with_retries(self._url, read, self._connection)
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)


def _asking_for(first: int, last: int) -> dict[str, str]:
    return {"Range": f"bytes={first}-{last}", "Accept-Encoding": "identity"}
