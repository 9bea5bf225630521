"""From the CUDA that was asked for to the one that upstream's build is told."""

from collections.abc import Sequence

from jaxkiln.base.errors import InputError
from jaxkiln.base.knowledge import Nvidia, NvidiaRelease
from jaxkiln.base.model import (
    Checkout,
    Cuda,
    CudaDefaults,
    Era,
    Feature,
    Finding,
    Request,
    ToolkitKind,
)
from jaxkiln.decisions.checkout import has_hermetic_cuda


def find_release(releases: Sequence[NvidiaRelease], version: str) -> NvidiaRelease | None:
    """The release that `version` names. For X.Y, the first that Bazel can download, if any."""
    exact = [r for r in releases if version in (r.version, r.full, r.hermetic)]
    series = [r for r in releases if r.version.startswith(f"{version}.")]
    return next(iter(exact or [r for r in series if r.hermetic] or series), None)


def choose_cuda(
    request: Request, checkout: Checkout, gpus: Sequence[str], nvidia: Nvidia
) -> tuple[Cuda | None, tuple[Finding, ...]]:
    """`gpus` holds the capabilities of this host's GPUs, such as sm_86."""
    if request.cuda is None:
        return None, ()
    if request.native == "prebuilt":
        ignored = "The published wheels come with their own capabilities; `compute` is not used."
        notes = [Finding("compute-ignored", "warning", ignored, "use --native=source.")]
        return Cuda(request.cuda, request.cudnn), tuple(notes if request.compute else ())

    major = Cuda(request.cuda).major
    _check_major(major, checkout)
    toolkit = _toolkit(request, checkout)
    defaults = next((d for d in checkout.defaults if d.major in (major, None)), CudaDefaults())
    version, cudnn = request.cuda, request.cudnn or defaults.cudnn
    findings = []
    if has_hermetic_cuda(checkout.era):
        version = _hermetic_spelling(nvidia.cuda, version)
        cudnn = cudnn and _hermetic_spelling(nvidia.cudnn, cudnn)
    for name, asked, chosen in (("CUDA", request.cuda, version), ("cuDNN", request.cudnn, cudnn)):
        if asked and asked != chosen:
            notice = f"{name} {asked} is taken as {chosen}."
            findings.append(Finding("version-resolved", "note", notice, ""))

    release = find_release(nvidia.cuda, version)
    targets = release.compute if release else ()
    if compute := request.compute or tuple(dict.fromkeys(gpus)):
        _check_targets(compute, targets, version, of_host=not request.compute)
    else:
        compute = _narrowed(defaults.compute, targets)
    is_default = compute == defaults.compute and not (request.compute or gpus)
    return Cuda(version, cudnn, compute, is_default, toolkit), tuple(findings)


def _check_major(major: int, checkout: Checkout) -> None:
    if Feature.CUDA13 in checkout.features:
        fits, majors = major >= 12, "12 or 13"
    elif has_hermetic_cuda(checkout.era):
        fits, majors = major == 12, "12"
    elif checkout.era is Era.PLUGIN_FLAGS:
        fits, majors = major in (11, 12), "11 or 12"
    else:
        fits, majors = major <= 12, "12 or older"
    if not fits:
        raise InputError(
            "hermetic-cuda-version-unsupported",
            f"JAX {checkout.version} builds with CUDA {majors}, not {major}.",
            remedy="choose another --cuda or --ref. CUDA 13 needs JAX 0.7.2 or later.",
        )


def _toolkit(request: Request, checkout: Checkout) -> ToolkitKind:
    possible = has_hermetic_cuda(checkout.era)
    if request.toolkit == "hermetic" and not possible:
        raise InputError(
            "bad-setting",
            f"JAX {checkout.version} is from before hermetic CUDA, which came with 0.4.32.",
            remedy="install the CUDA toolkit and pass --toolkit=local, or choose a newer --ref.",
        )
    installed = request.cuda_path or request.cudnn_path
    return request.toolkit or ("hermetic" if possible and not installed else "local")


def _hermetic_spelling(releases: Sequence[NvidiaRelease], version: str) -> str:
    """Bazel looks versions up as exact strings: 12.6 fails where 12.6.0 works."""
    if release := find_release(releases, version):
        return release.hermetic or release.version
    return f"{version}.0" if version.count(".") == 1 else version


def _number(capability: str) -> int:
    return int("".join(filter(str.isdigit, capability)))


def _check_targets(
    compute: Sequence[str], targets: Sequence[int], version: str, *, of_host: bool
) -> None:
    if targets and (unknown := [c for c in compute if _number(c) not in targets]):
        whose = ", which is this host's GPU" if of_host else ""
        known = ", ".join(f"{target / 10}" for target in targets)
        raise InputError(
            "unsupported-gpu-architecture",
            f"CUDA {version} cannot compile for {unknown[0]}{whose}.",
            remedy=f"choose another --cuda, or a --compute among {known}.",
        )


def _narrowed(upstream: tuple[str, ...], targets: Sequence[int]) -> tuple[str, ...]:
    """Upstream's list, less what this CUDA cannot target. The highest one left carries PTX."""
    kept = [c for c in upstream if not targets or _number(c) in targets]
    if len(kept) == len(upstream) or not kept:
        return upstream
    *rest, highest = sorted(map(_number, kept))
    return (*(f"sm_{number}" for number in rest), f"compute_{highest}")
