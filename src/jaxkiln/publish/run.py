"""publish: audit and test a wheel set, and then add it to a static package index."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from packaging.utils import canonicalize_name

from jaxkiln.audit.archive import DamagedError
from jaxkiln.audit.contents import metadata_of
from jaxkiln.audit.run import Audit, audit_failure, audit_listed
from jaxkiln.config.formats import MANIFEST, REQUIREMENTS, SBOM, manifest_text, read_manifest
from jaxkiln.config.loading import required_tests
from jaxkiln.config.request import Tests
from jaxkiln.model.manifest import Manifest, for_publishing
from jaxkiln.publish import pages
from jaxkiln.publish.pages import Listed, PublishedSet
from jaxkiln.publish.static_index import StaticIndex
from jaxkiln.smoke.proof import Proof, private_copy, run_all_tests
from jaxkiln.smoke.run import SmokeRequest
from jaxkiln.smoke.venv import check_wheels
from jaxkiln.util.errors import InputError, StepError
from jaxkiln.wheels.sbom import sbom_text

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Publication:
    audit: Audit
    entry: PublishedSet
    requirements: Path


def check_index(index: Path) -> None:
    """Raise if no set could be added to `index`, before hours of work. Writes nothing."""
    StaticIndex(index).check()


def publish(
    request: SmokeRequest,
    manifest: Manifest,
    tests: Tests,
    index: Path,
    *,
    on_audit: Callable[[Audit], None],
    on_proof: Callable[[Proof], None],
) -> Publication:
    check_index(index)
    audit = audit_listed(request.wheels, manifest)
    if error := audit_failure(audit):
        raise error
    on_audit(audit)
    with private_copy(request.wheels, manifest) as copy:
        on_proof(proof := run_all_tests(replace(request, wheels=copy), tests))
        if proof.verdict.error:
            raise proof.verdict.error
        return Publication(audit, *_add(copy, manifest, StaticIndex(index)))


def tests_for(manifest: Manifest, fallback_profile: str | None) -> Tests:
    """The tests to pass before publishing: those the profile requires now, and at build time.

    `fallback_profile` is used only if the set's own profile does not exist here.
    """
    here = _required_here(manifest, fallback_profile)
    if manifest.requires_command and not here.command:
        raise InputError(
            "bad-profile",
            f"When the set was built, its profile {manifest.profile!r} required a `test` command. "
            "The profile here has none.",
            remedy="publish from the folder in which it was built, or build again.",
        )
    upstream = dict.fromkeys((*manifest.required_tests, *here.upstream))
    return replace(here, upstream=tuple(upstream))


def add_to_index(wheels: Path, index: Path, tested: Manifest | None = None) -> Path:
    """Add an already tested set to the index as its newest. Returns its requirements file."""
    return _add(wheels, tested or read_manifest(wheels), StaticIndex(index))[1]


def _required_here(manifest: Manifest, fallback_profile: str | None) -> Tests:
    """The tests that the set's profile requires here, or else those of `fallback_profile`."""
    try:
        return required_tests(manifest.profile)
    except InputError as error:
        if error.cause != "unknown-profile":
            raise
    if fallback_profile:
        return required_tests(fallback_profile)
    raise InputError(
        "unknown-profile",
        f"The set was built with the profile {manifest.profile!r}, which is not in configs/ here, "
        "so the tests that it requires are unknown.",
        remedy="publish from the folder that has that profile, or name another with --profile.",
    )


def _add(folder: Path, manifest: Manifest, index: StaticIndex) -> tuple[PublishedSet, Path]:
    """Add the set to the index. The pages come last, so pip sees nothing of an interrupted run."""
    name = pages.set_id(manifest)
    set_requirements = f"sets/{name}/{REQUIREMENTS}"
    to_write = [set_requirements, *(f"{wheel.name}/{pages.PAGE}" for wheel in manifest.wheels)]
    check_wheels(folder, manifest)
    pythons = [_requires_python(folder / wheel.file, wheel.name) for wheel in manifest.wheels]
    index.check(to_write)
    with index.locked():
        sets = index.sets()
        known = {wheel.file: wheel.sha256 for published in sets for wheel in published.wheels}
        wheels = []
        for wheel, python in zip(manifest.wheels, pythons, strict=True):
            file = index.place(folder / wheel.file, wheel, known)
            if file != wheel.file:
                log.warning("The index keeps its different %s; this one is %s.", wheel.file, file)
            wheels.append(Listed(wheel.name, wheel.version, file, wheel.sha256, python))

        is_newest = bool(sets) and (sets[-1].id, sets[-1].wheels) == (name, tuple(wheels))
        if not is_newest:
            now = datetime.now(UTC).isoformat(timespec="seconds")
            entry = PublishedSet(name, now, manifest.python, manifest.platform, tuple(wheels))
            sets = (*(old for old in sets if (old.id, old.wheels) != (name, entry.wheels)), entry)
        requirements = pages.requirements_text(manifest)
        index.add_once(
            {
                set_requirements: requirements,
                f"sets/{name}/{MANIFEST}": manifest_text(for_publishing(manifest)),
                f"sets/{name}/{SBOM}": sbom_text(manifest),
            }
        )
        index.save(sets)
        index.write({**pages.pages(sets, index.present(sets)), REQUIREMENTS: requirements})
    return sets[-1], index.root / set_requirements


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
