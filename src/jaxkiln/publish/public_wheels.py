"""Finding the public native wheels that a set's jax accepts, for any platform and Python."""

import logging
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from jaxkiln.audit.contents import metadata_of
from jaxkiln.index.client import Index, Link
from jaxkiln.index.settings import BEST_MATCH, read_settings
from jaxkiln.model.manifest import Manifest, Wheel
from jaxkiln.publish.pages import PublicWheel
from jaxkiln.util.errors import HostError
from jaxkiln.util.secrets import without_logins

log = logging.getLogger(__name__)


def find_public_wheels(folder: Path, manifest: Manifest) -> list[PublicWheel]:
    """Ask the user's package indexes. If they cannot be reached, warn and return none."""
    index = Index(replace(read_settings(), preferred=(), find_links=(), strategy=BEST_MATCH))
    accepted = _accepted_jaxlibs(folder, manifest)
    try:
        found = [
            public
            for wheel in manifest.wheels
            if wheel.name != "jax"
            for link in index.links(wheel.name, patient=False)
            if (public := _stand_in(wheel, link, accepted))
        ]
    except HostError as error:
        log.warning("%s So this index may hide public wheels from uv.", error.message)
        return []
    # The main index comes first. A later one may be the very index that we publish to.
    return sorted({wheel.file: wheel for wheel in reversed(found)}.values(), key=lambda w: w.file)


def _accepted_jaxlibs(folder: Path, manifest: Manifest) -> SpecifierSet | None:
    lines = (
        line
        for wheel in manifest.wheels
        if wheel.name == "jax"
        for line in metadata_of(folder / wheel.file).requires
    )
    needs = (r for r in map(Requirement, lines) if r.name == "jaxlib" and not r.marker)
    return next((requirement.specifier for requirement in needs), None)


def _stand_in(ours: Wheel, link: Link, accepted: SpecifierSet | None) -> PublicWheel | None:
    """The link, if it is a public wheel that could take the place of `ours` elsewhere."""
    if link.yanked or not link.sha256 or urlsplit(link.url).query:  # a query may hold a token
        return None
    with suppress(InvalidWheelFilename):
        name, version, _, _ = parse_wheel_filename(link.name)
        own = Version(Version(ours.version).public)
        is_older = accepted is not None and version < own and version.base_version in accepted
        if name == ours.name and not version.local and (version == own or is_older):
            url = without_logins(link.url)
            return PublicWheel(
                name, str(version), link.name, link.sha256, link.requires_python, url
            )
    return None
