"""Adding a tested set to a static index, or uploading it to a server."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from packaging.utils import canonicalize_name

from jaxkiln.audit.archive import DamagedError
from jaxkiln.audit.contents import metadata_of
from jaxkiln.config.formats import MANIFEST, REQUIREMENTS, SBOM, manifest_text, read_manifest
from jaxkiln.model.manifest import Manifest, for_publishing
from jaxkiln.publish import pages, requirement_files
from jaxkiln.publish.pages import Listed, PublicWheel, PublishedSet
from jaxkiln.publish.public_wheels import find_public_wheels
from jaxkiln.publish.server import Server
from jaxkiln.publish.static_index import StaticIndex
from jaxkiln.smoke.venv import check_wheels
from jaxkiln.util.errors import StepError
from jaxkiln.util.files import write_atomically
from jaxkiln.wheels.environment import LOCKS, PYLOCK, Environment, lock_texts
from jaxkiln.wheels.output_folder import written_text
from jaxkiln.wheels.sbom import sbom_text

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Release:
    id: str
    wheels: tuple[Listed, ...]
    folder: Path  # has the set's requirements, constraints and lock
    index_url: str  # for --extra-index-url; it has no credentials


def check_index(index: Path | str) -> None:
    """Raise if no set could be added to that folder or URL, before hours of work."""
    if isinstance(index, Path):
        StaticIndex(index).check()
    else:
        log.debug("The server's index is %s", Server.at(index).index_url)


def release(
    folder: Path,
    manifest: Manifest,
    environment: Environment | None,
    index: Path | str,
    reports: Path,
) -> Release:
    """Publish a tested set. A server takes only wheels, so its other files go into `reports`."""
    public = find_public_wheels(folder, manifest)
    if isinstance(index, Path):
        return add_to_index(folder, index, manifest, environment, public)
    return upload(folder, Server.at(index), manifest, environment, public, reports / "sets")


def add_to_index(
    folder: Path,
    root: Path,
    tested: Manifest | None = None,
    environment: Environment | None = None,
    public: Sequence[PublicWheel] = (),
) -> Release:
    """Add the set as the newest. The pages come last, so pip sees nothing of an interrupted run."""
    manifest, index = tested or read_manifest(folder), StaticIndex(root)
    name, listed = pages.set_id(manifest), _listed(folder, manifest)
    index.check([f"sets/{name}/{REQUIREMENTS}", *(f"{w.name}/{pages.PAGE}" for w in listed)])
    with index.locked():
        catalogue = index.catalogue()
        sets = catalogue.sets
        known = {wheel.file: wheel.sha256 for published in sets for wheel in published.wheels}
        wheels = tuple(
            _stored_as(entry, index.place(folder / wheel.file, wheel, known))
            for wheel, entry in zip(manifest.wheels, listed, strict=True)
        )
        if not sets or (sets[-1].id, sets[-1].wheels) != (name, wheels):
            now = datetime.now(UTC).isoformat(timespec="seconds")
            entry = PublishedSet(name, now, manifest.python, manifest.platform, wheels)
            sets = (*(old for old in sets if (old.id, old.wheels) != (name, wheels)), entry)
        public = tuple({wheel.file: wheel for wheel in (*catalogue.public, *public)}.values())

        index.add_once({f"sets/{name}/{f}": text for f, text in _set_texts(manifest).items()})
        old_lock = written_text(root / "sets" / name / PYLOCK)
        if environment and (old_lock is None or environment.improves_on(old_lock)):
            paths = {wheel.name: f"../../{wheel.name}/{wheel.file}" for wheel in wheels}
            locks = lock_texts(manifest, environment, paths)
            index.write({f"sets/{name}/{file}": text for file, text in locks.items()})
        index.save(sets, public)
        current = pages.current_sets(sets)
        index.write(pages.pages(sets, index.present(sets), public))
        index.write_unless_foreign(
            requirement_files.for_current(current, index.requirements_of(current))
        )
    return Release(name, wheels, root / "sets" / name, root.as_uri())


def upload(
    folder: Path,
    server: Server,
    manifest: Manifest,
    environment: Environment | None,
    public: Sequence[PublicWheel],
    sets_folder: Path,
) -> Release:
    """Upload the wheels, and write the set's other files into a folder below `sets_folder`.

    jax goes last, so nobody installs it before its native wheels are there. A wheel that is in
    `public` is left out: its copy would hide the public wheels for other platforms.
    """
    public_urls = {wheel.sha256: wheel.url for wheel in public}
    listed = {entry.name: entry for entry in _listed(folder, manifest)}
    urls = {}
    for wheel in sorted(manifest.wheels, key=lambda wheel: wheel.name == "jax"):
        if wheel.sha256 in public_urls:
            log.info("%s is a public wheel, and is not uploaded", wheel.file)
            urls[wheel.name] = public_urls[wheel.sha256]
        else:
            file, urls[wheel.name] = server.upload(folder / wheel.file, wheel)
            listed[wheel.name] = _stored_as(listed[wheel.name], file)

    name = pages.set_id(manifest)
    texts = _set_texts(manifest) | (lock_texts(manifest, environment, urls) if environment else {})
    if environment and not all(urls.values()):
        log.warning("No %s is written, since the address of a wheel is not known.", PYLOCK)
        del texts[PYLOCK]
    for file in LOCKS:
        (sets_folder / name / file).unlink(missing_ok=True)
    for file, text in texts.items():
        write_atomically(sets_folder / name / file, text)
    return Release(name, tuple(listed.values()), sets_folder / name, server.index_url)


def _set_texts(manifest: Manifest) -> dict[str, str]:
    return {
        **requirement_files.for_set(manifest),
        MANIFEST: manifest_text(for_publishing(manifest)),
        SBOM: sbom_text(manifest),
    }


def _listed(folder: Path, manifest: Manifest) -> list[Listed]:
    """Check the set's wheels, and describe them as an index does."""
    check_wheels(folder, manifest)
    return [
        Listed(w.name, w.version, w.file, w.sha256, _requires_python(folder / w.file, w.name))
        for w in manifest.wheels
    ]


def _stored_as(wheel: Listed, file: str) -> Listed:
    if file != wheel.file:
        log.warning("The index keeps its different %s; this one is %s.", wheel.file, file)
    return replace(wheel, file=file)


def _requires_python(wheel: Path, name: str) -> str | None:
    """Read the wheel's Requires-Python, and check `name` against the file name.

    The name is checked because it becomes a folder in the index.
    """
    try:
        if canonicalize_name(wheel.name.partition("-")[0]) != name:
            raise DamagedError(f"the manifest calls it {name!r}")
        return metadata_of(wheel).requires_python
    except DamagedError as error:
        raise StepError(
            error.cause, f"{wheel} is refused: {error}.", remedy=error.remedy
        ) from error
