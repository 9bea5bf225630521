"""doctor: a host, held against a request. Nothing is written or downloaded."""

import shutil
from contextlib import suppress
from dataclasses import dataclass

from jaxkiln.build.preflight import Preflight
from jaxkiln.compat import host_rules
from jaxkiln.config import tables
from jaxkiln.host import health, jetson
from jaxkiln.host.host_file import HostFile, Software
from jaxkiln.host.probes import probe_for
from jaxkiln.model.common import Compiler, Finding
from jaxkiln.model.findings import by_severity, refusal
from jaxkiln.model.request import Request
from jaxkiln.patches import trees
from jaxkiln.source import revision
from jaxkiln.util.errors import HostError, KilnError


@dataclass(frozen=True)
class Report:
    known: revision.Revision | None
    build: Preflight
    host: HostFile
    findings: list[Finding]
    error: KilnError | None


def examine(request: Request) -> Report:
    probe = probe_for(request, dry_run=False)
    known = revision.look_up(request, trees.series_of(request))
    build = Preflight(request, known, probe)
    build.check_for_compiling(offline=True)
    host = HostFile(_software(request, build), probe.system, probe.resources())

    of_host = [*build.of_host, *health.check_toolkits(host.software.toolkits)]
    if probe.is_live and not shutil.which("git"):
        of_host.insert(0, Finding("tool-missing", "error", "git is not on PATH.", "install git."))
    if host.system.jetson:
        of_host.append(jetson.describe(host.system, build.jetpack))
    if request.cuda:
        of_host += health.check_gpu(host.system, probe.driver)
        of_host += host_rules.check_gpu_support(probe.driver, tables.nvidia())
    if build.cuda and build.cuda.cudnn:
        of_host += host_rules.check_runtime_cudnn(build.cuda.cudnn, host.software.cudnn)
    if request.native == "source":
        of_host += health.check_resources(host.resources, str(probe.home))
        of_host += jetson.check_room(host.resources, build.checkout) if host.system.jetson else ()
    if known is None:
        notice = "That revision is not at hand, so its compiler, Bazel and Python were not checked."
        of_host.append(Finding("revision-unknown", "note", notice, "run `pin` first."))
    findings = by_severity([*build.of_request, *of_host])
    return Report(known, build, host, findings, refusal(build.of_request, of_host))


def _software(request: Request, build: Preflight) -> Software:
    """More than this request needs, so that the file serves to plan others."""
    probe, host, chosen = build.probe, build.host, build.compiler
    toolkits = tuple(dict.fromkeys([*probe.toolkits(None), *probe.toolkits(request.cuda_path)]))
    beside = [toolkit.path for toolkit in toolkits]
    cudnns = (
        copy
        for named in dict.fromkeys((None, request.cudnn_path))
        for copy in probe.cudnns(named, beside, None)
    )
    own = probe.own_settings(request)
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
        gpus=probe.driver.gpus,
        toolkits=toolkits,
        cudnn=tuple(dict.fromkeys(cudnns)),
        rocm=probe.rocm(request.rocm, request.rocm_path),
        compiler=chosen if chosen and chosen.version != "unknown" else None,
        compilers=tuple(compilers),
        bazel=build.bazel,
        bazel_version=build.checkout.bazel if build.checkout and build.bazel else None,
        bazelrc=own.shown,
        key_inputs=dict(own.inputs),
        cpu=probe.cpu(),
        python=host.python,
        pythons=(build.python,) if build.python.executable and build.python != host.python else (),
        traits=probe.traits(),
    )
