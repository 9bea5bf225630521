"""versions: the valid combinations for one JAX revision, and their range for every release."""

from dataclasses import dataclass, replace

from jaxkiln.compat.ground import Ground
from jaxkiln.compat.table import Combination, capabilities_of, combinations
from jaxkiln.config import tables
from jaxkiln.model.request import Request
from jaxkiln.source import hermetic, pinning, revision


@dataclass(frozen=True)
class Listing:
    known: revision.Revision
    gpus: tuple[str, ...]
    combinations: list[Combination]
    releases: list[tuple[str, list[Combination]]]


def list_versions(request: Request, gpu: str | None, *, every_release: bool) -> Listing:
    """Only a revision that is neither at hand nor in our tables is fetched."""
    request = replace(request, native="source")
    gpus = capabilities_of(gpu, tables.nvidia()) if gpu else ()
    ground = Ground(tables.nvidia(), tables.support(), gpus=gpus)
    if (known := revision.look_up(request)) is None:
        pinned = pinning.for_this_run(request)
        known = revision.read(request, pinned.git, pinned.base, online=True)

    releases = []
    for release in (
        r for r in tables.releases() if r.tag and every_release and request.project == "jax"
    ):
        lists = hermetic.lists_for(request, release.checkout)
        found = combinations(replace(ground, checkout=release.checkout, lists=lists))
        releases += [(release.checkout.version, found)] if found else []
    own = combinations(replace(ground, checkout=known.checkout, lists=known.lists))
    return Listing(known, gpus, own, releases)
