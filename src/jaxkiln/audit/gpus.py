"""Which GPUs can run a set's precompiled kernels, and whether a build made those it was asked."""

from collections.abc import Iterator, Sequence

from jaxkiln.audit.inspection import GpuReport, Runs
from jaxkiln.audit.subject import Subject
from jaxkiln.model.common import Cuda, Finding
from jaxkiln.model.versions import capability_number, dotted, serves, target_order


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
