"""The catalogue and the pages (PEP 503) of a static package index. No I/O."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from html import escape
from itertools import count
from urllib.parse import quote

from packaging.version import Version

from jaxkiln.model.kinds import FileName, Sha256
from jaxkiln.model.manifest import Manifest
from jaxkiln.upstream.native import digest

CATALOGUE = "jaxkiln-index.json"
CATALOGUE_FORMAT = 1
PAGE_MARK = "<!DOCTYPE html>\n<!-- Published by jaxkiln. -->"
PAGE = "index.html"


@dataclass(frozen=True)
class Listed:
    """A wheel in the index. Unlike the manifest's file name, `file` may have a build tag."""

    name: FileName
    version: str
    file: FileName
    sha256: Sha256
    requires_python: str | None = None


@dataclass(frozen=True)
class PublicWheel:
    """A wheel on another index, to which a page links."""

    name: FileName
    version: str
    file: FileName
    sha256: Sha256
    requires_python: str | None
    url: str


@dataclass(frozen=True)
class PublishedSet:
    id: FileName
    published: str
    python: str
    platform: str
    wheels: tuple[Listed, ...]


@dataclass(frozen=True, kw_only=True)
class Catalogue:
    format: int
    sets: tuple[PublishedSet, ...]
    public: tuple[PublicWheel, ...] = ()


def set_id(manifest: Manifest) -> str:
    """The set's name in the index: its version, and a hash of its wheels and requirements."""
    wheels = sorted((wheel.file, wheel.sha256) for wheel in manifest.wheels)
    return f"{manifest.version}-{digest([wheels, _other_requirements(manifest)])[:12]}"


def names_for(file: str) -> Iterator[str]:
    """The wheel's own name, and then that name with ever higher build tags (PEP 427)."""
    yield file
    name, version, *rest = file.split("-")
    for number in count(1):
        yield "-".join([name, version, str(number), *rest[-3:]])


def current_sets(sets: Sequence[PublishedSet]) -> list[PublishedSet]:
    """For each Python and platform, its newest set. The newest of all comes last.

    Only sets with the same jax version as the newest set count. The jax wheel installs everywhere,
    so pip could mix a set with another jax into the newest.
    """

    def jax_of(published: PublishedSet) -> list[str]:
        return [wheel.version for wheel in published.wheels if wheel.name == "jax"]

    alike = {(s.python, s.platform): s for s in sets if jax_of(s) == jax_of(sets[-1])}
    return [published for published in sets if published in alike.values()]


def pages(
    sets: Sequence[PublishedSet], present: Collection[str], public: Sequence[PublicWheel]
) -> dict[str, str]:
    """The HTML of each page, by path."""
    current = [wheel for published in current_sets(sets) for wheel in published.wheels]
    projects: dict[str, dict[str, Listed]] = {}
    for wheel in (wheel for published in sets for wheel in published.wheels):
        projects.setdefault(wheel.name, {})[wheel.file] = wheel
    texts = {
        f"{name}/{PAGE}": _page(
            f"Links for {name}",
            _links(
                [wheel for wheel in files.values() if wheel.file in present],
                [wheel for wheel in current if wheel.name == name],
                [wheel for wheel in public if wheel.name == name],
            ),
        )
        for name, files in sorted(projects.items())
    }
    links = (f'<a href="{quote(name)}/">{escape(name)}</a>' for name in sorted(projects))
    return {**texts, PAGE: _page("Simple index", links)}


def _links(
    ours: Sequence[Listed], current: Sequence[Listed], public: Sequence[PublicWheel]
) -> Iterator[str]:
    """The links of one project: to our files, and then to the public ones.

    uv takes a project from the first index that has it, so without the second kind our page would
    hide them. Our files outside the current sets are yanked (PEP 592), since labels do not sort by
    date. So is a public wheel that an installer would prefer to a current one.
    """
    limit = min((Version(wheel.version) for wheel in current), default=None)
    live = {wheel.sha256 for wheel in public if limit is None or Version(wheel.version) <= limit}
    current_files, our_files = {w.file for w in current}, {w.file for w in ours}
    for own in ours:
        is_live = own.file in current_files or own.sha256 in live
        yield _link(own, quote(own.file), yanked=not is_live)
    for other in (wheel for wheel in public if wheel.file not in our_files):
        yield _link(other, other.url, yanked=other.sha256 not in live)


def _other_requirements(manifest: Manifest) -> list[str]:
    return [*manifest.constraints, *manifest.cuda_runtime]


def _link(wheel: Listed | PublicWheel, url: str, *, yanked: bool) -> str:
    attributes = {
        "href": f"{url}#sha256={wheel.sha256}",
        "data-requires-python": wheel.requires_python,
        "data-yanked": "a newer set has been published" if yanked else None,
    }
    text = " ".join(f'{name}="{escape(value)}"' for name, value in attributes.items() if value)
    return f"<a {text}>{escape(wheel.file)}</a>"


def _page(title: str, links: Iterable[str]) -> str:
    head = '<meta charset="utf-8"><meta name="pypi:repository-version" content="1.0">'
    body = "".join(f"{link}<br>\n" for link in links)
    return (
        f"{PAGE_MARK}\n<html>\n<head>{head}<title>{escape(title)}</title></head>\n"
        f"<body>\n{body}</body>\n</html>\n"
    )
