"""Choosing the CUDA, cuDNN and Python of a build from what was asked for."""

from collections.abc import Sequence
from dataclasses import replace

from jaxkiln.compat.rules import CompatContext
from jaxkiln.config.request import Request
from jaxkiln.model.checkout import Checkout, CudaDefaults
from jaxkiln.model.findings import Finding
from jaxkiln.model.kinds import ToolkitKind
from jaxkiln.model.machine import Cuda, InstalledCuda, InstalledCudnn, Python
from jaxkiln.model.table_rows import Nvidia, NvidiaRelease
from jaxkiln.model.versions import (
    bazel_version_string,
    capability_number,
    numbers,
    release_or_same_series,
    resolve,
)
from jaxkiln.upstream.checkout import has_hermetic_cuda


def choose_cuda(request: Request, context: CompatContext) -> tuple[Cuda | None, list[Finding]]:
    """Resolve the request's CUDA settings. `check_cuda` decides whether they can be built."""
    if request.gpu.cuda is None:
        return None, []
    nvidia, checkout, lists = context.nvidia, context.checkout, context.lists
    from_source = request.may_compile
    toolkit = _toolkit(request, context) if from_source else None
    all_defaults = checkout.defaults if checkout and from_source else ()
    major = numbers(request.gpu.cuda)[0]
    defaults = next((d for d in all_defaults if d.major in (major, None)), CudaDefaults())

    def full_version(
        releases: Sequence[NvidiaRelease], typed: str, default: str | None, listed: Sequence[str]
    ) -> str:
        listed = listed if toolkit == "hermetic" else ()
        in_order = listed if "." in typed else listed[::-1]
        version = resolve(releases, typed, [*filter(None, [default]), *in_order])
        return bazel_version_string(releases, version, listed) if toolkit == "hermetic" else version

    version = full_version(
        nvidia.cuda, request.gpu.cuda, defaults.cuda, lists.cuda if lists else ()
    )
    cudnn = request.gpu.cudnn or defaults.cudnn
    cudnn = cudnn and full_version(
        nvidia.cudnn, cudnn, defaults.cudnn, lists.cudnn if lists else ()
    )
    findings = resolved_notes(request.gpu.cuda, version, request.gpu.cudnn, cudnn)
    if not from_source:
        if request.gpu.compute:
            notice = "Published wheels have fixed capabilities, so `compute` is only checked."
            remedy = "pass --native=source to compile for it."
            findings.append(Finding("compute-ignored", "warning", notice, remedy))
        return Cuda(version, cudnn), findings

    release = release_or_same_series(nvidia.cuda, version)
    targets = release.compute if release and "compute" not in release.unread else ()
    compute = context.gpus or _supported_capabilities(defaults.compute, targets)
    is_default = compute == defaults.compute and not context.gpus
    return Cuda(version, cudnn, compute, is_default, toolkit), findings


def resolved_notes(
    typed_cuda: str | None, cuda: str | None, typed_cudnn: str | None, cudnn: str | None
) -> list[Finding]:
    """A note for each typed version that was resolved to a different one, such as 12.4.0."""
    return [
        Finding("version-resolved", "note", f"{name} {typed} is taken as {chosen}.", "")
        for name, typed, chosen in (("CUDA", typed_cuda, cuda), ("cuDNN", typed_cudnn, cudnn))
        if typed and chosen and typed != chosen
    ]


def as_installed(
    cuda: Cuda, toolkit: InstalledCuda, cudnn: InstalledCudnn | None, nvidia: Nvidia
) -> tuple[Cuda, list[Finding]]:
    """Switch to the installed CUDA and cuDNN versions.

    A local build uses the installed headers, so the wheels must require those versions.
    """
    same_nvcc = [r.version for r in nvidia.cuda if r.wheels.get("cuda-nvcc") == toolkit.nvcc]
    version = cuda.version if cuda.version in same_nvcc or not same_nvcc else same_nvcc[0]
    used = replace(cuda, version=version, cudnn=(cudnn and cudnn.version) or cuda.cudnn)
    return used, [
        Finding("version-resolved", "note", f"The build uses the installed {name} {found}.", "")
        for name, asked, found in (
            ("CUDA", cuda.version, version),
            ("cuDNN", cuda.cudnn, used.cudnn),
        )
        if asked != found
    ]


def choose_python(
    asked: Python | None, running: Python, checkout: Checkout
) -> tuple[Python, tuple[Finding, ...]]:
    """The requested Python, else the running one, else the nearest that the checkout supports."""
    wanted = asked or running
    floor = Python(checkout.python_min or "3.0")
    listed = [p for p in map(Python, checkout.pythons) if p.numbers >= floor.numbers]
    if wanted.numbers >= floor.numbers and (not listed or Python(wanted.version) in listed):
        return wanted, ()

    choices = sorted(listed or [floor], key=lambda python: (python.numbers, python.version))
    supported = ", ".join(p.version for p in choices) if listed else f"{floor.version} or newer"
    problem = f"{checkout.title} needs Python {supported}, not {wanted.version}."
    nearest = min(choices, key=lambda python: abs(python.numbers[1] - wanted.numbers[1]))
    if asked:
        return asked, (Finding("python-version-unsupported", "error", problem, ""),)
    notice = f"{problem} The wheels will be for Python {nearest.version}."
    return nearest, (Finding("python-chosen", "warning", notice, "choose with --python."),)


def _toolkit(request: Request, context: CompatContext) -> ToolkitKind:
    possible = context.checkout is None or has_hermetic_cuda(context.checkout.era)
    installed = request.gpu.cuda_path or request.gpu.cudnn_path or context.has_jetpack_toolkit
    return request.gpu.toolkit or ("hermetic" if possible and not installed else "local")


def _supported_capabilities(upstream: tuple[str, ...], targets: Sequence[int]) -> tuple[str, ...]:
    """Drop upstream's capabilities that this CUDA cannot target. The highest left gets PTX."""
    kept = [c for c in upstream if not targets or capability_number(c) in targets]
    if len(kept) == len(upstream) or not kept:
        return upstream
    *rest, highest = sorted(map(capability_number, kept))
    return (*(f"sm_{number}" for number in rest), f"compute_{highest}")
