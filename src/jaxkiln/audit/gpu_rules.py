"""Audit rules: which GPUs a set can run on, and which CUDA and cuDNN it was built against."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from jaxkiln.audit.inspection import GpuReport, InspectedWheel, Runs, printable
from jaxkiln.compat.host_rules import cudnn_serves
from jaxkiln.model.findings import Finding
from jaxkiln.model.machine import Cuda
from jaxkiln.model.manifest import Manifest
from jaxkiln.model.versions import (
    capability_number,
    dotted,
    numbers,
    runs_on,
    series_of,
    starts_with,
    target_order,
)


@dataclass(frozen=True)
class VersionEvidence:
    """A CUDA or cuDNN version, and where in the wheel it was found.

    `is_proof` is false for the cubins' compiler, whose release may differ from the headers'.
    """

    version: str
    source: str
    is_proof: bool = True


def judge_gpu(
    gpu: int, wheels: Sequence[InspectedWheel], *, all_read: bool
) -> tuple[GpuReport, list[Finding]]:
    """Report whether a GPU of capability `gpu` can run the wheels, and with which code.

    The driver picks a target in each fatbin separately, so the worst fatbin decides.
    """
    name = dotted(gpu)
    add_capability = f"build from source, with {name} in --compute."
    groups = [(wheel, group) for wheel in wheels for group in wheel.groups]
    chosen = [(wheel, _best_target(group, gpu)) for wheel, group in groups]
    served = {wheel.file for wheel, target in chosen if target}

    def verdict(runs: Runs, *findings: Finding) -> tuple[GpuReport, list[Finding]]:
        used = {target for _, target in chosen if target and runs in ("native", "ptx")}
        return GpuReport(name, runs, tuple(sorted(used, key=target_order))), list(findings)

    if lacking := [wheel for wheel in wheels if wheel.groups and wheel.file not in served]:
        has = "; ".join(f"{wheel.name} has {', '.join(wheel.targets)}" for wheel in lacking)
        notice = f"A GPU of capability {name} cannot run these wheels: {has}."
        return verdict("no", Finding("no-kernel-image", "error", notice, add_capability))
    # Unread macOS binaries do not matter: CUDA left macOS before JAX had macOS wheels.
    unread = (
        b for w in wheels for b in w.inspection.binaries if not b.is_read and b.system != "macos"
    )
    if not all_read or any(binary.system or not groups for binary in unread):
        notice = f"Cannot tell whether a GPU of capability {name} can run these wheels."
        remedy = "test them on that GPU."
        return verdict("unknown", Finding("gpu-code-unknown", "warning", notice, remedy))
    if not groups:
        notice = f"These wheels have no CUDA code, for capability {name} or any other."
        remedy = "add the CUDA plugin and PJRT wheels; `build --cuda` makes them."
        return verdict("no", Finding("cpu-only-install", "error", notice, remedy))

    findings = []
    if partly := sorted({wheel.name for wheel, target in chosen if not target}):
        notice = f"Some kernels of {' and '.join(partly)} have no code for capability {name}."
        findings.append(
            Finding("no-kernel-image", "warning", notice, f"if they are used, {add_capability}")
        )
    if not any(target and target.startswith("compute_") for _, target in chosen):
        return verdict("native", *findings)
    notice = (
        f"For capability {name} the driver must compile PTX at first use. That is slow once, and "
        "needs a driver as new as the wheels' CUDA."
    )
    return verdict(
        "ptx", *findings, Finding("compiled-from-ptx", "warning", notice, add_capability)
    )


def check_requested_targets(cuda: Cuda, wheels: Sequence[InspectedWheel]) -> Iterator[Finding]:
    """Check that wheels built from source have code for every requested capability.

    In upstream's build, compute_N means both sm_N and its PTX.
    """
    remedy = "look for a patch, a .bazelrc or a Bazel option that overrides the CUDA settings."
    if not any(wheel.groups for wheel in wheels):
        # Only a warning: the fatbin layout is undocumented, so we may have missed the code.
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


def cuda_version_of(wheel: InspectedWheel) -> VersionEvidence | None:
    """The wheel's CUDA version, from the best evidence. Weak evidence gives only the major."""
    binaries = wheel.inspection.binaries
    evidence = [
        VersionEvidence(b.cuda, f"cuda_runtime_build_version in {printable(b.path)}")
        for b in binaries
        if b.cuda
    ]
    compilers = {release for binary in binaries for release in binary.device.compilers}
    if len(compilers) == 1:
        evidence.append(
            VersionEvidence(min(compilers), "the compiler named in its cubins", is_proof=False)
        )
    evidence += _linked_versions(wheel, "cudart")
    if match := re.match(r"cuda(\d\d)(\d?)\b", wheel.version.local or ""):
        evidence.append(
            VersionEvidence(".".join(filter(None, match.groups())), "its version's label")
        )
    if match := re.match(r"jax-cuda(\d+)-", wheel.name):
        evidence.append(VersionEvidence(match[1], "its name"))
    return next(iter(evidence), None)


def cudnn_version_of(wheel: InspectedWheel) -> VersionEvidence | None:
    evidence = [
        VersionEvidence(binary.cudnn, f"cudnn_build_version in {printable(binary.path)}")
        for binary in wheel.inspection.binaries
        if binary.cudnn
    ]
    if match := re.search(r"\bcudnn(\d)(\d)", wheel.version.local or ""):
        evidence.append(VersionEvidence(f"{match[1]}.{match[2]}", "its version's label"))
    return next(iter([*evidence, *_linked_versions(wheel, "cudnn")]), None)


def check_compiled_versions(manifest: Manifest, wheel: InspectedWheel) -> Iterator[Finding]:
    """Check that a wheel built from source used the manifest's CUDA and cuDNN versions."""
    asked = manifest.cuda
    for product, wanted, found in (
        ("CUDA", asked and asked.series, cuda_version_of(wheel)),
        ("cuDNN", asked and asked.cudnn, cudnn_version_of(wheel)),
    ):
        if not (wanted and found):
            continue
        if not (starts_with(wanted, found.version) or starts_with(found.version, wanted)):
            yield Finding(
                "built-against-another",
                "error" if found.is_proof else "warning",
                f"The manifest names {product} {wanted}, but {wheel.file} was built with "
                f"{found.version}, according to {found.source}.",
                "look for a patch, a .bazelrc or an installed toolkit that overrides the version.",
            )


def check_runtime_versions(
    manifest: Manifest, wheels: Sequence[InspectedWheel]
) -> Iterator[Finding]:
    """Check published wheels against the CUDA and cuDNN packages that the manifest pins."""
    pins = (re.fullmatch(r"nvidia-cudnn-cu\d+==(\d+\.\d+).*", x) for x in manifest.cuda_runtime)
    cudnn = next((pin[1] for pin in pins if pin), None)
    for wheel in wheels:
        built = cuda_version_of(wheel)
        if manifest.cuda and built and numbers(built.version)[0] != manifest.cuda.major:
            yield Finding(
                "built-against-another",
                "error",
                f"The manifest names CUDA {manifest.cuda.version}, but {wheel.file} was built "
                f"with {built.version}, according to {built.source}.",
                "build the set again with a --cuda of that major version.",
            )
        built = cudnn_version_of(wheel)
        if cudnn and built and not cudnn_serves(series_of(built.version), cudnn):
            yield Finding(
                "cudnn-runtime-mismatch",
                "warning",
                f"{wheel.file} was built against cuDNN {built.version}, and the set's "
                f"requirements pin {cudnn}, which JAX will refuse on a GPU.",
                f"build the set again with --cudnn={built.version}, or a later one of that major.",
            )


def _best_target(group: Sequence[str], gpu: int) -> str | None:
    """The target that the driver would pick: the nearest machine code, or else the nearest PTX."""
    usable = (target for target in group if runs_on(target, gpu))
    return max(usable, key=lambda t: (t.startswith("sm_"), capability_number(t)), default=None)


def _linked_versions(wheel: InspectedWheel, library: str) -> list[VersionEvidence]:
    return [
        VersionEvidence(match[1], f"the link of {printable(binary.path)} to {match[0]}")
        for binary in wheel.inspection.binaries
        for soname in binary.needed
        if (match := re.fullmatch(rf"lib{library}\.so\.(\d{{1,3}})[\d.]*", soname))
    ]
