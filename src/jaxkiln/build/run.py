"""build: every stage, from a request to a wheel set in the output folder.

    pin, patch, preflight -> look in the stores -> tools, plan -> wheels -> audit -> output folder

Each stage returns its result and its findings, and none changes what an earlier one returned.
"""

import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

from jaxkiln.audit.run import audit_failure, audit_set
from jaxkiln.bazel.leftovers import stopping_leftovers
from jaxkiln.bazel.watch import Progress
from jaxkiln.build import wheel_cache
from jaxkiln.build.checks import WheelChecks
from jaxkiln.build.manifest import make_manifest
from jaxkiln.build.plan import with_stored_wheels
from jaxkiln.build.planning import Prepared, as_applied, make_plan, prepare, with_external_trees
from jaxkiln.build.runner import Runner
from jaxkiln.config import paths
from jaxkiln.config.request import Request
from jaxkiln.host.python import require_platform
from jaxkiln.model.findings import Finding, combined_error
from jaxkiln.model.manifest import Manifest, Timed
from jaxkiln.model.plan import Plan
from jaxkiln.model.workdir import Workdir
from jaxkiln.patches import trees
from jaxkiln.patches.trees import Patched, Tree
from jaxkiln.source import contents
from jaxkiln.store.entry import Stored
from jaxkiln.store.folder import jax_store
from jaxkiln.store.misses import check_repeat
from jaxkiln.util.errors import KilnError, Stage, StepError
from jaxkiln.util.files import empty_folder, locked
from jaxkiln.wheels import label, provenance
from jaxkiln.wheels.output_folder import check_output, hash_ahead, publish_set, with_times

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Built:
    manifest: Manifest
    planned_findings: tuple[Finding, ...]  # the plan's findings, already passed to `on_plan`
    later_findings: tuple[Finding, ...]
    log: Path
    actions: Mapping[str, int]  # Bazel's counts

    @property
    def findings(self) -> tuple[Finding, ...]:
        return (*self.planned_findings, *self.later_findings)


@dataclass(frozen=True)
class Planned:
    """A build that has been accepted, and not yet started."""

    prepared: Prepared
    cached: wheel_cache.Cached
    plan: Plan
    times: list[Timed]  # each stage adds its own

    @cached_property
    def checks(self) -> WheelChecks:
        prepared = self.prepared
        return WheelChecks(prepared.patched, self.plan.python, prepared.facts.checked.host)


@dataclass(frozen=True)
class JaxWheel:
    stored: Stored | None  # TensorFlow has none
    findings: Sequence[Finding]


@dataclass(frozen=True)
class _NativeWheels:
    plan: Plan  # the plan that ran; a retry changes it
    stored: Stored | None  # None for published wheels that are taken as they are
    findings: Sequence[Finding] = ()
    actions: Mapping[str, int] = field(default_factory=dict)


def build(
    request: Request,
    *,
    on_plan: Callable[[Plan], None],
    on_progress: Callable[[Progress], None],
    original: Manifest | None = None,
    borrowed: Stored | None = None,
    will_test: bool = False,
) -> Built:
    """Build the wheel set, and write it to the output folder.

    `original` is the manifest of a build to repeat. `borrowed` holds native wheels to use instead
    of building them. With `will_test`, wheels that cannot run on this host are refused.
    """
    check_output(request.out)
    times: list[Timed] = []
    with timed_stage(Stage.PREPARE, times):
        prepared = prepare(request)
        if will_test:
            _require_testable(prepared)
        planned = plan_work(prepared, times, original=original, borrowed=borrowed)
    on_plan(planned.plan)
    return carry_out(planned, request.out, on_progress)


def plan_work(
    prepared: Prepared,
    times: list[Timed],
    *,
    original: Manifest | None = None,
    borrowed: Stored | None = None,
) -> Planned:
    """Look in the stores, and plan what they lack. This is the last stage that refuses a build."""
    cached = wheel_cache.look_up(prepared.facts, borrowed=borrowed)
    if prepared.patched.unfetched and not borrowed:
        needs_no_bazel = cached.native or not prepared.facts.needs_bazel
        if needs_no_bazel and (confirmed := as_applied(prepared)):
            prepared = confirmed
        else:
            prepared = with_external_trees(prepared)
            cached = wheel_cache.look_up(prepared.facts)  # a patch may have left the key
    facts = prepared.facts.with_findings(check_repeat(original, prepared.facts.key_inputs))
    plan = make_plan(facts, prepared.patched, prepared.probe, cached, dry_run=False)
    if error := combined_error(plan.findings):
        raise error
    return Planned(prepared, cached, plan, times)


def carry_out(planned: Planned, out: Path, on_progress: Callable[[Progress], None]) -> Built:
    """Make the planned wheels, audit them, and write the set to `out`."""
    prepared, cached, plan, times = planned.prepared, planned.cached, planned.plan, planned.times
    facts, request = prepared.facts, prepared.facts.request
    # Another profile may be compiling the same wheels.
    key_lock = locked(paths.home().key_locks / facts.key, "a build of the same native wheels")
    with (
        locked_work_trees(request, prepared.patched, "build") as runner,
        key_lock if plan.compile else nullcontext(),
    ):
        make_jax = partial(jax_wheel, planned)
        with runner.in_background(make_jax, "jax") as pending:
            with timed_stage(Stage.NATIVE_WHEELS, times):
                native = _native_wheels(
                    prepared, plan, cached.native, runner, on_progress, partial(_fail_fast, pending)
                )
            stored = native.stored
            native_files = stored.files if stored else facts.base.files if facts.base else {}
            hash_ahead(out, native_files)
        jax = pending.result()
        files = {**(jax.stored.files if jax.stored else {}), **native_files}
        manifest, manifest_findings = make_manifest(prepared, native.plan, files, stored)
        with timed_stage(Stage.AUDIT, times):
            audit_findings = _audit(
                files, manifest, () if request.may_compile else request.gpu.compute
            )
            if stored and request.may_compile:
                planned.checks.check_compiled_wheels(stored.files)
        manifest = with_times(manifest, times, out)
        publish_set(out, manifest, files)
        store_findings: Sequence[Finding] = ()
        if stored and request.may_compile:
            store_findings = wheel_cache.share(facts, stored, cached.shared)
    later = (*native.findings, *store_findings, *manifest_findings, *jax.findings, *audit_findings)
    return Built(manifest, plan.findings, later, runner.log_file, native.actions)


@contextmanager
def locked_work_trees(request: Request, patched: Patched, task: str) -> Iterator[Runner]:
    """Lock the profile's work trees, bring them up to date, and start a log."""
    purpose = f"a {task} of the profile {request.profile}"
    with paths.locked_workdir(request, purpose) as work, stopping_leftovers(work.root):
        trees.check_out(request, patched)
        empty_folder(work.stage)
        work.finished_wheels.mkdir()
        log_file = paths.new_log(request.profile)
        log_file.parent.mkdir(exist_ok=True)
        log_file.touch()
        log.info("Log: %s", log_file)
        yield Runner(request, work.root, log_file, patches=patched.results)


def build_jax_wheel(plan: Plan, source: Tree, work: Workdir, runner: Runner) -> Path:
    assert plan.jax_wheel
    log.info("Building jax %s", label.full_version(plan.jax_wheel))
    contents.export(source.git, source.record.tree, work.jax_source)
    *preparing, packing = plan.build_jax
    runner.make_venv(work.packer, preparing, "Building the jax wheel")
    runner.run_uv([packing], "Building the jax wheel")
    raw = label.find_built_wheel(work.raw_jax_wheel, plan.jax_wheel, plan.python, runner.log_file)
    record = provenance.info_files(plan.commit, plan.patches)
    return label.relabel(raw, plan.jax_wheel, (), work.finished_wheels, info_files=record)


def jax_wheel(planned: Planned, runner: Runner) -> JaxWheel:
    """Build the jax wheel unless it is cached, and check it with the set's Python."""
    prepared, plan, stored = planned.prepared, planned.plan, planned.cached.jax
    if plan.jax_wheel is None:
        return JaxWheel(None, planned.checks.check_tensorflow_sources())
    with timed_stage(Stage.JAX_WHEEL, planned.times):
        if stored is None:
            work = prepared.facts.work
            if similar := planned.cached.similar_jax:
                log.info("Building jax %s from a cached wheel", label.full_version(plan.jax_wheel))
                record = provenance.info_files(plan.commit, plan.patches)
                file = similar.make(plan.jax_wheel, work.jax_source, work.finished_wheels, record)
            else:
                file = build_jax_wheel(plan, prepared.patched.main, work, runner)
            stored = wheel_cache.store_jax_wheel(prepared.facts, file)
        findings = planned.checks.check_jax_wheel(*stored.files)
    jax_store().mark_used(stored.entry.key)
    return JaxWheel(stored, findings)


def _require_testable(prepared: Prepared) -> None:
    checked = prepared.facts.checked
    require_platform(checked.platform, checked.host.platform, checked.python.executable)
    prepared.probe.interpreter(checked.python)


def _native_wheels(
    prepared: Prepared,
    plan: Plan,
    stored: Stored | None,
    runner: Runner,
    on_progress: Callable[[Progress], None],
    on_tick: Callable[[], None],
) -> _NativeWheels:
    """Get the native wheels: from the store, by compiling, or by patching the base."""
    facts, patched, base = prepared.facts, prepared.patched, prepared.facts.base
    if not plan.compile and (stored or not (base and base.packed)):
        return _NativeWheels(plan, stored)
    # Slow to import, and a build that changes only jax does not need them.
    from jaxkiln.build.compilation import Compilation
    from jaxkiln.build.partial import PartialCompilation, replace_members

    if plan.compile and (stored := wheel_cache.built_meanwhile(facts)):
        log.info("The other build has made these native wheels")
        return _NativeWheels(with_stored_wheels(plan, stored.entry), stored)
    if plan.compile:
        kind = PartialCompilation if base else Compilation
        done = kind(facts, plan, patched, runner, on_progress, on_tick).run()
        stored = wheel_cache.store_native_wheels(facts, done.wheels)
        return _NativeWheels(done.plan, stored, done.findings, done.actions)
    assert base  # of which only Python files are patched
    make = partial(replace_members, plan, base, patched.main, facts.work, {})
    if facts.request.may_compile:
        return _NativeWheels(plan, wheel_cache.store_native_wheels(facts, make()))
    return _NativeWheels(plan, wheel_cache.patched_prebuilt(facts, make))


def _fail_fast(pending: Future[JaxWheel]) -> None:
    """Raise the jax wheel's error now, and not after hours of compiling."""
    if pending.done():
        pending.result()


def _audit(
    files: Mapping[Path, str], manifest: Manifest, compute: Sequence[str]
) -> tuple[Finding, ...]:
    found = audit_set(files, manifest, compute, remember=True)
    if error := audit_failure(found):
        kept = "".join(f"\n  {file}" for file in files)
        message = f"{error.message}\nThe output folder is unchanged. The wheels are:{kept}"
        raise StepError(error.cause, message, remedy=error.remedy, details=error.details)
    return tuple(finding for finding in found.findings if finding.severity != "note")


@contextmanager
def timed_stage(stage: Stage, times: list[Timed]) -> Iterator[None]:
    """Time the block, and mark any error in it with the stage."""
    start = time.monotonic()
    try:
        yield
    except KilnError as error:
        error.stage = error.stage or stage
        raise
    finally:
        times.append(Timed(stage.value, round(time.monotonic() - start, 3)))
