"""The catalogue and the pages (PEP 503) of a static package index. No I/O."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from html import escape
from itertools import count
from urllib.parse import quote

from jaxkiln.model.kinds import FileName, Sha256
from jaxkiln.model.manifest import Manifest
from jaxkiln.upstream.native import digest
from jaxkiln.wheels.requirements import exact_pin

CATALOGUE = "jaxkiln-index.json"
CATALOGUE_FORMAT = 1
REQUIREMENTS_MARK = "# Published by jaxkiln."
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


def current_files(sets: Sequence[PublishedSet]) -> set[str]:
    """The wheels that are not yanked: for each Python and platform, those of its newest set.

    Only sets with the same jax version as the newest set count. The jax wheel installs everywhere,
    so pip could mix a set with another jax into the newest.
    """

    def jax_of(published: PublishedSet) -> list[str]:
        return [wheel.version for wheel in published.wheels if wheel.name == "jax"]

    alike = {(s.python, s.platform): s for s in sets if jax_of(s) == jax_of(sets[-1])}
    return {wheel.file for published in alike.values() for wheel in published.wheels}


def pages(sets: Sequence[PublishedSet], present: Collection[str]) -> dict[str, str]:
    """The HTML of each page, by path.

    All but the current files are yanked (PEP 592), since version labels do not sort by date.
    """
    current = current_files(sets)
    projects: dict[str, dict[str, Listed]] = {}
    for wheel in (wheel for published in sets for wheel in published.wheels):
        projects.setdefault(wheel.name, {})[wheel.file] = wheel
    texts = {
        f"{name}/{PAGE}": _page(
            f"Links for {name}",
            (_link(w, yanked=w.file not in current) for w in files.values() if w.file in present),
        )
        for name, files in sorted(projects.items())
    }
    links = (f'<a href="{quote(name)}/">{escape(name)}</a>' for name in sorted(projects))
    return {**texts, PAGE: _page("Simple index", links)}


def requirements_text(manifest: Manifest) -> str:
    lines = [
        f"{REQUIREMENTS_MARK} The set {set_id(manifest)}, for Python {manifest.python} on "
        f"{manifest.platform}.",
        "# Install it with: pip install --extra-index-url INDEX -r requirements.txt",
        *(exact_pin(wheel.name, wheel.version) for wheel in manifest.wheels),
    ]
    return "\n".join([*lines, *_other_requirements(manifest), ""])


def _other_requirements(manifest: Manifest) -> list[str]:
    return [*manifest.constraints, *manifest.cuda_runtime]


def _link(wheel: Listed, *, yanked: bool) -> str:
    attributes = {
        "href": f"{quote(wheel.file)}#sha256={wheel.sha256}",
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
