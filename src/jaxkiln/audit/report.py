"""From the inspections of some wheels to their audit."""

from collections.abc import Iterator, Mapping, Sequence

from jaxkiln.audit import gpu_rules, gpus, integrity, platform_rules, set_rules
from jaxkiln.audit.inspection import Audit, WheelReport
from jaxkiln.audit.subject import Subject
from jaxkiln.model.common import Finding
from jaxkiln.model.findings import by_severity
from jaxkiln.model.knowledge import Manylinux
from jaxkiln.model.manifest import Manifest
from jaxkiln.model.versions import capability_number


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
        findings += integrity.check_listed(manifest, wheels, files.keys())
    findings += set_rules.check_set(wheels)
    for wheel in wheels:
        findings += integrity.check_name(wheel)
        findings += integrity.check_contents(wheel)
        findings += platform_rules.check_machine(wheel)
        findings += platform_rules.check_needs(wheel, policies, compiled_by_us=wheel in compiled)
    if manifest:
        findings += _against_manifest(manifest, wheels, compiled)

    reports, ours = [], [wheel for wheel in wheels if wheel.role or wheel.groups]
    for gpu in dict.fromkeys(map(capability_number, compute)):
        report, found = gpus.judge_gpu(gpu, ours, all_read=len(wheels) == len(files))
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
        yield from gpus.check_asked(manifest.cuda, compiled)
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
