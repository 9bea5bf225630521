"""The files that the user's indexes offer, and our downloaded copies of them."""

import gzip
import hashlib
import logging
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import msgspec

from jaxkiln.config import paths
from jaxkiln.index.remote import Link
from jaxkiln.index.settings import BEST_MATCH, PYPI, IndexSettings
from jaxkiln.util import http
from jaxkiln.util.download import CHUNK, Expected, download
from jaxkiln.util.errors import HostError
from jaxkiln.util.files import locked, write_atomically
from jaxkiln.util.secrets import without_logins

__all__ = ["Index", "Link"]

log = logging.getLogger(__name__)


class _Notes(msgspec.Struct):
    """What is known of a download. One that has no notes has yet to be checked."""

    checked: bool = False
    yanked: bool = False


@dataclass(frozen=True)
class Index:
    settings: IndexSettings

    def links(self, project: str, *, patient: bool = True) -> list[Link]:
        """The files on offer, the preferred index's first. Find-links may add other projects'.

        Without `patient`, an outage is not waited out.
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
            is_optional = index == PYPI and _offer(project, [*indexed, *links])
            try:
                indexed += self._read(page, patient=patient and not is_optional)
            except HostError as error:
                if not self._may_fail(index, error):
                    raise
                failures.append(error)
        links = [*indexed, *links]
        if failures and not _offer(project, links):
            raise failures[0]
        for failure in failures:
            log.warning("%s Your other indexes are used.", failure.message)
        self._note_yanked(links)
        return links

    def cached(self) -> list[Link]:
        """What earlier runs downloaded with these settings. It takes no network to use them."""
        files = (record.with_suffix("") for record in sorted(self._folder.glob("*.sha256")))
        return [
            Link(file.name, file.as_uri(), sha256, yanked=_notes(file).yanked)
            for file in files
            if (sha256 := _recorded(file))
        ]

    def fetch(self, link: Link) -> tuple[Path, str]:
        """The file and its sha256. A cached copy that is damaged, or has other hashes, goes."""
        file = self._folder / link.name
        is_vouched_for = bool(link.sha256 or link.other_hashes)
        fault = partial(_fault, name=link.name, thorough=not is_vouched_for)
        expected = Expected(link.sha256, fault=fault, others=link.other_hashes)
        if link.yanked:
            log.warning("%s was yanked: its authors advise against using it.", link.name)
        with locked(file):
            sha256 = expected.hashes.get("sha256") or _recorded(file)
            if not (sha256 and _is_sound(file, {**expected.hashes, "sha256": sha256})):
                for stale in (_hash_record(file), _notes_file(file), file):
                    stale.unlink(missing_ok=True)
                sha256 = download(link.url, file, expected, connection=self._connection(link.url))
                _note(file, checked=True)
            if _recorded(file) != sha256:
                write_atomically(_hash_record(file), sha256)
            _note(file, yanked=link.yanked)
        return file, sha256

    def at_hand(self, link: Link | None) -> Path | None:
        """One of the `cached` files, if it is undamaged."""
        if link and link.sha256:
            file = self._folder / link.name
            return file if _is_sound(file, {"sha256": link.sha256}) else None
        return None

    @property
    def _folder(self) -> Path:
        # Two indexes may serve different files under one name.
        places = " ".join(map(without_logins, (*self.settings.indexes, *self.settings.find_links)))
        return paths.home().downloads / hashlib.sha256(places.encode()).hexdigest()[:12]

    def _may_fail(self, index: str, error: HostError) -> bool:
        """PyPI may, and an extra index on S3 answers 403 for a project that it lacks."""
        is_forbidden = isinstance(error, http.RefusedError) and error.status == 403
        return index == PYPI or (is_forbidden and index != self.settings.indexes[0])

    def _note_yanked(self, links: list[Link]) -> None:
        listed, good = {x.name for x in links}, {x.name for x in links if not x.yanked}
        for link in self.cached():
            if link.name in listed:
                _note(self._folder / link.name, yanked=link.name not in good)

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


def _offer(project: str, links: list[Link]) -> bool:
    return any(link.name.startswith(project.replace("-", "_") + "-") for link in links)


def _is_sound(file: Path, hashes: Mapping[str, str]) -> bool:
    """Its recorded hash may be that of a broken download, so a file is also unpacked, once."""
    if not file.is_file():
        return False
    status = file.stat()
    state = (status.st_ino, status.st_size, status.st_ctime_ns)
    if any(_hash_once(file, name, *state) != wanted for name, wanted in hashes.items()):
        return False
    if not _notes(file).checked:
        if _fault(file, name=file.name, thorough=True):
            return False
        _note(file, checked=True)
    return True


def _fault(file: Path, *, name: str, thorough: bool) -> str | None:
    try:
        if name.endswith(".whl"):
            with zipfile.ZipFile(file) as wheel:
                return "a member is damaged" if thorough and wheel.testzip() else None
        with gzip.open(file) as archive:
            size = sum(map(len, iter(partial(archive.read, CHUNK), b"")))
    except (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError):
        return "it is cut short or damaged"
    return None if size else "it is empty"


@cache
def _hash_once(file: Path, algorithm: str, *state: int) -> str:
    """A bisection asks for the same wheels at every step."""
    with file.open("rb") as content:
        digest = hashlib.new(algorithm, usedforsecurity=False)
        return hashlib.file_digest(content, lambda: digest).hexdigest()


def _notes_file(file: Path) -> Path:
    return file.with_name(f".{file.name}.json")


def _notes(file: Path) -> _Notes:
    try:
        return msgspec.json.decode(_notes_file(file).read_bytes(), type=_Notes)
    except (OSError, msgspec.DecodeError):
        return _Notes()


def _note(file: Path, **facts: bool) -> None:
    old = _notes(file)
    if (new := msgspec.structs.replace(old, **facts)) != old:
        write_atomically(_notes_file(file), msgspec.json.encode(new))


def _hash_record(file: Path) -> Path:
    return file.with_name(f"{file.name}.sha256")


def _recorded(file: Path) -> str | None:
    record = _hash_record(file)
    return record.read_text("utf-8") if record.is_file() else None
