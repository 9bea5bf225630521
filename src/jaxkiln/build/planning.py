"""Gathering the facts that a Plan is made from."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import filterfalse
from pathlib import Path

from jaxkiln.bazel import binary
from jaxkiln.bazel.binary import chooses_its_root
from jaxkiln.bazel.watch import why_unreachable
from jaxkiln.build import commands
from jaxkiln.build.plan import Facts, plan_build
from jaxkiln.build.preflight import Preflight, ground_for
from jaxkiln.compat.choose import choose_cuda
from jaxkiln.compat.combinations import check_versions
from jaxkiln.compat.platform_rules import check_limits
from jaxkiln.config import paths, tables
from jaxkiln.host import jetson, jobs
from jaxkiln.host.health import check_disk
from jaxkiln.host.jobs import Tuning, choose_jobs
from jaxkiln.host.probes import Probe, check_kind
from jaxkiln.model.checkout import Sources
from jaxkiln.model.findings import Finding, errors, refusal
from jaxkiln.model.patch import Patch
from jaxkiln.model.plan import Compile, Plan, Toolchain
from jaxkiln.model.request import Request
from jaxkiln.patches.trees import Patched
from jaxkiln.source import revision
from jaxkiln.source.contents import list_entries
from jaxkiln.store.clean import marked_as_ours
from jaxkiln.store.entry import BaseSet, Entry
from jaxkiln.upstream import checkout, native
from jaxkiln.upstream.user_settings import OwnSettings
from jaxkiln.util.errors import HostError
from jaxkiln.util.secrets import is_masked, secret_values, without_credentials


def refuse_early(request: Request, series: Sequence[Patch], probe: Probe) -> None:
    """Before the source is fetched, stop a request that our tables already know to be wrong."""
    if error := refusal((), check_kind(request, probe)):
        raise error
    if not (request.cuda or request.rocm) or request.xla_commit or revision.locate(request):
        return
    if request.native == "partial":  # which takes its CUDA from the base
        return
    may_differ = (request.repin and not request.ref) or any(
        path in checkout.FILES for patch in series for path in patch.files
    )
    known = None if may_differ else revision.look_up(request, series)
    ground = ground_for(request, known)
    cuda, _ = choose_cuda(request, ground)
    limits = check_limits(tables.platforms().limits, probe.host.platform, request, ground.checkout)
    if errors(limits) or (cuda and errors(check_versions(cuda, ground))):
        found = Preflight(request, known, probe)
        found.check_for_compiling(offline=True)
        if errors(found.of_request) and (error := refusal(found.of_request, found.of_host)):
            raise error


def sources_of(request: Request, patched: Patched, *, offline: bool = False) -> Sources:
    main, described = patched.main, patched.checkout
    inputs = native.tree_digest(list_entries(main.git, main.record.tree), described)
    lists = None
    if request.cuda:
        lists = revision.lists_for(
            request,
            described,
            trees={name: (tree.git, tree.record.tree) for name, tree in patched.trees.items()},
            touched=[path for patch in native.applied(patched.results) for path in patch.files],
            may_download=not offline,
        )
    commit = patched.pinned.lock.commit
    return Sources(
        commit,
        described,
        patched.results,
        inputs,
        main.record.tree,
        lists,
        patched.findings,
        from_archive=patched.pinned.lock.archive is not None,
    )


def _without_masked(request: Request) -> tuple[Request, list[Finding]]:
    """Drop the options whose values a manifest or a bundle does not hold, and name them."""
    options, startup = request.bazel_options, request.bazel_startup_options
    flags = [
        f"{flag}={option}"
        for flag, given in (("--bazel-options", options), ("--bazel-startup-options", startup))
        for option in filter(is_masked, given)
    ]
    if not flags:
        return request, []
    request = replace(
        request,
        bazel_options=tuple(filterfalse(is_masked, options)),
        bazel_startup_options=tuple(filterfalse(is_masked, startup)),
    )
    notice = "This build lacks options of the original, whose values were not recorded."
    remedy = f"give them again: {' '.join(flags)}"
    return request, [Finding("options-not-recorded", "warning", notice, remedy)]


def _added_lines(series: Sequence[Patch], sources: Sources) -> Iterator[str]:
    """Those of the applied native patches."""
    applied = {p.sha256 for p in native.native_patches(sources.patches, sources.checkout.version)}
    for patch in (patch for patch in series if patch.sha256 in applied):
        yield from (line for line in patch.diff.decode("latin-1").split("\n") if line[:1] == "+")


class Planner:
    """What a real run must have of the host, a dry run only notes as lacking."""

    def __init__(
        self,
        request: Request,
        sources: Sources,
        probe: Probe,
        *,
        dry_run: bool,
        series: Sequence[Patch] = (),
    ) -> None:
        request, self.findings = _without_masked(request)
        if request.target_platform == probe.host.platform:
            request = replace(request, target_platform=None)
        self._request, self.probe, self._dry_run = request, probe, dry_run
        known = revision.Revision(sources.commit, sources.checkout, sources.hermetic)
        self.found = found = Preflight(request, known, probe)
        sources = replace(sources, checkout=found.checkout or sources.checkout)
        self._has_checked_for_compiling = False
        if errors([*found.of_request, *found.of_host]):
            self._check_for_compiling(offline=True)  # so that all the problems are reported at once

        from_source, rocm = request.may_compile, found.rocm
        self.own = own = probe.own_settings(request) if from_source else OwnSettings()
        given = request.bazel_options if from_source else ()
        startup = filter(native.startup_changes_code, request.bazel_startup_options)
        self.options = [*own.options, *given]
        texts = [*self.options, *own.variables.values(), *_added_lines(series, sources)]
        cpu = probe.cpu() if from_source and native.is_tuned_to_cpu(texts) else None
        # An executor's workers compile for their own CPUs.
        self.key_is_whole = not (
            native.hides_inputs(self.options) or (cpu and request.remote_executor)
        )
        left_out = ["NCCL"] * (not found.nccl) + ["XLA"] * (not request.enable_xla)
        self.inputs = native.key_inputs(
            sources,
            found.host,
            found.python,
            found.cuda,
            found.compiler,
            found.toolkit,
            [*given, *(f"startup {option}" for option in startup if from_source)],
            **own.inputs,
            cpu=cpu,
            rocm=" ".join([rocm.version, *sorted(rocm.targets)]) if rocm else None,
            target=request.target_platform,
            left_out=", ".join(left_out),
        )
        conventions = found.host.os
        root = request.output_root or (
            Path(conventions.output_root) if conventions.output_root else None
        )
        work = paths.workdir(request, probe.home)
        self.facts = Facts(
            request=request,
            sources=sources,
            host=replace(found.host, cpu=cpu),
            python=found.python,
            cuda=found.cuda,
            work=replace(work, output_root=root, script_suffix=conventions.script_suffix),
            packages=tables.packages(),
            key=native.digest(self.inputs),
            rocm=rocm,
            nccl=found.nccl,
        )

    def start_from(self, base: BaseSet) -> None:
        """A partial set has a key of its own, so it is never taken for a full build."""
        if self._request.native == "partial" and (base.packed or base.compiled):
            self.inputs[native.BASE_INPUT] = native.digest(list(base.files.values()))
        self.facts = replace(self.facts, base=base, key=native.digest(self.inputs))

    def plan(
        self, stored: Entry | None, *, has_jax_wheel: bool, toolchain: Toolchain | None = None
    ) -> Plan:
        """A `toolchain` takes the place of the one that would be chosen."""
        if self._request.may_compile:
            compiles = stored is None and self.facts.needs_bazel
            toolchain = toolchain or self._toolchain(compiles=compiles)
        findings = [*self.found.of_request, *self.found.of_host, *self.findings]
        facts = self.facts
        if facts.work.installs_bazel and toolchain and chooses_its_root(toolchain.bazel):
            facts = replace(facts, work=replace(facts.work, installs_bazel=False))
        plan = plan_build(
            facts, findings, toolchain=toolchain, stored=stored, has_jax_wheel=has_jax_wheel
        )
        steps = plan.compile and commands.with_variables(plan.compile, self.own.variables)
        return replace(plan, compile=steps)

    def secrets(self, steps: Compile) -> tuple[str, ...]:
        """What is blanked in the log of those steps."""
        private = (line.partition(" ")[2] for line in steps.private)
        return secret_values([*private, *self.own.all_as_options])

    def _check_for_compiling(self, *, offline: bool) -> None:
        found = self.found
        if not self._has_checked_for_compiling:
            self._has_checked_for_compiling = True
            found.check_for_compiling(offline=offline)
        error = refusal(found.of_request, found.of_host)
        if error and (errors(found.of_request) or not self._dry_run):
            raise error

    def _toolchain(self, *, compiles: bool) -> Toolchain:
        request, found, version = self._request, self.found, self.facts.sources.checkout.bazel
        probe, has, is_real = self.probe, self.probe.resources(), compiles and not self._dry_run
        learnt = jobs.recall(has) if probe.is_live else Tuning()
        if compiles:
            self._check_for_compiling(offline=self._dry_run)
        if is_real:
            self._require_executor()
        if compiles and not (probe.is_live and self.facts.work.output_base.exists()):
            self.findings += check_disk(has, probe.home.as_posix())
        if compiles and probe.system.jetson:
            self.findings += jetson.check_room(has, self.facts.sources.checkout)
        bazel = found.bazel or (
            marked_as_ours(binary.download_bazel(version))
            if is_real
            else binary.download_place(version, probe.home, probe.host.os)
        )
        remote, is_jetson = bool(request.remote_executor), probe.system.jetson
        has_own_heap = any("-Xmx" in option for option in request.bazel_startup_options)
        return Toolchain(
            bazel=bazel,
            jobs=choose_jobs(request.jobs, has, learnt, remote=remote, jetson=is_jetson),
            compiler=found.compiler,
            toolkit=found.toolkit,
            heap_mib=None if has_own_heap else learnt.heap_mib,
            remote_cache=self._remote_cache() if is_real else request.remote_cache,
        )

    def _require_executor(self) -> None:
        if (url := self._request.remote_executor) and (reason := why_unreachable(url)):
            raise HostError(
                "remote-executor-unreachable",
                f"Cannot reach the remote executor {without_credentials(url)}: {reason}.",
                remedy="check the address and that it is running, or drop --remote-executor.",
            )

    def _remote_cache(self) -> str | None:
        if (url := self._request.remote_cache) and (reason := why_unreachable(url)):
            notice = f"Cannot reach the remote cache {without_credentials(url)}: {reason}."
            remedy = "the build goes on locally, without it."
            self.findings.append(Finding("remote-cache-unreachable", "warning", notice, remedy))
            return None
        return url
