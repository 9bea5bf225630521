"""Providing the tools of a build: Bazel, a job count, and the remote servers.

Between preflight and compiling, only this stage downloads anything or opens a socket.
"""

from collections.abc import Iterator

from jaxkiln.bazel import binary
from jaxkiln.bazel.watch import why_unreachable
from jaxkiln.build.facts import Facts
from jaxkiln.build.preflight import check_for_compiling
from jaxkiln.host import jetson, jobs
from jaxkiln.host.health import check_disk
from jaxkiln.host.probes import Probe
from jaxkiln.model.findings import Finding, Problems, errors
from jaxkiln.model.machine import Resources
from jaxkiln.model.plan import Toolchain
from jaxkiln.store.clean import mark_as_downloaded
from jaxkiln.util.errors import HostError
from jaxkiln.util.secrets import without_credentials


def provide_tools(
    facts: Facts, probe: Probe, *, compiles: bool, dry_run: bool
) -> tuple[Toolchain | None, tuple[Finding, ...]]:
    """Find or download Bazel, choose the job count, and check the remote servers.

    A missing tool raises in a real run, and is a finding in a dry run. If `compiles` is false, the
    tools are only named, for the manifest.
    """
    request, checked, version = facts.request, facts.checked, facts.sources.checkout.bazel
    if not request.may_compile:
        return None, ()
    bazel, problems, resources = None, Problems(), probe.resources()
    if compiles or errors(checked.problems.all):
        bazel, problems = check_for_compiling(request, checked, probe, offline=dry_run)
        (checked.problems + problems).raise_errors(of_host=not dry_run)
    findings = [*problems.all, *(_check_space(facts, probe, resources) if compiles else ())]

    remote_cache, executor = request.caches.remote_cache, request.caches.remote_executor
    if compiles and not dry_run:
        _require_executor(executor)
        bazel = bazel or mark_as_downloaded(binary.download_bazel(version))
        if warning := _check_remote_cache(remote_cache):
            remote_cache = None
            findings.append(warning)
    bazel = bazel or binary.download_place(version, probe.home, probe.host.os)

    learnt = jobs.load_tuning(resources) if probe.is_live else jobs.Tuning()
    has_own_heap = any("-Xmx" in option for option in request.tools.bazel_startup_options)
    toolchain = Toolchain(
        bazel=bazel,
        jobs=jobs.choose_jobs(
            request.tools.jobs, resources, learnt, remote=bool(executor), jetson=probe.system.jetson
        ),
        compiler=checked.compiler,
        toolkit=checked.toolkit,
        heap_mib=None if has_own_heap else learnt.heap_mib,
        remote_cache=remote_cache,
        sets_output_user_root=probe.is_live and binary.sets_output_user_root(bazel),
    )
    return toolchain, tuple(findings)


def _check_space(facts: Facts, probe: Probe, resources: Resources) -> Iterator[Finding]:
    if not (probe.is_live and facts.work.output_base.exists()):  # a first build needs the most
        yield from check_disk(resources, probe.home.as_posix())
    if probe.system.jetson:
        yield from jetson.check_memory(resources, facts.sources.checkout)


def _require_executor(url: str | None) -> None:
    if url and (reason := why_unreachable(url)):
        raise HostError(
            "remote-executor-unreachable",
            f"Cannot reach the remote executor {without_credentials(url)}: {reason}.",
            remedy="check the address and that it is running, or drop --remote-executor.",
        )


def _check_remote_cache(url: str | None) -> Finding | None:
    if not (url and (reason := why_unreachable(url))):
        return None
    notice = f"Cannot reach the remote cache {without_credentials(url)}: {reason}."
    remedy = "the build continues locally, without it."
    return Finding("remote-cache-unreachable", "warning", notice, remedy)
