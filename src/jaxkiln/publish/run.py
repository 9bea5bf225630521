"""publish: audit and test a wheel set, and then add it to a package index."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from jaxkiln.audit.run import Audit, audit_failure, audit_listed
from jaxkiln.config.loading import required_tests
from jaxkiln.config.request import Tests
from jaxkiln.model.manifest import Manifest
from jaxkiln.publish.release import Release, check_index, release
from jaxkiln.smoke.proof import Proof, private_copy, run_all_tests
from jaxkiln.smoke.run import SmokeRequest, record_lock
from jaxkiln.util.errors import InputError


@dataclass(frozen=True)
class Publication:
    audit: Audit
    release: Release


def publish(
    request: SmokeRequest,
    manifest: Manifest,
    tests: Tests,
    index: Path | str,
    reports: Path,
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
        record_lock(request.wheels, proof.verdict)
        if proof.verdict.error:
            raise proof.verdict.error
        environment = proof.verdict.environment
        return Publication(audit, release(copy, manifest, environment, index, reports))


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
