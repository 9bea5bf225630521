"""Audit rules: which GPUs a set can run on, and which CUDA and cuDNN it was built against."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from jaxkiln.audit.inspection import GpuReport, Runs, Subject, shown
from jaxkiln.compat.host_rules import cudnn_serves
from jaxkiln.model.findings import Finding
from jaxkiln.model.machine import Cuda
from jaxkiln.model.manifest import Manifest
from jaxkiln.model.versions import (
    capability_number,
    dotted,
    numbers,
    series_of,
    serves,
    starts_with,
    target_order,
)


def judge_gpu(
    gpu: int, wheels: Sequence[Subject], *, all_read: bool
) -> tuple[GpuReport, list[Finding]]:
    """The driver chooses in each fatbin on its own, so the worst of them decides."""
    name = dotted(gpu)
    add = f"build with {name} in --compute."
    groups = [(wheel, group) for wheel in wheels for group in wheel.groups]
    chosen = [(wheel, _choice(group, gpu)) for wheel, group in groups]
    served = {wheel.file for wheel, target in chosen if target}

    def verdict(runs: Runs, *findings: Finding) -> tuple[GpuReport, list[Finding]]:
        used = {target for _, target in chosen if target and runs in ("native", "ptx")}
        return GpuReport(name, runs, tuple(sorted(used, key=target_order))), list(findings)

    if lacking := [wheel for wheel in wheels if wheel.groups and wheel.file not in served]:
        has = "; ".join(f"{wheel.name} has {', '.join(wheel.targets)}" for wheel in lacking)
        notice = f"A GPU of capability {name} cannot run these wheels: {has}."
        return verdict("no", Finding("no-kernel-image", "error", notice, add))
    # macOS has had no CUDA since before JAX had wheels for it.
    unread = (b for w in wheels for b in w.inside.binaries if not b.is_read and b.system != "macos")
    if not all_read or any(binary.system or not groups for binary in unread):
        notice = f"Whether a GPU of capability {name} can run these wheels could not be read."
        remedy = "test them on that GPU."
        return verdict("unknown", Finding("gpu-code-unknown", "warning", notice, remedy))
    if not groups:
        notice = f"These wheels have no CUDA code, for capability {name} or any other."
        remedy = "add the CUDA plugin and PJRT wheels; `build --cuda` makes them."
        return verdict("no", Finding("cpu-only-install", "error", notice, remedy))

    findings = []
    if partly := sorted({wheel.name for wheel, target in chosen if not target}):
        notice = f"Some kernels of {' and '.join(partly)} have no code for capability {name}."
        findings.append(Finding("no-kernel-image", "warning", notice, f"if they are used, {add}"))
    if not any(target and target.startswith("compute_") for _, target in chosen):
        return verdict("native", *findings)
    notice = (
        f"For capability {name} the driver must compile PTX at first use. That is slow once, and "
        "takes a driver as new as the wheels' CUDA."
    )
    return verdict("ptx", *findings, Finding("compiled-from-ptx", "warning", notice, add))


def check_asked(cuda: Cuda, wheels: Sequence[Subject]) -> Iterator[Finding]:
    """`wheels` are those of a build from source. Upstream's compute_N means sm_N and its PTX."""
    remedy = "look for a patch, a .bazelrc or a Bazel option that overrides the CUDA settings."
    if not any(wheel.groups for wheel in wheels):
        # The layout of fatbins is not published, so to find none is no proof that there is none.
        notice = f"The build was for CUDA {cuda.version}, but no CUDA code is seen in its wheels."
        yield Finding("gpu-code-unknown", "warning", notice, f"test them on a GPU, and {remedy}")
        return
    named = [t if "_" in t else f"sm_{capability_number(t)}" for t in cuda.compute]
    asked = {*named, *(target.replace("compute_", "sm_") for target in named)}
    for wheel in (w for w in wheels if w.groups or w.role in ("plugin", "pjrt")):
        if missing := sorted(asked - set(wheel.targets), key=target_order):
            notice = (
                f"The build was asked for {', '.join(missing)}, but {wheel.file} has "
                f"{', '.join(wheel.targets) or 'no CUDA code'}."
            )
            yield Finding("capability-missing", "error", notice, remedy)


def _choice(group: Sequence[str], gpu: int) -> str | None:
    """The nearest machine code, or else the nearest PTX."""
    usable = (target for target in group if serves(target, gpu))
    return max(usable, key=lambda t: (t.startswith("sm_"), capability_number(t)), default=None)


@dataclass(frozen=True)
class Reading:
    """`is_proof` is false for the cubins' compiler, which need not be of the headers' release."""

    version: str
    how: str
    is_proof: bool = True


def cuda_of(wheel: Subject) -> Reading | None:
    """By the best evidence that there is; the later kinds give only the major version."""
    binaries = wheel.inside.binaries
    readings = [
        Reading(b.cuda, f"cuda_runtime_build_version in {shown(b.path)}")
        for b in binaries
        if b.cuda
    ]
    compilers = {release for binary in binaries for release in binary.device.compilers}
    if len(compilers) == 1:
        readings.append(Reading(min(compilers), "the compiler named in its cubins", is_proof=False))
    readings += _linked(wheel, "cudart")
    if match := re.match(r"cuda(\d\d)(\d?)\b", wheel.version.local or ""):
        readings.append(Reading(".".join(filter(None, match.groups())), "its version's label"))
    if match := re.match(r"jax-cuda(\d+)-", wheel.name):
        readings.append(Reading(match[1], "its name"))
    return next(iter(readings), None)


def cudnn_of(wheel: Subject) -> Reading | None:
    readings = [
        Reading(binary.cudnn, f"cudnn_build_version in {shown(binary.path)}")
        for binary in wheel.inside.binaries
        if binary.cudnn
    ]
    if match := re.search(r"\bcudnn(\d)(\d)", wheel.version.local or ""):
        readings.append(Reading(f"{match[1]}.{match[2]}", "its version's label"))
    return next(iter([*readings, *_linked(wheel, "cudnn")]), None)


def check_compiled(manifest: Manifest, wheel: Subject) -> Iterator[Finding]:
    """A build from source must have used the versions that it was told."""
    asked = manifest.cuda
    for product, wanted, found in (
        ("CUDA", asked and asked.series, cuda_of(wheel)),
        ("cuDNN", asked and asked.cudnn, cudnn_of(wheel)),
    ):
        if not (wanted and found):
            continue
        if not (starts_with(wanted, found.version) or starts_with(found.version, wanted)):
            yield Finding(
                "built-against-another",
                "error" if found.is_proof else "warning",
                f"The manifest names {product} {wanted}, but {wheel.file} was built with "
                f"{found.version}, by {found.how}.",
                "look for a patch, a .bazelrc or an installed toolkit that overrides the version.",
            )


def check_runtime(manifest: Manifest, wheels: Sequence[Subject]) -> Iterator[Finding]:
    """For published wheels, the manifest names the packages that they will run with."""
    pins = (re.fullmatch(r"nvidia-cudnn-cu\d+==(\d+\.\d+).*", x) for x in manifest.cuda_runtime)
    cudnn = next((pin[1] for pin in pins if pin), None)
    for wheel in wheels:
        built = cuda_of(wheel)
        if manifest.cuda and built and numbers(built.version)[0] != manifest.cuda.major:
            yield Finding(
                "built-against-another",
                "error",
                f"The manifest names CUDA {manifest.cuda.version}, but {wheel.file} was built "
                f"with {built.version}, by {built.how}.",
                "build the set again with a --cuda of that major version.",
            )
        built = cudnn_of(wheel)
        if cudnn and built and not cudnn_serves(series_of(built.version), cudnn):
            yield Finding(
                "cudnn-runtime-mismatch",
                "warning",
                f"{wheel.file} was built against cuDNN {built.version}, and the set's "
                f"requirements pin {cudnn}, which JAX will refuse on a GPU.",
                f"build the set again with --cudnn={built.version}, or a later one of that major.",
            )


def _linked(wheel: Subject, library: str) -> list[Reading]:
    return [
        Reading(match[1], f"the link of {shown(binary.path)} to {match[0]}")
        for binary in wheel.inside.binaries
        for soname in binary.needed
        if (match := re.fullmatch(rf"lib{library}\.so\.(\d{{1,3}})[\d.]*", soname))
    ]
