"""What cannot be built on a platform, and what a host there must have."""

from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase

from packaging.specifiers import SpecifierSet

from jaxkiln.config.request import Request
from jaxkiln.model.checkout import Checkout, Feature
from jaxkiln.model.findings import Finding
from jaxkiln.model.machine import Cuda, Rocm
from jaxkiln.model.table_rows import Limit, TraitCheck


def gpu_kind(request: Request) -> str | None:
    return "cuda" if request.gpu.cuda else "rocm" if request.gpu.rocm else None


def check_limits(
    limits: Iterable[Limit], platform: str, request: Request, checkout: Checkout | None
) -> list[Finding]:
    """Report the first platform limit that applies to the request.

    With no `checkout`, limits for a range of versions are skipped.
    """
    for limit in (limit for limit in limits if fnmatchcase(platform, limit.platform)):
        if limit.project not in (None, request.project) or limit.gpu not in (
            None,
            gpu_kind(request),
        ):
            continue
        if not limit.versions or (
            checkout
            and SpecifierSet(limit.versions).contains(checkout.jaxlib_version, prereleases=True)
        ):
            return [Finding("platform-unsupported", limit.severity, limit.evidence, limit.remedy)]
    return []


def check_traits(
    checks: Iterable[TraitCheck],
    traits: Mapping[str, str | bool | None],
    request: Request,
    cuda: Cuda | None,
) -> Iterator[Finding]:
    """Run the checks from configs/data/platforms.toml against the host's traits."""
    cudnn = cuda and cuda.cudnn
    for check in checks:
        value = traits.get(check.trait)
        applies = check.project in (None, request.project) and check.gpu in (
            None,
            gpu_kind(request),
        )
        if check.cudnn and not (cudnn and cudnn in SpecifierSet(check.cudnn)):
            continue
        if applies and (value if check.if_set else value is False):
            evidence = check.evidence.replace("{}", str(value))
            yield Finding(check.cause, check.severity, evidence, check.remedy)


def check_target(platform: str, request: Request, checkout: Checkout) -> Iterator[Finding]:
    """Check that `platform` can cross-compile for the request's target."""
    target, problem = request.tools.target, None
    remedy = f"build on {target} itself."
    if checkout.project == "jax":
        remedy = f"build on {target} itself, or take its published wheels with --native=prebuilt."
    can_cross_compile = checkout.features & {Feature.CROSS_AARCH64, Feature.CROSS_ARM64}
    if checkout.project != "jax" or request.native != "source":
        problem = "Only a full build of JAX can be compiled for another platform."
    elif gpu_kind(request):
        problem, remedy = (
            "Upstream cross-compiles only the CPU wheels.",
            f"pass --cpu, or {remedy}",
        )
    elif (platform, target) == ("linux-x86_64", "linux-aarch64"):
        problem = (
            None
            if can_cross_compile
            else f"{checkout.title} cannot cross-compile; that was added in 0.4.26."
        )
    elif {platform, target} != {"darwin-arm64", "darwin-x86_64"}:
        problem = f"Upstream cannot cross-compile from {platform} for {target}."
    if problem:
        yield Finding("platform-unsupported", "error", problem, remedy)
    elif target == "linux-aarch64":
        notice = "Upstream's cross toolchain expects the paths of upstream's CI container."
        advice = "if Bazel cannot find a compiler or a sysroot, build in that container."
        yield Finding("cross-compile", "note", notice, advice)


def check_rocm(rocm: Rocm, checkout: Checkout) -> Iterator[Finding]:
    if checkout.era and rocm.targets and Feature.AMDGPU_FLAG not in checkout.features:
        notice = f"{checkout.title} has no flag for the AMD targets, so its default list is used."
        yield Finding("compute-ignored", "warning", notice, "drop --amdgpu-targets.")
