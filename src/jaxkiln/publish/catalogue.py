"""The record of a static index: which sets it has, the newest last."""

from dataclasses import dataclass

from jaxkiln.model.kinds import FileName, Sha256

CATALOGUE = "jaxkiln-index.json"
CATALOGUE_FORMAT = 1
REQUIREMENTS_MARK = "# Published by jaxkiln."
PAGE_MARK = "<!DOCTYPE html>\n<!-- Published by jaxkiln. -->"


@dataclass(frozen=True)
class Listed:
    """`file` is its name in the index, which may have a build tag that the manifest's has not."""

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
