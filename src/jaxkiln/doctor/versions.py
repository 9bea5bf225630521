"""versions: the valid combinations of JAX, CUDA and cuDNN, and the one to use."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date

from jaxkiln.build.remedies import without_conflicts
from jaxkiln.compat import driver_rules
from jaxkiln.compat.choose import choose_python
from jaxkiln.compat.combinations import Combination, capabilities_of, combinations
from jaxkiln.compat.rules import CompatContext
from jaxkiln.config import tables
from jaxkiln.config.request import Request
from jaxkiln.doctor import published_release
from jaxkiln.doctor.recommend import Recommendation, best_pair
from jaxkiln.host import jetson
from jaxkiln.host.probes import Probe, probe_for
from jaxkiln.model.checkout import Checkout, CudaDefaults
from jaxkiln.model.machine import Driver
from jaxkiln.model.table_rows import JetPack
from jaxkiln.model.versions import TEGRA, capability_number, dotted, numbers
from jaxkiln.source import pinning, revision
from jaxkiln.util.errors import InputError


@dataclass(frozen=True)
class Listing:
    known: revision.Revision
    gpus: tuple[str, ...]
    driver: Driver | None  # the host's, if the GPUs are
    combinations: list[Combination]
    releases: list[tuple[Checkout, list[Combination]]]
    is_published: bool  # read from the published wheels
    tables_updated: date
    recommended: Recommendation | None = None

    @property
    def capabilities(self) -> list[int]:
        return sorted(set(map(capability_number, self.gpus)))

    @property
    def is_for_jetson(self) -> bool:
        return not TEGRA.isdisjoint(self.capabilities)


def list_versions(
    request: Request, gpu: str | None, *, of_published: bool, given: Sequence[str] = ()
) -> Listing:
    """List the valid combinations for `gpu`, or else for the host's GPUs.

    The network is used only `of_published`, or for a revision that is neither cached nor in our
    tables. `given` holds the user's flags that the recommended ones must repeat.
    """
    probe = probe_for(request, dry_run=True)
    driver = None if gpu else probe.driver
    gpus = capabilities_of(gpu, tables.nvidia()) if gpu else probe.driver.capabilities
    context = CompatContext(tables.nvidia(), tables.support(), tables.conflicts(), gpus=gpus)
    from_source = replace(request, native="source")
    known = None if of_published else revision.look_up(from_source)

    is_release = pinning.takes_archive(request, pinning.wanted(request))
    is_published = known is None and is_release
    if is_published:
        platform = probe.host.platform if probe.host.os.runtime_packages else "linux-x86_64"
        release = published_release.read_release(request, context, platform)
        known, found = revision.Revision(None, release.checkout, None), release.combinations
    elif of_published:
        problem = "Only a release has published wheels, and this revision is not one."
        raise InputError("not-a-release", problem, remedy="pass --ref=VERSION, or drop --native.")
    else:
        if known is None:
            pinned = pinning.resolve_without_lock(from_source)
            known = revision.read(from_source, pinned.git, pinned.base, online=True)
        found = combinations(replace(context, checkout=known.checkout, lists=known.lists))

    is_open = request.sources.ref is None and request.project == "jax" and not is_published
    listing = Listing(
        known=known,
        gpus=gpus,
        driver=driver,
        combinations=_with_gpu_floor(found, context),
        releases=_releases(from_source, context) if is_open else [],
        is_published=is_published,
        tables_updated=tables.updated(),
    )
    recommended = _recommend(request, listing, probe, given)
    if recommended and driver and not is_published and request.project == "jax":
        recommended = _fitted_to_host(recommended, from_source, listing, probe)
    return replace(listing, recommended=recommended)


def _fitted_to_host(
    recommended: Recommendation, request: Request, listing: Listing, probe: Probe
) -> Recommendation | None:
    """Avoid the conflicts with this host's platform and compiler, which the list leaves out."""
    flags = dict(flag.removeprefix("--").split("=", 1) for flag in recommended.flags)
    if (fitted := without_conflicts(request, flags, probe)) is None:
        return None
    cuda, nvidia = fitted["cuda"], tables.nvidia()
    return Recommendation(
        jax=recommended.jax if fitted.get("ref") == flags.get("ref") else fitted["ref"],
        cuda=cuda,
        cudnn=fitted["cudnn"],
        driver=recommended.driver and driver_rules.least_driver(cuda, listing.capabilities, nvidia),
        flags=tuple(f"--{name}={value}" for name, value in fitted.items()),
    )


def _releases(request: Request, context: CompatContext) -> list[tuple[Checkout, list[Combination]]]:
    releases = []
    for checkout in (release.checkout for release in tables.releases() if release.tag):
        lists = revision.hermetic_lists_for(request, checkout)
        if found := combinations(replace(context, checkout=checkout, lists=lists)):
            releases.append((checkout, _with_gpu_floor(found, context)))
    return releases


def _with_gpu_floor(found: Sequence[Combination], context: CompatContext) -> list[Combination]:
    return [
        replace(c, driver=driver_rules.least_driver(c.cuda, context.capabilities, context.nvidia))
        for c in found
    ]


def _recommend(
    request: Request, listing: Listing, probe: Probe, given: Sequence[str]
) -> Recommendation | None:
    """Keep the revision if it serves the GPU, and else take the newest release that does."""
    checkout, found, ref = listing.known.checkout, listing.combinations, request.sources.ref
    compute = [f"--compute={','.join(map(dotted, listing.capabilities))}"] if listing.gpus else []
    if listing.is_for_jetson:
        jetpack = jetson.jetpack_of(probe.system, tables.jetsons()) if listing.driver else None
        if jetpack is None or listing.is_published:
            return None
        return _for_jetpack(request, listing, jetpack, [*given, *compute])

    preferred = [CudaDefaults(None, request.gpu.cuda, request.gpu.cudnn)] if not ref else []
    if not found and listing.releases:
        (checkout, found), preferred = _best_first(listing.releases)[0], []
        tag = next(r.tag for r in tables.releases() if r.tag and r.checkout == checkout)
        ref = tag.removeprefix("jax-v")
    if not found:
        return None
    preferred += sorted(checkout.defaults, key=lambda d: numbers(d.cuda or ""), reverse=True)
    nvidia = tables.nvidia()
    driver = driver_rules.usable_version(listing.driver, nvidia) if listing.driver else None
    row, cudnn = best_pair(found, preferred, listing.capabilities, driver, nvidia)

    flags = [*given, *([f"--ref={ref}"] if ref else []), f"--cuda={row.cuda}"]
    flags += ["--native=prebuilt"] if listing.is_published else [f"--cudnn={cudnn}", *compute]
    python, is_other = choose_python(None, probe.host.python, checkout)
    if is_other:
        flags.append(f"--python={python.version}")
    return Recommendation(
        checkout.version, row.cuda, None if listing.is_published else cudnn, row.driver, (*flags,)
    )


def _best_first(
    releases: Sequence[tuple[Checkout, list[Combination]]],
) -> list[tuple[Checkout, list[Combination]]]:
    """The newest first, except that a release whose build files are only assumed comes last."""
    return sorted(releases, key=lambda release: release[0].unread is None)[::-1]


def _for_jetpack(
    request: Request, listing: Listing, jetpack: JetPack, flags: Sequence[str]
) -> Recommendation | None:
    """JetPack's own CUDA and cuDNN, with the newest JAX that they serve unless --ref names one."""

    def fits(found: Sequence[Combination]) -> bool:
        return any(numbers(row.cuda)[:2] == numbers(jetpack.cuda) for row in found)

    ref, version = request.sources.ref, listing.known.checkout.version
    if not ref and request.project == "jax":
        fitting = [
            checkout.version for checkout, found in _best_first(listing.releases) if fits(found)
        ]
        ref = jetpack.newest_jax or next(iter(fitting), "")
        version = ref.rpartition("v")[2]
        if not ref:
            return None
    elif not fits(listing.combinations) or numbers(version) > numbers(
        jetpack.newest_jaxlib or version
    ):
        return None
    own = (f"--cuda={jetpack.cuda}", f"--cudnn={jetpack.cudnn}", "--toolkit=local")
    flags = (*([f"--ref={ref}"] if ref else []), *own, *flags)
    return Recommendation(version, jetpack.cuda, jetpack.cudnn, None, flags)
