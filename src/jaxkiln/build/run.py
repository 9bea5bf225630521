"""build: every stage, from a request to a wheel set in the output folder."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from jaxkiln.audit.run import audit_failure, audit_set
from jaxkiln.bazel.leftovers import none_left
from jaxkiln.bazel.watch import Progress, require_disk
from jaxkiln.build import bases, checks, planning
from jaxkiln.build.checks import Proofs
from jaxkiln.build.compilation import Compilation
from jaxkiln.build.manifest import make_manifest
from jaxkiln.build.partial import PartialCompilation, rework
from jaxkiln.build.runner import Runner
from jaxkiln.build.wheel_cache import Reuse
from jaxkiln.config import paths
from jaxkiln.host.probes import probe_for
from jaxkiln.model.findings import Finding, refusal
from jaxkiln.model.manifest import Manifest, Timed
from jaxkiln.model.plan import Plan
from jaxkiln.model.request import Request
from jaxkiln.model.workdir import Workdir
from jaxkiln.patches import trees
from jaxkiln.patches.trees import Patched, Tree
from jaxkiln.source import contents, pinning
from jaxkiln.store.entry import Stored
from jaxkiln.store.folder import jax_store
from jaxkiln.store.misses import check_repeat
from jaxkiln.util.errors import KilnError, StepError
from jaxkiln.util.files import empty_folder, locked
from jaxkiln.wheels import label, output_folder
from jaxkiln.wheels.output_folder import note_attempt, publish_set, with_times

log = logging.getLogger(__name__)


@dataclass
class Stopwatch:
    steps: list[Timed] = field(default_factory=list)

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        """An error is marked with the step that it came from."""
        start = time.monotonic()
        try:
            yield
        except KilnError as error:
            error.details.setdefault("step", name)
            raise
        finally:
            self.steps.append(Timed(name, round(time.monotonic() - start, 3)))


@dataclass(frozen=True)
class Built:
    """`announced` is how many of the `findings` were in the plan."""

    manifest: Manifest
    findings: tuple[Finding, ...]
    announced: int
    log: Path
    actions: Mapping[str, int] = field(default_factory=dict)


def prepare(request: Request) -> tuple[Patched, planning.Planner]:
    """Whatever can be checked is checked before anything is compiled."""
    series = trees.series_of(request)
    probe = probe_for(request, dry_run=False)
    planning.refuse_early(request, series, probe)
    require_disk(paths.home())
    patched = trees.patch_trees(request, pinning.pinned(request), series)
    sources = planning.sources_of(request, patched)
    return patched, bases.planner_for(request, sources, patched, probe, dry_run=False)


@contextmanager
def working(request: Request, patched: Patched, task: str) -> Iterator[Runner]:
    """With the profile's work trees to ourselves, and up to date."""
    work = paths.workdir(request)
    with locked(work.root, f"a {task} of the profile {request.profile}"), none_left(work.root):
        trees.check_out(request, patched)
        empty_folder(work.stage)
        work.finished_wheels.mkdir()
        log_file = paths.stamped("logs", f"{request.profile}.log")
        log_file.parent.mkdir(exist_ok=True)
        log_file.touch()
        log.info("Log: %s", log_file)
        yield Runner(request, work.root, log_file)


def build(
    request: Request,
    *,
    on_plan: Callable[[Plan], None],
    on_progress: Callable[[Progress], None],
    original: Manifest | None = None,
    borrowed: Stored | None = None,
) -> Built:
    """`original` is the build that is repeated; `borrowed` stands in for the native wheels."""
    note_attempt(request.out)
    output_folder.check_output(request.out)
    watch = Stopwatch()
    with watch.step("prepare"):
        patched, planner = prepare(request)
        planner.findings += check_repeat(original, planner.inputs)
        reuse = Reuse(planner)
        stored, jax = borrowed or reuse.native_wheels(), reuse.jax_wheel()
        compiles = planner.facts.needs_bazel and stored is None
        planner.findings += checks.check(patched, compiles=compiles)
        plan = planner.plan(stored.entry if stored else None, has_jax_wheel=bool(jax))
    if error := refusal(plan.findings):
        raise error
    on_plan(plan)
    announced, known, actions = plan.findings, len(planner.findings), {}

    # Another profile may be compiling the very same wheels.
    same_key = locked(
        paths.caches() / "keys" / plan.native_key, "a build of the same native wheels"
    )
    with working(request, patched, "build") as runner, same_key if plan.compile else nullcontext():
        if plan.compile and (stored := reuse.local_native_wheels()):
            log.info("The other build has made these native wheels")
            plan = planner.plan(stored.entry, has_jax_wheel=bool(jax), toolchain=plan.toolchain)

        proofs, unproven = Proofs(patched, plan.python, planner.facts.host), list[Finding]()

        def jax_wheel(its_runner: Runner) -> dict[Path, str]:
            if plan.jax_wheel is None:
                unproven.extend(proofs.of_tensorflow_sources())
                return {}
            with watch.step("jax wheel"):
                work = planner.facts.work
                made = jax or reuse.keep_jax_wheel(
                    build_jax_wheel(plan, patched.main, work, its_runner)
                )
                unproven.extend(proofs.of_jax_wheel(*made.files))
            jax_store().mark_used(made.entry.key)
            return made.files

        with runner.beside(jax_wheel, "jax") as making, watch.step("native wheels"):
            base = planner.facts.base
            if plan.compile:
                kind = PartialCompilation if base else Compilation
                job = kind(planner, plan, patched, runner, on_progress, partial(_check, making))
                stored, actions = reuse.keep_native_wheels(job.run()), dict(job.actions)
            elif base and base.packed and not stored:
                make = partial(rework, plan, base, patched.main, planner.facts.work, {})
                stored = (
                    reuse.keep_native_wheels(make())
                    if request.may_compile
                    else reuse.patched_prebuilt(make)
                )
        files = {**making.result(), **(stored.files if stored else base.files if base else {})}

        entry = stored.entry if stored else None
        manifest, findings = make_manifest(planner, patched, plan, files, entry)
        with watch.step("audit"):
            compute = () if request.may_compile else request.compute
            findings += (*unproven, *_audit(files, manifest, compute))
            if stored and request.may_compile:
                proofs.of_compiled_wheels(stored.files)
        manifest = with_times(manifest, watch.steps, request.out)
        publish_set(request.out, manifest, files)
        if stored and request.may_compile:
            reuse.share(stored)
    findings = (*announced, *planner.findings[known:], *findings)
    return Built(manifest, findings, len(announced), runner.log_file, actions)


def _check(making: Future[dict[Path, str]]) -> None:
    """Nobody should wait hours to hear that the jax wheel has failed."""
    if making.done():
        making.result()


def _audit(
    files: Mapping[Path, str], manifest: Manifest, compute: Sequence[str]
) -> tuple[Finding, ...]:
    found = audit_set(files, manifest, compute, remember=True)
    if error := audit_failure(found):
        kept = "".join(f"\n  {file}" for file in files)
        message = f"{error.message}\nThe output folder is as it was. The wheels are:{kept}"
        raise StepError(error.cause, message, remedy=error.remedy, details=error.details)
    return tuple(finding for finding in found.findings if finding.severity != "note")


def build_jax_wheel(plan: Plan, source: Tree, work: Workdir, runner: Runner) -> Path:
    assert plan.jax_wheel
    log.info("Building jax %s", label.full_version(plan.jax_wheel))
    contents.export(source.git, source.record.tree, work.jax_source)
    *preparing, packing = plan.build_jax
    runner.make_venv(work.packer, preparing, "Building the jax wheel")
    runner.run_uv([packing], "Building the jax wheel")
    raw = label.pick(work.raw_jax_wheel, plan.jax_wheel, plan.python, runner.log_file)
    return label.relabel(raw, plan.jax_wheel, (), work.finished_wheels)
