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
    """With no `checkout`, only those that hold for every version."""
    for limit in limits:
        is_in_range = not limit.versions or (
            checkout
            and SpecifierSet(limit.versions).contains(checkout.jaxlib_version, prereleases=True)
        )
        is_about = limit.project in (None, request.project) and limit.gpu in (
            None,
            gpu_kind(request),
        )
        if is_about and is_in_range and fnmatchcase(platform, limit.platform):
            return [Finding("platform-unsupported", limit.severity, limit.evidence, limit.remedy)]
    return []


def check_traits(
    checks: Iterable[TraitCheck],
    traits: Mapping[str, str | bool | None],
    request: Request,
    cuda: Cuda | None,
) -> Iterator[Finding]:
    cudnn = cuda and cuda.cudnn
    for check in checks:
        value = traits.get(check.trait)
        is_about = check.project in (None, request.project) and check.gpu in (
            None,
            gpu_kind(request),
        )
        if check.cudnn and not (cudnn and cudnn in SpecifierSet(check.cudnn)):
            continue
        if is_about and (value if check.if_set else value is False):
            evidence = check.evidence.replace("{}", str(value))
            yield Finding(check.cause, check.severity, evidence, check.remedy)


def check_target(platform: str, request: Request, checkout: Checkout) -> Iterator[Finding]:
    """A build on `platform` for the request's other one."""
    target, problem = request.tools.target, None
    remedy = f"build on {target} itself."
    crosses = checkout.features & {Feature.CROSS_AARCH64, Feature.CROSS_ARM64}
    if checkout.project != "jax" or request.native != "source":
        problem = "Only JAX from source can be built for another platform."
    elif gpu_kind(request):
        problem, remedy = (
            "Upstream cross-compiles the CPU wheels alone.",
            f"pass --cpu, or {remedy}",
        )
    elif (platform, target) == ("linux-x86_64", "linux-aarch64"):
        problem = (
            None if crosses else f"{checkout.title} has no cross-compiling; 0.4.26 brought it."
        )
    elif {platform, target} != {"darwin-arm64", "darwin-x86_64"}:
        problem = f"Upstream cannot cross-compile from {platform} for {target}."
    if problem:
        yield Finding("platform-unsupported", "error", problem, remedy)
    elif target == "linux-aarch64":
        notice = "Upstream's cross toolchain is made for its own CI's container, and its paths."
        advice = "if Bazel misses a compiler or a sysroot, build in that container."
        yield Finding("cross-compile", "note", notice, advice)


def check_rocm(rocm: Rocm, checkout: Checkout) -> Iterator[Finding]:
    if checkout.era and rocm.targets and Feature.AMDGPU_FLAG not in checkout.features:
        notice = f"{checkout.title} has no flag for the AMD targets, and builds for its own list."
        yield Finding("compute-ignored", "warning", notice, "drop --amdgpu-targets.")
