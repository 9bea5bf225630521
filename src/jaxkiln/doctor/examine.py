"""doctor: checking a host against a request. Nothing is written or downloaded."""

from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from jaxkiln.build.facts import Checked
from jaxkiln.build.preflight import check_for_compiling
from jaxkiln.build.published_cuda import with_published_cuda
from jaxkiln.build.remedies import preflight, touched_by
from jaxkiln.compat import driver_rules, host_rules
from jaxkiln.config import tables
from jaxkiln.config.request import Request
from jaxkiln.host import health, jetson
from jaxkiln.host.host_file import HostFile, Software
from jaxkiln.host.probes import Probe, probe_for
from jaxkiln.model.findings import Finding, by_severity, combined_error, errors, finding_text
from jaxkiln.model.machine import Compiler, Gpu
from jaxkiln.model.versions import dotted
from jaxkiln.patches import trees
from jaxkiln.source import revision
from jaxkiln.util.errors import HostError, KilnError
from jaxkiln.util.git import git_problem, installed_version


@dataclass(frozen=True)
class Report:
    known: revision.Revision | None
    build: Checked
    bazel: Path | None
    host: HostFile
    findings: list[Finding]
    error: KilnError | None
    git: str | None  # its version; a host file does not have it


def examine(request: Request) -> Report:
    """Run every host check for the request, and collect the findings."""
    probe = probe_for(request, dry_run=False)
    series = trees.series_of(request)
    known = revision.look_up(request, series)
    request, notes = with_published_cuda(request, known.checkout if known else None, probe)
    touched = touched_by(series, known)
    build = preflight(request, known, probe, touched)
    bazel, compile_problems = check_for_compiling(request, build, probe, offline=True)
    problems = build.problems + compile_problems
    for other in request.for_each_python():
        if other != request:
            problems = (
                problems + preflight(other, known, probe, touched).problems
            ).without_repeats()
    host = HostFile(_software(request, build, bazel, probe), probe.system, probe.resources())
    of_host = [*problems.of_host, *health.check_toolkits(host.software.toolkits)]
    if probe.is_live and (problem := git_problem()):
        of_host.insert(0, Finding.of(problem))
    if host.system.jetson:
        of_host.append(jetson.describe(host.system, build.jetpack))
    if request.gpu.cuda and build.is_for_host:
        of_host += health.check_gpu(host.system, probe.driver)
        of_host += driver_rules.check_gpu_support(probe.driver, tables.nvidia())
    if build.cuda and build.cuda.cudnn and build.is_for_host:
        of_host += host_rules.check_runtime_cudnn(build.cuda.cudnn, host.software.cudnn)
    if request.native == "source":
        of_host += health.check_resources(host.resources, str(probe.home))
        of_host += jetson.check_memory(host.resources, build.checkout) if host.system.jetson else ()
    if known is None:
        notice = "That revision is not fetched, so its compiler, Bazel and Python were not checked."
        of_host.append(Finding("revision-unknown", "note", notice, "run `pin` first."))
    findings = by_severity([*notes, *problems.of_request, *of_host])
    error = combined_error(problems.of_request, of_host)
    git = installed_version() if probe.is_live else None
    return Report(known, build, bazel, host, findings, error, git)


def data(report: Report) -> dict[str, object]:
    """The report as JSON data. It is also a valid host file."""
    return {
        **report.host.as_json(),
        "commit": report.known and report.known.commit,
        "cuda": report.build.cuda and asdict(report.build.cuda),
        "findings": [asdict(finding) for finding in report.findings],
    }


def text(report: Report) -> str:
    """The report as text for the terminal."""
    system, resources, software = report.host.system, report.host.resources, report.host.software
    build, compiler, rocm = report.build, software.compiler, software.rocm
    checkout, cuda, compat = build.checkout, build.cuda, software.forward_compat
    limit = f" (the container's limit is {resources.limit_gib:.1f})" if resources.limit_gib else ""
    asked = [checkout.title if checkout else None, f"Python {build.python.version}"]
    asked += [f"CUDA {cuda.version}", cuda.cudnn and f"cuDNN {cuda.cudnn}"] if cuda else []
    rows: dict[str, list[object]] = {
        "request": [", ".join(filter(None, asked))],
        "system": [f"{system.os_release.get('PRETTY_NAME', system.kernel)}, {build.host.platform}"],
        "GPU": [
            *map(_gpu, software.gpus),
            *(f"{gpu.name}, hidden by CUDA_VISIBLE_DEVICES" for gpu in software.hidden_gpus),
        ],
        "driver": [software.driver, compat and driver_rules.describe_compat(compat)],
        "toolkits": [
            f"{t.nvcc} in {t.path}{', on PATH' if t.on_path else ''}" for t in software.toolkits
        ],
        "cuDNN": [f"{copy.version or 'some version'} in {copy.path}" for copy in software.cudnn],
        "ROCm": [rocm and " ".join([f"{rocm.version} in {rocm.path}", *rocm.gpus])],
        "compiler": [compiler and f"{compiler.family} {compiler.version}, {compiler.path}"],
        "Bazel": [checkout and report.bazel and f"{checkout.bazel}, {report.bazel}"],
        "Python": [f"{build.host.python.version}, {build.host.python.executable}"],
        **({"git": [report.git]} if report.git else {}),
        "memory": [
            f"{resources.available_gib:.1f} of {resources.memory_gib:.1f} GiB available{limit}"
        ],
        "swap": [f"{resources.swap_gib:.1f} GiB free"],
        "cores": [str(resources.cores)],
        "disk": [f"{resources.disk_free_gib:.1f} GiB free"],
        "WSL": [_yes_no(system.wsl)],
        "Secure Boot": [_yes_no(system.secure_boot)],
        "nouveau": ["loaded" if system.nouveau else "not loaded"],
    }
    lines = [
        f"{name:<12} {'; '.join(str(v) for v in row if v) or 'none'}" for name, row in rows.items()
    ]
    count = len(errors(report.findings))
    verdict = f"{count} error{'s' if count > 1 else ''} would stop this." if count else "No errors."
    parts = ("\n".join(lines), "\n".join(map(finding_text, report.findings)), verdict)
    return "\n\n".join(filter(None, parts))


def _software(request: Request, build: Checked, bazel: Path | None, probe: Probe) -> Software:
    """List the host's software, even what this request does not need.

    The host file can then be used to plan other requests.
    """
    host = build.host
    toolkits = tuple(dict.fromkeys([*probe.toolkits(None), *probe.toolkits(request.gpu.cuda_path)]))
    toolkit_folders = [toolkit.path for toolkit in toolkits]
    cudnns = (
        copy
        for named in dict.fromkeys((None, request.gpu.cudnn_path))
        for copy in probe.cudnns(named, toolkit_folders, None)
    )
    user_settings = probe.user_settings(request)
    compilers: list[Compiler] = []
    for family in dict.fromkeys(("clang", host.os.system_compiler)):
        with suppress(HostError):
            compilers.append(probe.compiler(family, None))
    return Software(
        platform=host.platform,
        home=probe.home,
        uv=host.uv,
        search_path=host.search_path,
        tool_folders=host.tool_folders,
        python_folder=host.python_folder,
        fallback_folders=host.fallback_folders,
        library_folders=host.library_folders,
        driver=probe.driver.version,
        forward_compat=probe.driver.forward_compat,
        gpus=probe.driver.gpus,
        hidden_gpus=probe.driver.hidden_gpus,
        visible_devices=probe.driver.visible_devices,
        toolkits=toolkits,
        cudnn=tuple(dict.fromkeys(cudnns)),
        rocm=probe.rocm(request.gpu.rocm, request.gpu.rocm_path),
        compiler=build.compiler if build.has_compiler else None,
        compilers=tuple(compilers),
        compiler_parts={
            found.path.as_posix(): dict(probe.compiler_parts(found))
            for found in dict.fromkeys([*compilers, *filter(None, [build.compiler])])
        },
        bazel=bazel,
        bazel_version=build.checkout.bazel if build.checkout and bazel else None,
        bazelrc=user_settings.shown,
        key_inputs=dict(user_settings.inputs),
        cpu=probe.cpu(),
        python=host.python,
        pythons=(build.python,) if build.python.executable and build.python != host.python else (),
        traits=probe.traits(),
    )


def _gpu(gpu: Gpu) -> str:
    capability = gpu.capability and f"capability {dotted(gpu.capability)}"
    return ", ".join(
        str(p) for p in (gpu.name, capability, gpu.memory_mib and f"{gpu.memory_mib} MiB") if p
    )


def _yes_no(value: bool | None) -> str:
    return {True: "yes", False: "no", None: "unknown"}[value]
