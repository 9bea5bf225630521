"""Listing the versions that pass the rules, for `versions` and for suggestions in errors."""

from dataclasses import dataclass, replace
from functools import cache

from jaxkiln.compat.conflicts import Setup, matching
from jaxkiln.compat.remedies import SETTINGS, Changes, Remedies, Verdict, ladders
from jaxkiln.compat.rules import (
    NAMES,
    CompatContext,
    Product,
    check_cuda,
    check_product,
    unsupported_cause,
)
from jaxkiln.config.gpu_names import as_capabilities
from jaxkiln.config.values import compute
from jaxkiln.model.findings import Finding
from jaxkiln.model.kinds import ToolkitKind
from jaxkiln.model.known_conflicts import KnownConflict, KnownConflicts
from jaxkiln.model.machine import Cuda
from jaxkiln.model.table_rows import Nvidia
from jaxkiln.model.versions import numbers, release_or_same_series
from jaxkiln.upstream.checkout import has_hermetic_cuda
from jaxkiln.util.errors import InputError


@dataclass(frozen=True)
class Combination:
    cuda: str
    cudnn: tuple[str, ...]
    toolkit: ToolkitKind
    driver: str | None  # the minimum driver version
    compute: tuple[int, ...]


def check_versions(cuda: Cuda, context: CompatContext) -> list[Finding]:
    """Check CUDA and cuDNN with no host in mind. Each remedy names the nearest that pass."""
    values = {"cuda": cuda.version, "cudnn": cuda.cudnn or ""}

    def judge(changes: Changes) -> Verdict:
        now = {**values, **changes}
        tried = replace(cuda, version=now["cuda"], cudnn=now["cudnn"] or None)
        return Verdict(check_cuda(tried, context), now)

    def candidates(name: str, _: Changes, verdict: Verdict) -> list[list[str]]:
        products = (product for product in NAMES if product == name)
        found = [version for each in products for version in choices(each, cuda.toolkit, context)]
        return ladders(verdict.values.get(name, ""), found)

    remedies = Remedies(judge, candidates, {})
    return [
        with_valid_choices(remedies.completed(finding), cuda, context)
        for finding in check_cuda(cuda, context)
    ]


def with_valid_choices(finding: Finding, cuda: Cuda, context: CompatContext) -> Finding:
    """If the finding says that a version is not available, add those that are."""
    for product in NAMES:
        if finding.cause == unsupported_cause(product) and (found := valid(product, cuda, context)):
            return replace(finding, evidence=f"{finding.evidence} Valid: {', '.join(found)}.")
    return finding


def choices(product: Product, toolkit: ToolkitKind | None, context: CompatContext) -> list[str]:
    """The versions of `product` that can be had with this kind of toolkit."""
    releases = getattr(context.nvidia, product)
    if toolkit != "hermetic":
        return [release.version for release in releases]
    listed = context.lists and getattr(context.lists, product)
    return list(listed or (release.hermetic for release in releases if release.hermetic))


def valid(
    product: Product, cuda: Cuda, context: CompatContext, *, strictly: bool = False
) -> list[str]:
    """The versions of `product` that cause no error with the other settings in `cuda`.

    With `strictly`, they must cause no warning either.
    """
    # A suffix such as the f of sm_100f is no version's fault.
    context = replace(context, gpus=tuple(gpu.rstrip("af") for gpu in context.gpus))
    stopping = ("error", "warning") if strictly else ("error",)

    def passes(version: str) -> bool:
        tried = (
            replace(cuda, version=version) if product == "cuda" else replace(cuda, cudnn=version)
        )
        found = (f for f in check_product(product, tried, context) if f.cause in SETTINGS)
        rows = (r for r in _conflicts(tried, context) if getattr(r, product) is not None)
        return not (
            any(finding.severity in stopping for finding in found)
            or any(strictly or row.refuses for row in rows)
        )

    return sorted(filter(passes, choices(product, cuda.toolkit, context)), key=numbers)


def combinations(context: CompatContext) -> list[Combination]:
    """The combinations that cause no warning, with the revision's default kind of toolkit."""
    checkout, found = context.checkout, []
    toolkit: ToolkitKind = "hermetic" if checkout and has_hermetic_cuda(checkout.era) else "local"
    blank = Cuda("0", toolkit=toolkit)
    for_major = cache(
        lambda x: valid("cudnn", replace(blank, version=str(x)), context, strictly=True)
    )
    rows = tuple(row for row in context.known.conflict if row.cuda and row.cudnn)
    pairs = replace(context, known=KnownConflicts(rows))
    for version in valid("cuda", blank, context, strictly=True):
        cuda, release = (
            replace(blank, version=version),
            release_or_same_series(context.nvidia.cuda, version),
        )
        cudnn = [v for v in for_major(cuda.major) if not _conflicts(replace(cuda, cudnn=v), pairs)]
        if cudnn:
            branch = str(release.branch) if release else None
            driver = context.nvidia.driver_floors.get(cuda.major, branch)
            targets = release.compute if release else ()
            found.append(Combination(version, tuple(cudnn), toolkit, driver, targets))
    return found


def capabilities_of(gpu: str, nvidia: Nvidia) -> tuple[str, ...]:
    """Parse --gpu, which takes the same as --compute."""
    try:
        return as_capabilities(compute(gpu), lambda: nvidia)
    except ValueError as error:
        remedy = "give --gpu a capability such as 8.6, or a name such as H100."
        raise InputError("bad-setting", f"--gpu is {gpu!r}, but {error}.", remedy=remedy) from None


def _conflicts(cuda: Cuda, context: CompatContext) -> list[KnownConflict]:
    """The conflicts that hold on every host, and that no flag cures."""
    if context.checkout is None or context.checkout.project != "jax" or cuda.toolkit is None:
        return []
    setup = Setup(jax=(context.checkout.jaxlib_version,), cuda=replace(cuda, compute=context.gpus))
    return [row for row in matching(context.known.conflict, setup) if not row.flags]
