"""Applying the audit rules to inspected wheels, and showing the result as text."""

from collections.abc import Iterator, Mapping, Sequence

from jaxkiln.audit import gpu_rules, platform_rules, set_rules
from jaxkiln.audit.inspection import Audit, GpuReport, Subject, WheelReport, shown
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
    files: Mapping[str, Subject | Finding],
    manifest: Manifest | None,
    compute: Sequence[str],
    policies: Sequence[Manylinux],
) -> Audit:
    """`files` has, by its name, each wheel or the reason why it could not be read."""
    wheels = [wheel for wheel in files.values() if isinstance(wheel, Subject)]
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
        findings += platform_rules.check_needs(wheel, policies, compiled_by_us=wheel in compiled)
    if manifest:
        findings += _against_manifest(manifest, wheels, compiled)

    reports, ours = [], [wheel for wheel in wheels if wheel.role or wheel.groups]
    for gpu in dict.fromkeys(map(capability_number, compute)):
        report, found = gpu_rules.judge_gpu(gpu, ours, all_read=len(wheels) == len(files))
        reports.append(report)
        findings += found
    return Audit(
        tuple(_report(w) if isinstance(w, Subject) else WheelReport(n) for n, w in files.items()),
        tuple(reports),
        tuple(by_severity(list(dict.fromkeys(findings)))),
    )


def _against_manifest(
    manifest: Manifest, wheels: Sequence[Subject], compiled: Sequence[Subject]
) -> Iterator[Finding]:
    for wheel in compiled:
        yield from gpu_rules.check_compiled(manifest, wheel)
    listed = {wheel.file for wheel in manifest.wheels}
    if manifest.cuda and compiled and listed <= {wheel.file for wheel in wheels}:
        yield from gpu_rules.check_asked(manifest.cuda, compiled)
    published = [wheel for wheel in wheels if wheel.file in listed and wheel not in compiled]
    yield from gpu_rules.check_runtime(manifest, published)


def _report(wheel: Subject) -> WheelReport:
    def numbered(kind: str) -> tuple[int, ...]:
        return tuple(sorted({capability_number(t) for t in wheel.targets if t.startswith(kind)}))

    def need(library: str) -> str | None:
        newest = platform_rules.newest_need(wheel, library)
        return newest[0] if newest else None

    cuda, cudnn = gpu_rules.cuda_of(wheel), gpu_rules.cudnn_of(wheel)
    return WheelReport(
        file=wheel.file,
        sha256=wheel.sha256,
        name=wheel.name,
        version=str(wheel.version),
        sm=numbered("sm_"),
        ptx=numbered("compute_"),
        targets=wheel.targets,
        cuda=cuda.version if cuda else None,
        cuda_from=cuda.how if cuda else None,
        cudnn=cudnn.version if cudnn else None,
        cudnn_from=cudnn.how if cudnn else None,
        machines=tuple(sorted({b.machine for b in wheel.inside.binaries if b.machine})),
        glibc=need("GLIBC"),
        glibcxx=need("GLIBCXX"),
        cxxabi=need("CXXABI"),
    )


def audit_text(result: Audit) -> str:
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
    return "\n  ".join([shown(wheel.file), *labelled_rows(rows).splitlines()])


def _gpu(gpu: GpuReport) -> str:
    used = f" ({', '.join(gpu.targets)})" if gpu.targets else ""
    return f"Capability {gpu.compute}: {_RUNS[gpu.runs]}{used}"
