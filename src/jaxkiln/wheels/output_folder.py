"""Putting a finished set into the output folder, and knowing whether the last build did."""

import hashlib
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from jaxkiln.config import paths
from jaxkiln.config.formats import MANIFEST, REQUIREMENTS, SBOM, manifest_text, read_manifest
from jaxkiln.model.manifest import Manifest, Timed
from jaxkiln.util.errors import InputError, StepError
from jaxkiln.util.files import sha256_of, write_atomically
from jaxkiln.wheels import publish, requirements
from jaxkiln.wheels.sbom import sbom_text


def with_times(manifest: Manifest, steps: Sequence[Timed], out: Path) -> Manifest:
    """A repeated build that has made nothing leaves the manifest in `out` as it is."""
    with suppress(InputError):
        earlier = read_manifest(out)
        if replace(manifest, created=earlier.created, steps=earlier.steps) == earlier:
            return earlier
    return replace(manifest, steps=tuple(steps))


def publish_set(out: Path, manifest: Manifest, files: Mapping[Path, str]) -> None:
    pins = [(requirements.exact_pin(w.name, w.version), w.file) for w in manifest.wheels]
    others = [*manifest.constraints, *manifest.cuda_runtime]
    publish.publish(
        out,
        files,
        {
            REQUIREMENTS: requirements.requirements_text(pins, others),
            SBOM: sbom_text(manifest),
            MANIFEST: manifest_text(manifest),
        },
    )
    _attempt_file(out).unlink(missing_ok=True)


def note_attempt(out: Path) -> None:
    """Until a build has put its set there, the one in `out` is from before that build."""
    if (out / MANIFEST).is_file():
        write_atomically(_attempt_file(out), sha256_of(out / MANIFEST))


def require_latest(out: Path) -> None:
    """Or a test that follows a failed build would pass on the set of an earlier one."""
    attempt, manifest = _attempt_file(out), out / MANIFEST
    with suppress(OSError):
        if attempt.read_text("ascii", "replace") == sha256_of(manifest):
            raise StepError(
                "stale-set",
                f"The last build into {out} has failed or is still running, so the set there is "
                "an earlier one.",
                remedy=f"build again, or name that set with --wheels={shlex.quote(str(out))}.",
            )


def _attempt_file(out: Path) -> Path:
    name = hashlib.sha256(bytes(out.resolve())).hexdigest()[:16]
    return paths.home() / "outputs" / f"{name}.attempt"
