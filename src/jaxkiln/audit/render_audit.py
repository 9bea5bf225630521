"""An audit as text for a person."""

from jaxkiln.audit.inspection import Audit, GpuReport, WheelReport
from jaxkiln.audit.subject import shown
from jaxkiln.cli.render import finding_text, table
from jaxkiln.model.findings import errors

_RUNS = {
    "native": "runs native code",
    "ptx": "runs, compiled from PTX at first use",
    "unknown": "not known",
    "no": "does not run",
}


def audit(result: Audit) -> str:
    count = len(errors(result.findings))
    verdict = f"The audit failed, with {count} error{'s' * (count > 1)}."
    parts = (
        *map(_wheel, result.wheels),
        "\n".join(map(_gpu, result.gpus)),
        "\n".join(map(finding_text, result.findings)),
        verdict if count else "The audit passed. It ran nothing; the task `verify` does.",
    )
    return "\n\n".join(filter(None, parts))


def _wheel(wheel: WheelReport) -> str:
    def targets(kind: str) -> str:
        return " ".join(t.removeprefix(kind) for t in wheel.targets if t.startswith(kind))

    needs = {"glibc ": wheel.glibc, "GLIBCXX_": wheel.glibcxx, "CXXABI_": wheel.cxxabi}
    unknown = "cannot be read from this wheel" if wheel.targets else None
    rows = {
        "machine": " ".join(wheel.machines),
        "needs": ", ".join(name + version for name, version in needs.items() if version),
        "cubins": targets("sm_"),
        "ptx": targets("compute_") or ("none" if wheel.targets else None),
        "cuda": f"{wheel.cuda}, by {wheel.cuda_from}" if wheel.cuda else unknown,
        "cudnn": f"{wheel.cudnn}, by {wheel.cudnn_from}" if wheel.cudnn else unknown,
    }
    return "\n  ".join([shown(wheel.file), *table(rows).splitlines()])


def _gpu(gpu: GpuReport) -> str:
    used = f" ({', '.join(gpu.targets)})" if gpu.targets else ""
    return f"Capability {gpu.compute}: {_RUNS[gpu.runs]}{used}"
