"""Applying the audit rules to inspected wheels, and showing the result as text."""

from collections.abc import Iterator, Mapping, Sequence

from jaxkiln.audit import gpu_rules, platform_rules, set_rules
from jaxkiln.audit.inspection import Audit, GpuReport, InspectedWheel, WheelReport, printable
from jaxkiln.model.findings import Finding, by_severity, errors, finding_text
from jaxkiln.model.manifest import Manifest
from jaxkiln.model.table_rows import Manylinux
from jaxkiln.model.versions import capability_number
from jaxkiln.util.text import labelled_rows

_RUNS = {
    "native": "runs native code",
    "ptx": "runs, compiled from PTX at first use",
    "unknown": "not known",
    "no": "does not run",
}


def judge(
    files: Mapping[str, InspectedWheel | Finding],
    manifest: Manifest | None,
    compute: Sequence[str],
    policies: Sequence[Manylinux],
) -> Audit:
    """Apply every rule. `files` maps each file name to its wheel, or to why it is unreadable."""
    wheels = [wheel for wheel in files.values() if isinstance(wheel, InspectedWheel)]
    findings = [refusal for refusal in files.values() if isinstance(refusal, Finding)]
    origins = {wheel.file: wheel.origin for wheel in manifest.wheels} if manifest else {}
    compiled = [
        w
        for w in wheels
        if w.role != "jax" and origins.get(w.file) in ("built", "cached", "partial")
    ]
    if manifest:
        findings += set_rules.check_listed(manifest, wheels, files.keys())
    findings += set_rules.check_set(wheels)
    for wheel in wheels:
        findings += set_rules.check_name(wheel)
        findings += set_rules.check_contents(wheel)
        findings += platform_rules.check_machine(wheel)
        findings += platform_rules.check_system_libraries(
            wheel, policies, compiled_by_us=wheel in compiled
        )
    if manifest:
        findings += _check_against_manifest(manifest, wheels, compiled)

    reports, relevant = [], [wheel for wheel in wheels if wheel.role or wheel.groups]
    for gpu in dict.fromkeys(map(capability_number, compute)):
        report, found = gpu_rules.judge_gpu(gpu, relevant, all_read=len(wheels) == len(files))
        reports.append(report)
        findings += found
    return Audit(
        tuple(
            _wheel_report(w) if isinstance(w, InspectedWheel) else WheelReport(n)
            for n, w in files.items()
        ),
        tuple(reports),
        tuple(by_severity(list(dict.fromkeys(findings)))),
    )


def _check_against_manifest(
    manifest: Manifest, wheels: Sequence[InspectedWheel], compiled: Sequence[InspectedWheel]
) -> Iterator[Finding]:
    for wheel in compiled:
        yield from gpu_rules.check_compiled_versions(manifest, wheel)
    listed = {wheel.file for wheel in manifest.wheels}
    if manifest.cuda and compiled and listed <= {wheel.file for wheel in wheels}:
        yield from gpu_rules.check_requested_targets(manifest.cuda, compiled)
    published = [wheel for wheel in wheels if wheel.file in listed and wheel not in compiled]
    yield from gpu_rules.check_runtime_versions(manifest, published)


def _wheel_report(wheel: InspectedWheel) -> WheelReport:
    def numbered(kind: str) -> tuple[int, ...]:
        return tuple(sorted({capability_number(t) for t in wheel.targets if t.startswith(kind)}))

    def need(library: str) -> str | None:
        newest = platform_rules.newest_required(wheel, library)
        return newest[0] if newest else None

    cuda, cudnn = gpu_rules.cuda_version_of(wheel), gpu_rules.cudnn_version_of(wheel)
    return WheelReport(
        file=wheel.file,
        sha256=wheel.sha256,
        name=wheel.name,
        version=str(wheel.version),
        sm=numbered("sm_"),
        ptx=numbered("compute_"),
        targets=wheel.targets,
        cuda=cuda.version if cuda else None,
        cuda_from=cuda.source if cuda else None,
        cudnn=cudnn.version if cudnn else None,
        cudnn_from=cudnn.source if cudnn else None,
        machines=tuple(sorted({b.machine for b in wheel.inspection.binaries if b.machine})),
        glibc=need("GLIBC"),
        glibcxx=need("GLIBCXX"),
        cxxabi=need("CXXABI"),
    )


def audit_text(result: Audit) -> str:
    count = len(errors(result.findings))
    verdict = f"The audit failed, with {count} {'errors' if count > 1 else 'error'}."
    parts = (
        *map(_wheel_text, result.wheels),
        "\n".join(map(_gpu_text, result.gpus)),
        "\n".join(map(finding_text, result.findings)),
        verdict if count else "The audit passed. It does not run the wheels; `verify` does.",
    )
    return "\n\n".join(filter(None, parts))


def _wheel_text(wheel: WheelReport) -> str:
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
    return "\n  ".join([printable(wheel.file), *labelled_rows(rows).splitlines()])


def _gpu_text(gpu: GpuReport) -> str:
    used = f" ({', '.join(gpu.targets)})" if gpu.targets else ""
    return f"Capability {gpu.compute}: {_RUNS[gpu.runs]}{used}"
