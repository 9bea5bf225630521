"""Listing the versions that pass the rules, for `versions` and for suggestions in errors."""

from dataclasses import dataclass, replace
from functools import cache

from jaxkiln.compat.rules import NAMES, CompatContext, Objection, Product, objections
from jaxkiln.config.gpu_names import as_capabilities
from jaxkiln.config.values import compute
from jaxkiln.model.findings import Finding
from jaxkiln.model.kinds import ToolkitKind
from jaxkiln.model.machine import Cuda
from jaxkiln.model.table_rows import Nvidia
from jaxkiln.model.versions import nearest, numbers, release_or_same_series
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
    """Check the CUDA and cuDNN versions. Each finding suggests the nearest valid ones."""
    findings = _findings("cuda", cuda, context)
    # If CUDA is wrong, check cuDNN against the suggested CUDA, so that cuDNN is not blamed too.
    if any(finding.severity == "error" for finding in findings):
        cuda = replace(cuda, version=next(iter(_suggested("cuda", cuda, context)), cuda.version))
    return findings + _findings("cudnn", cuda, context) + _note_unchecked_lists(cuda, context)


def valid(
    product: Product, cuda: Cuda, context: CompatContext, *, strictly: bool = False
) -> list[str]:
    """The versions of `product` that cause no error with the other settings in `cuda`.

    With `strictly`, they must cause no warning either.
    """
    releases = getattr(context.nvidia, product)
    if cuda.toolkit == "hermetic":
        listed = context.lists and getattr(context.lists, product)
        candidates = listed or [release.hermetic for release in releases if release.hermetic]
    else:
        candidates = [release.version for release in releases]

    def passes(version: str) -> bool:
        tried = (
            replace(cuda, version=version) if product == "cuda" else replace(cuda, cudnn=version)
        )
        against = (o for o in objections(product, tried, context) if o.change)
        return not any(strictly or objection.severity == "error" for objection in against)

    return sorted(filter(passes, candidates), key=numbers)


def combinations(context: CompatContext) -> list[Combination]:
    """The combinations that cause no warning, with the revision's default kind of toolkit."""
    checkout, found = context.checkout, []
    toolkit: ToolkitKind = "hermetic" if checkout and has_hermetic_cuda(checkout.era) else "local"
    blank = Cuda("0", toolkit=toolkit)
    for_major = cache(
        lambda x: valid("cudnn", replace(blank, version=str(x)), context, strictly=True)
    )
    for version in valid("cuda", blank, context, strictly=True):
        cuda, release = (
            replace(blank, version=version),
            release_or_same_series(context.nvidia.cuda, version),
        )
        if cudnn := for_major(cuda.major):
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


def _findings(product: Product, cuda: Cuda, context: CompatContext) -> list[Finding]:
    found = objections(product, cuda, context)
    is_refused = any(objection.severity == "error" for objection in found)
    return [
        Finding(
            o.cause,
            o.severity,
            o.text + _valid_choices_text(o, cuda, context),
            _remedy(o, cuda, context),
        )
        for o in found
        if not (o.cause == "version-unknown" and is_refused)
    ]


def _suggested(product: Product, cuda: Cuda, context: CompatContext) -> list[str]:
    choices = valid(product, cuda, context, strictly=True) or valid(product, cuda, context)
    return nearest(cuda.version if product == "cuda" else cuda.cudnn or "", choices)


def _valid_choices_text(objection: Objection, cuda: Cuda, context: CompatContext) -> str:
    choices = (
        objection.change and objection.lists_choices and valid(objection.change, cuda, context)
    )
    return f" Valid: {', '.join(choices)}." if choices else ""


def _remedy(objection: Objection, cuda: Cuda, context: CompatContext) -> str:
    if (product := objection.change) is None:
        return f"{objection.advice}."
    if flags := [f"--{product}={choice}" for choice in _suggested(product, cuda, context)]:
        action = f"pass {' or '.join(flags)}"
    else:
        action = (
            f"no {NAMES[product]} is compatible with the other settings, so choose another --ref"
        )
    return f"{action}, {objection.advice}." if objection.advice else f"{action}."


def _note_unchecked_lists(cuda: Cuda, context: CompatContext) -> list[Finding]:
    checkout, lists = context.checkout, context.lists
    if cuda.toolkit != "hermetic" or checkout is None or (lists and lists.exact):
        return []
    if (cuda.version, cuda.cudnn) in [(d.cuda, d.cudnn) for d in checkout.defaults]:
        return []
    notice = "This commit's lists of downloadable CUDA and cuDNN versions are not available."
    remedy = "if Bazel rejects a version, it lists the valid ones."
    return [Finding("hermetic-lists-not-checked", "note", notice, remedy)]
