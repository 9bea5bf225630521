"""Listing and downloading a project's files, by the simple repository API (PEP 503 and 691)."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

from jaxkiln.base import paths
from jaxkiln.base.download import Expected, download
from jaxkiln.base.errors import HostError
from jaxkiln.base.files import locked, sha256_of, write_atomically
from jaxkiln.base.http import Page, local_path, read_page
from jaxkiln.base.urls import with_credentials_of, without_credentials
from jaxkiln.steps.index.settings import IndexSettings

_ACCEPT = "application/vnd.pypi.simple.v1+json, text/html;q=0.5"


@dataclass(frozen=True)
class Link:
    name: str
    url: str
    sha256: str | None = None
    requires_python: str | None = None
    yanked: bool = False


@dataclass(frozen=True)
class Index:
    settings: IndexSettings

    def links(self, project: str) -> list[Link]:
        """The files on offer. A find-links folder may add those of other projects."""
        pages = [f"{index.rstrip('/')}/{project}/" for index in self.settings.indexes]
        links, failures = [], []
        for url in (*pages, *self.settings.find_links):
            try:
                links += self._read(url)
            except HostError as error:
                failures.append(error)
        if failures and not any(link.name.startswith(project.replace("-", "_")) for link in links):
            raise failures[0]
        return links

    def cached(self) -> list[Link]:
        """What earlier runs downloaded with these settings. It takes no network to use them."""
        files = (record.with_suffix("") for record in sorted(self._folder.glob("*.sha256")))
        return [Link(file.name, file.as_uri(), sha) for file in files if (sha := _recorded(file))]

    def fetch(self, link: Link) -> tuple[Path, str]:
        """The file and its sha256. A cached copy is used only if it still has the right hash."""
        file = self._folder / link.name
        with locked(file):
            expected = link.sha256 or _recorded(file)
            if expected and _has_hash(file, expected):
                return file, expected
            sha256 = download(link.url, file, Expected(link.sha256), verify=self._verify(link.url))
            write_atomically(_hash_record(file), sha256)
        return file, sha256

    def at_hand(self, link: Link | None) -> Path | None:
        """One of the `cached` files, if it is undamaged."""
        if link and _has_hash(file := self._folder / link.name, link.sha256):
            return file
        return None

    @property
    def _folder(self) -> Path:
        # Two indexes may serve different files under one name.
        places = without_credentials(" ".join([*self.settings.indexes, *self.settings.find_links]))
        return paths.home() / "downloads" / hashlib.sha256(places.encode()).hexdigest()[:12]

    def _verify(self, url: str) -> str | bool:
        parts = urlsplit(url)
        trusted = {parts.hostname, parts.netloc.rpartition("@")[2]} & {*self.settings.trusted_hosts}
        return False if trusted else self.settings.cert or True

    def _read(self, url: str) -> list[Link]:
        if (folder := local_path(url)) and folder.is_dir():
            if not (folder / "index.html").is_file():
                return [Link(file.name, file.as_uri()) for file in sorted(folder.iterdir())]
            url = (folder / "index.html").as_uri()
        page = read_page(url, accept=_ACCEPT, verify=self._verify(url))
        links = [x for x in (_parse(page) if page else ()) if Path(x.name).name == x.name]
        return [replace(link, url=with_credentials_of(url, link.url)) for link in links]


def _has_hash(file: Path, sha256: str | None) -> bool:
    if not file.is_file():
        return False
    status = file.stat()
    return _hash_once(file, status.st_ino, status.st_size, status.st_ctime_ns) == sha256


@cache
def _hash_once(file: Path, *state: int) -> str:
    """A bisection asks for the same wheels at every step."""
    return sha256_of(file)


def _hash_record(file: Path) -> Path:
    return file.with_name(f"{file.name}.sha256")


def _recorded(file: Path) -> str | None:
    record = _hash_record(file)
    return record.read_text("utf-8") if record.is_file() else None


def _parse(page: Page) -> Iterator[Link]:
    try:
        files = json.loads(page.text)["files"]
    except (ValueError, LookupError, TypeError):
        yield from _Anchors(page).links
        return
    for file in files:
        url, sha256 = urljoin(page.url, file["url"]), file.get("hashes", {}).get("sha256")
        yanked = bool(file.get("yanked"))
        yield Link(file["filename"], url, sha256, file.get("requires-python"), yanked)


class _Anchors(HTMLParser):
    def __init__(self, page: Page) -> None:
        super().__init__()
        self.base = page.url
        self.links: list[Link] = []
        self.feed(page.text)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = dict(attrs)
        if tag == "a" and (href := given.get("href")):
            url, fragment = urldefrag(urljoin(self.base, href))
            name = unquote(urlsplit(url).path.rpartition("/")[2])
            sha256 = fragment.removeprefix("sha256=") if fragment.startswith("sha256=") else None
            python = given.get("data-requires-python")
            self.links.append(Link(name, url, sha256, python, "data-yanked" in given))
