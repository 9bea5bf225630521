"""Listing the files on the user's package indexes, and downloading them into a cache."""

import gzip
import hashlib
import logging
import zipfile
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from threading import Lock, Thread

import msgspec

from jaxkiln.config import paths
from jaxkiln.index.link import Link
from jaxkiln.index.settings import BEST_MATCH, PYPI, IndexSettings
from jaxkiln.util import http
from jaxkiln.util.download import CHUNK, Expected, download
from jaxkiln.util.errors import HostError
from jaxkiln.util.files import locked, write_atomically
from jaxkiln.util.secrets import without_logins

__all__ = ["Index", "Link"]

log = logging.getLogger(__name__)

_hashing: dict[Path, Lock] = {}


class _FileStatus(msgspec.Struct):
    """Stored next to a download. A download without a status has not been checked yet."""

    checked: bool = False
    yanked: bool = False


@dataclass(frozen=True)
class Index:
    settings: IndexSettings

    def links(self, project: str, *, patient: bool = True, quiet: bool = False) -> list[Link]:
        """List the project's files, those of the preferred index first.

        Find-links may add files of other projects. `patient=False` retries less in an outage.
        With `quiet`, there is no warning for an index that fails while another answers.
        """
        settings, links, failures = self.settings, [], []
        for place in settings.find_links:
            links += self._read(place, patient=patient)
        indexed: list[Link] = []
        for index in dict.fromkeys((*settings.preferred, *settings.indexes)):
            if indexed and settings.strategy != BEST_MATCH:
                break
            address, mark, query = index.partition("?")
            page = f"{address.rstrip('/')}/{project}/{mark}{query}"
            is_optional = index == PYPI and _has_project(project, [*indexed, *links])
            try:
                indexed += self._read(page, patient=patient and not is_optional)
            except HostError as error:
                if not self._may_fail(index, error):
                    raise
                failures.append(error)
        links = [*indexed, *links]
        if failures and not _has_project(project, links):
            raise failures[0]
        for failure in failures:
            level = logging.DEBUG if quiet else logging.WARNING
            log.log(level, "%s Using your other indexes instead.", failure.message)
        self._record_yanked(links)
        return links

    def cached(self) -> list[Link]:
        """List the files that earlier runs downloaded with these settings. Needs no network."""
        files = (record.with_suffix("") for record in sorted(self._folder.glob("*.sha256")))
        return [
            Link(file.name, file.as_uri(), sha256, yanked=_status(file).yanked)
            for file in files
            if (sha256 := _recorded_sha256(file))
        ]

    def fetch(self, link: Link) -> tuple[Path, str]:
        """Return the file and its sha256. Download it unless an intact, matching copy is cached."""
        file = self._folder / link.name
        has_hash = bool(link.sha256 or link.other_hashes)
        fault = partial(_find_damage, name=link.name, thorough=not has_hash)
        expected = Expected(link.sha256, fault=fault, others=link.other_hashes)
        if link.yanked:
            log.warning("%s was yanked: its authors advise against using it.", link.name)
        with locked(file):
            sha256 = expected.hashes.get("sha256") or _recorded_sha256(file)
            if not (sha256 and _is_intact(file, {**expected.hashes, "sha256": sha256})):
                for stale in (_hash_record(file), _status_file(file), file):
                    stale.unlink(missing_ok=True)
                sha256 = download(link.url, file, expected, connection=self._connection(link.url))
                _update_status(file, checked=True)
            if _recorded_sha256(file) != sha256:
                write_atomically(_hash_record(file), sha256)
            _update_status(file, yanked=link.yanked)
        return file, sha256

    def cached_file(self, link: Link | None) -> Path | None:
        """The path of a link from `cached`, or None if the file is damaged."""
        if link and link.sha256:
            file = self._folder / link.name
            return file if _is_intact(file, {"sha256": link.sha256}) else None
        return None

    def hash_ahead(self, *patterns: str) -> None:
        """Start hashing the cached files with such names, which `cached_file` will soon need."""

        def work(file: Path) -> None:
            with suppress(OSError):
                _hash_of(file, "sha256")

        for file in (file for pattern in patterns for file in self._folder.glob(pattern)):
            Thread(target=work, args=[file], daemon=True).start()

    @property
    def _folder(self) -> Path:
        # Two indexes may serve different files under one name.
        places = " ".join(map(without_logins, (*self.settings.indexes, *self.settings.find_links)))
        return paths.home().downloads / hashlib.sha256(places.encode()).hexdigest()[:12]

    def _may_fail(self, index: str, error: HostError) -> bool:
        """True if this failure can be ignored when another index has the project.

        That holds for any failure of PyPI, and for a 403 from an extra index: S3 answers 403 for a
        project that it does not have.
        """
        is_forbidden = isinstance(error, http.RefusedError) and error.status == 403
        return index == PYPI or (is_forbidden and index != self.settings.indexes[0])

    def _record_yanked(self, links: list[Link]) -> None:
        listed, good = {x.name for x in links}, {x.name for x in links if not x.yanked}
        for link in self.cached():
            if link.name in listed:
                _update_status(self._folder / link.name, yanked=link.name not in good)

    def _connection(self, url: str) -> http.Connection:
        if http.local_path(url):
            return http.DEFAULT
        from jaxkiln.index import remote

        return remote.connection(self.settings)

    def _read(self, url: str, *, patient: bool) -> list[Link]:
        if path := http.local_path(url):
            if (path / "index.html").is_file():
                url = (path / "index.html").as_uri()
            elif path.is_dir():
                return [Link(file.name, file.as_uri()) for file in sorted(path.iterdir())]
            elif not path.exists():
                return []
            elif path.name.endswith((".whl", ".tar.gz")):
                return [Link(path.name, url)]
        from jaxkiln.index import remote

        connection = self._connection(url)
        if not patient:
            connection = replace(connection, retries=min(connection.retries, http.DEFAULT.retries))
        return remote.read_links(url, connection)


def _has_project(project: str, links: list[Link]) -> bool:
    return any(link.name.startswith(project.replace("-", "_") + "-") for link in links)


def _is_intact(file: Path, hashes: Mapping[str, str]) -> bool:
    """Check the hashes, and test the archive once: a recorded hash may be of a broken file."""
    if not file.is_file():
        return False
    if any(_hash_of(file, name) != wanted for name, wanted in hashes.items()):
        return False
    if not _status(file).checked:
        if _find_damage(file, name=file.name, thorough=True):
            return False
        _update_status(file, checked=True)
    return True


def _find_damage(file: Path, *, name: str, thorough: bool) -> str | None:
    try:
        if name.endswith(".whl"):
            with zipfile.ZipFile(file) as wheel:
                return "a member is damaged" if thorough and wheel.testzip() else None
        with gzip.open(file) as archive:
            size = sum(map(len, iter(partial(archive.read, CHUNK), b"")))
    except (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError):
        return "it is cut short or damaged"
    return None if size else "it is empty"


def _hash_of(file: Path, algorithm: str) -> str:
    with _hashing.setdefault(file, Lock()):  # wait for `hash_ahead`, and use its result
        stat = file.stat()
        return _cached_hash(file, algorithm, stat.st_ino, stat.st_size, stat.st_ctime_ns)


@cache
def _cached_hash(file: Path, algorithm: str, *state: int) -> str:
    """Hash a file once for each `state`, since a bisection uses the same wheels at every step."""
    with file.open("rb") as content:
        digest = hashlib.new(algorithm, usedforsecurity=False)
        return hashlib.file_digest(content, lambda: digest).hexdigest()


def _status_file(file: Path) -> Path:
    return file.with_name(f".{file.name}.json")


def _status(file: Path) -> _FileStatus:
    try:
        return msgspec.json.decode(_status_file(file).read_bytes(), type=_FileStatus)
    except (OSError, msgspec.DecodeError):
        return _FileStatus()


def _update_status(file: Path, **facts: bool) -> None:
    old = _status(file)
    if (new := msgspec.structs.replace(old, **facts)) != old:
        write_atomically(_status_file(file), msgspec.json.encode(new))


def _hash_record(file: Path) -> Path:
    return file.with_name(f"{file.name}.sha256")


def _recorded_sha256(file: Path) -> str | None:
    record = _hash_record(file)
    return record.read_text("utf-8") if record.is_file() else None
