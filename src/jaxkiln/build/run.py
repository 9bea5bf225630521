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
from functools import partial
from pathlib import Path

from jaxkiln.audit.run import audit_failure, audit_set
from jaxkiln.bazel.leftovers import stopping_leftovers
from jaxkiln.bazel.watch import Progress
from jaxkiln.build import wheel_cache
from jaxkiln.build.checks import WheelChecks
from jaxkiln.build.compilation import Compilation
from jaxkiln.build.manifest import make_manifest
from jaxkiln.build.partial import PartialCompilation, replace_members
from jaxkiln.build.plan import with_stored_wheels
from jaxkiln.build.planning import Prepared, make_plan, prepare
from jaxkiln.build.runner import Runner
from jaxkiln.config import paths
from jaxkiln.config.request import Request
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
from jaxkiln.wheels import label
from jaxkiln.wheels.output_folder import check_output, publish_set, with_times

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
class _JaxWheel:
    files: Mapping[Path, str]  # the wheel and its sha256; TensorFlow has none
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
) -> Built:
    """Build the wheel set, and write it to the output folder.

    `original` is the manifest of a build to repeat. `borrowed` holds native wheels to use instead
    of building them.
    """
    check_output(request.out)
    times: list[Timed] = []
    with _stage(Stage.PREPARE, times):
        prepared = prepare(request)
        facts = prepared.facts.with_findings(check_repeat(original, prepared.facts.key_inputs))
        cached = wheel_cache.look_up(facts, borrowed=borrowed)
        plan = make_plan(facts, prepared.patched, prepared.probe, cached, dry_run=False)
    if error := combined_error(plan.findings):
        raise error
    on_plan(plan)

    # Another profile may be compiling the same wheels.
    key_lock = locked(paths.home().key_locks / facts.key, "a build of the same native wheels")
    checks = WheelChecks(prepared.patched, plan.python, facts.checked.host)
    with (
        locked_work_trees(request, prepared.patched, "build") as runner,
        key_lock if plan.compile else nullcontext(),
    ):
        make_jax = partial(_jax_wheel, prepared, plan, cached.jax, checks, times)
        with runner.in_background(make_jax, "jax") as pending, _stage(Stage.NATIVE_WHEELS, times):
            native = _native_wheels(
                prepared, plan, cached.native, runner, on_progress, partial(_fail_fast, pending)
            )
        jax, stored = pending.result(), native.stored
        files = {
            **jax.files,
            **(stored.files if stored else facts.base.files if facts.base else {}),
        }
        manifest, manifest_findings = make_manifest(prepared, native.plan, files, stored)
        with _stage(Stage.AUDIT, times):
            audit_findings = _audit(
                files, manifest, () if request.may_compile else request.gpu.compute
            )
            if stored and request.may_compile:
                checks.check_compiled_wheels(stored.files)
        manifest = with_times(manifest, times, request.out)
        publish_set(request.out, manifest, files)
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
        yield Runner(request, work.root, log_file)


def build_jax_wheel(plan: Plan, source: Tree, work: Workdir, runner: Runner) -> Path:
    assert plan.jax_wheel
    log.info("Building jax %s", label.full_version(plan.jax_wheel))
    contents.export(source.git, source.record.tree, work.jax_source)
    *preparing, packing = plan.build_jax
    runner.make_venv(work.packer, preparing, "Building the jax wheel")
    runner.run_uv([packing], "Building the jax wheel")
    raw = label.find_built_wheel(work.raw_jax_wheel, plan.jax_wheel, plan.python, runner.log_file)
    return label.relabel(raw, plan.jax_wheel, (), work.finished_wheels)


def _jax_wheel(
    prepared: Prepared,
    plan: Plan,
    stored: Stored | None,
    checks: WheelChecks,
    times: list[Timed],
    runner: Runner,
) -> _JaxWheel:
    if plan.jax_wheel is None:
        return _JaxWheel({}, checks.check_tensorflow_sources())
    with _stage(Stage.JAX_WHEEL, times):
        if stored is None:
            file = build_jax_wheel(plan, prepared.patched.main, prepared.facts.work, runner)
            stored = wheel_cache.store_jax_wheel(prepared.facts, file)
        findings = checks.check_jax_wheel(*stored.files)
    jax_store().mark_used(stored.entry.key)
    return _JaxWheel(stored.files, findings)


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
    if plan.compile and (stored := wheel_cache.built_meanwhile(facts)):
        log.info("The other build has made these native wheels")
        return _NativeWheels(with_stored_wheels(plan, stored.entry), stored)
    if plan.compile:
        kind = PartialCompilation if base else Compilation
        done = kind(facts, plan, patched, runner, on_progress, on_tick).run()
        stored = wheel_cache.store_native_wheels(facts, done.wheels)
        return _NativeWheels(done.plan, stored, done.findings, done.actions)
    if base and base.packed and not stored:  # only Python files of the base are patched
        make = partial(replace_members, plan, base, patched.main, facts.work, {})
        if facts.request.may_compile:
            return _NativeWheels(plan, wheel_cache.store_native_wheels(facts, make()))
        return _NativeWheels(plan, wheel_cache.patched_prebuilt(facts, make))
    return _NativeWheels(plan, stored)


def _fail_fast(jax_wheel: Future[_JaxWheel]) -> None:
    """Raise the jax wheel's error now, and not after hours of compiling."""
    if jax_wheel.done():
        jax_wheel.result()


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
def _stage(stage: Stage, times: list[Timed]) -> Iterator[None]:
    """Time the block, and mark any error in it with the stage."""
    start = time.monotonic()
    try:
        yield
    except KilnError as error:
        error.stage = error.stage or stage
        raise
    finally:
        times.append(Timed(stage.value, round(time.monotonic() - start, 3)))
