"""versions: the valid combinations of JAX, CUDA and cuDNN."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import groupby

from jaxkiln.compat.combinations import Combination, capabilities_of, combinations
from jaxkiln.compat.rules import CompatContext
from jaxkiln.config import tables
from jaxkiln.config.request import Request
from jaxkiln.model.versions import capability_number, dotted, numbers
from jaxkiln.source import pinning, revision


@dataclass(frozen=True)
class Listing:
    known: revision.Revision
    gpus: tuple[str, ...]
    combinations: list[Combination]
    releases: list[tuple[str, list[Combination]]]


def list_versions(request: Request, gpu: str | None, *, every_release: bool) -> Listing:
    """List the valid combinations. The revision is fetched only if not cached or in our tables."""
    request = replace(request, native="source")
    gpus = capabilities_of(gpu, tables.nvidia()) if gpu else ()
    context = CompatContext(tables.nvidia(), tables.support(), gpus=gpus)
    if (known := revision.look_up(request)) is None:
        pinned = pinning.resolve_without_lock(request)
        known = revision.read(request, pinned.git, pinned.base, online=True)

    releases = []
    for release in (
        r for r in tables.releases() if r.tag and every_release and request.project == "jax"
    ):
        lists = revision.hermetic_lists_for(request, release.checkout)
        found = combinations(replace(context, checkout=release.checkout, lists=lists))
        releases += [(release.checkout.version, found)] if found else []
    for_revision = combinations(replace(context, checkout=known.checkout, lists=known.lists))
    return Listing(known, gpus, for_revision, releases)


def data(listing: Listing) -> dict[str, object]:
    """The listing as JSON data."""
    checkout, lists = listing.known.checkout, listing.known.lists
    return {
        "commit": listing.known.commit,
        "version": checkout.version,
        "era": checkout.era,
        "bazel": checkout.bazel,
        "python_min": checkout.python_min,
        "pythons": checkout.pythons,
        "gpu": listing.gpus,
        "exact": bool(lists and lists.exact),
        **ranges(listing.combinations),
        "combinations": [asdict(combination) for combination in listing.combinations],
        "releases": [
            {"version": version, **ranges(combinations)}
            for version, combinations in listing.releases
        ],
    }


def ranges(combinations: Sequence[Combination]) -> dict[str, list[str]]:
    """All CUDA versions and all cuDNN versions that occur in the combinations."""
    cudnn = {version for combination in combinations for version in combination.cudnn}
    return {"cuda": [c.cuda for c in combinations], "cudnn": sorted(cudnn, key=numbers)}


def text(listing: Listing) -> str:
    """The listing as text for the terminal."""
    checkout, lists = listing.known.checkout, listing.known.lists
    pythons = ", ".join(checkout.pythons) or f"{checkout.python_min} or newer"
    gpus = ", ".join(dotted(capability_number(gpu)) for gpu in listing.gpus)
    lines = [
        checkout.title + (f" at {listing.known.commit}" if listing.known.commit else ""),
        f"Python {pythons}; Bazel {checkout.bazel}" + (f"; for capability {gpus}" if gpus else ""),
    ]
    for (cudnn, driver, compute), group in groupby(
        listing.combinations, key=lambda c: (c.cudnn, c.driver, c.compute)
    ):
        rows = list(group)
        lines += ["", f"CUDA     {', '.join(row.cuda for row in rows)} ({rows[0].toolkit})"]
        lines += [f"cuDNN    {', '.join(cudnn)}"]
        lines += [f"driver   {driver} or newer"] if driver else []
        lines += [f"compute  {', '.join(map(dotted, compute))}"] if compute else []
    if not listing.combinations:
        lines += ["", "No CUDA and cuDNN versions work with both this JAX and that GPU."]
    elif listing.combinations[0].toolkit == "hermetic" and not (lists and lists.exact):
        lines += ["", "This is an estimate: a build checks the version lists in the commit itself."]
    if listing.releases:
        lines += ["", "JAX releases (`versions --ref=VERSION` has the details):"]
    spans = ((version, _spans(combinations)) for version, combinations in listing.releases)
    for span, releases in groupby(spans, key=lambda release: release[1]):
        lines.append(f"  {_span([version for version, _ in releases]):<18} {span}")
    return "\n".join(lines)


def _spans(combinations: Sequence[Combination]) -> str:
    found = ranges(combinations)
    return f"CUDA {_span(found['cuda']):<20} cuDNN {_span(found['cudnn'])}"


def _span(versions: Sequence[str]) -> str:
    return versions[0] if len(versions) == 1 else f"{versions[0]} to {versions[-1]}"
