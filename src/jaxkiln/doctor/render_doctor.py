"""doctor's report as JSON and as text."""

from dataclasses import asdict

from jaxkiln.cli.render import finding_text
from jaxkiln.doctor.examine import Report
from jaxkiln.model.findings import errors
from jaxkiln.model.machine import Gpu
from jaxkiln.model.versions import dotted


def data(report: Report) -> dict[str, object]:
    return {
        **report.host.as_json(),
        "commit": report.known and report.known.commit,
        "cuda": report.build.cuda and asdict(report.build.cuda),
        "findings": [asdict(finding) for finding in report.findings],
    }


def text(report: Report) -> str:
    system, has, software = report.host.system, report.host.resources, report.host.software
    build, compiler, rocm = report.build, software.compiler, software.rocm
    checkout, cuda = build.checkout, build.cuda
    limit = f" (the container's limit is {has.limit_gib:.1f})" if has.limit_gib else ""
    asked = [checkout.title if checkout else None, f"Python {build.python.version}"]
    asked += [f"CUDA {cuda.version}", cuda.cudnn and f"cuDNN {cuda.cudnn}"] if cuda else []
    rows: dict[str, list[object]] = {
        "request": [", ".join(filter(None, asked))],
        "system": [f"{system.os_release.get('PRETTY_NAME', system.kernel)}, {build.host.platform}"],
        "GPU": [_gpu(gpu) for gpu in software.gpus],
        "driver": [software.driver],
        "toolkits": [f"{t.nvcc} in {t.path}{', on PATH' * t.on_path}" for t in software.toolkits],
        "cuDNN": [f"{copy.version or 'some version'} in {copy.path}" for copy in software.cudnn],
        "ROCm": [rocm and " ".join([f"{rocm.version} in {rocm.path}", *rocm.gpus])],
        "compiler": [compiler and f"{compiler.family} {compiler.version}, {compiler.path}"],
        "Bazel": [checkout and build.bazel and f"{checkout.bazel}, {build.bazel}"],
        "Python": [f"{build.host.python.version}, {build.host.python.executable}"],
        "memory": [f"{has.available_gib:.1f} of {has.memory_gib:.1f} GiB available{limit}"],
        "swap": [f"{has.swap_gib:.1f} GiB free"],
        "cores": [str(has.cores)],
        "disk": [f"{has.disk_free_gib:.1f} GiB free"],
        "WSL": [_answer(system.wsl)],
        "Secure Boot": [_answer(system.secure_boot)],
        "nouveau": ["loaded" if system.nouveau else "not loaded"],
    }
    lines = [
        f"{name:<12} {'; '.join(str(v) for v in row if v) or 'none'}" for name, row in rows.items()
    ]
    count = len(errors(report.findings))
    verdict = f"{count} error{'s' * (count > 1)} would stop this." if count else "No errors."
    parts = ("\n".join(lines), "\n".join(map(finding_text, report.findings)), verdict)
    return "\n\n".join(filter(None, parts))


def _gpu(gpu: Gpu) -> str:
    capability = gpu.capability and f"capability {dotted(gpu.capability)}"
    return ", ".join(
        str(p) for p in (gpu.name, capability, gpu.memory_mib and f"{gpu.memory_mib} MiB") if p
    )


def _answer(value: bool | None) -> str:
    return {True: "yes", False: "no", None: "unknown"}[value]
