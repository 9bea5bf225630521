"""Putting a finished set into the output folder."""

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from jaxkiln.base import paths
from jaxkiln.base.errors import InputError
from jaxkiln.base.formats import MANIFEST, REQUIREMENTS, SBOM, manifest_text, read_manifest
from jaxkiln.base.manifest import Manifest, Timed
from jaxkiln.decisions import requirements
from jaxkiln.decisions.sbom import sbom_text
from jaxkiln.steps.wheels import publish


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
        guard=paths.home() / "outputs" / hashlib.sha256(bytes(out)).hexdigest()[:16],
    )
