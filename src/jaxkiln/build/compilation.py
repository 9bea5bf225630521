"""Compiling the native wheels, and retrying after failures that a retry can fix."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from jaxkiln.bazel import queries, rehearsal
from jaxkiln.bazel.watch import Meter, Progress, Watch, require_disk
from jaxkiln.build.bazel_session import (
    bazel_command,
    bazel_session,
    no_build_started,
    rehearse,
    shut_down,
)
from jaxkiln.build.facts import Facts
from jaxkiln.build.plan import with_toolchain
from jaxkiln.build.runner import CommandFailedError, Runner
from jaxkiln.config import paths
from jaxkiln.host import machine
from jaxkiln.host.jobs import Tuning, load_tuning, retuned, save_tuning
from jaxkiln.model.findings import Finding
from jaxkiln.model.kinds import is_dependency
from jaxkiln.model.plan import Compile, Plan, Toolchain
from jaxkiln.patches.trees import Patched
from jaxkiln.source.worktree import WorkTree
from jaxkiln.store.entry import NewWheel
from jaxkiln.upstream import native
from jaxkiln.util.command import Command
from jaxkiln.util.errors import StepError
from jaxkiln.util.files import empty_folder
from jaxkiln.util.secrets import secret_values
from jaxkiln.wheels import label

log = logging.getLogger(__name__)

_DOWNLOAD_RETRY_SECONDS = (1, 3, 8)
_MAX_ATTEMPTS = 12


@dataclass(frozen=True)
class Compiled:
    wheels: Sequence[NewWheel]  # in the plan's order
    plan: Plan  # of the attempt that succeeded
    findings: Sequence[Finding]
    actions: Mapping[str, int]


def secrets_of(facts: Facts, steps: Compile) -> tuple[str, ...]:
    """The secret values to mask in the log of these steps."""
    private = (line.partition(" ")[2] for line in steps.private)
    return secret_values([*private, *facts.user_settings.all_as_options])


class Compilation:
    """One run of a plan's native build, with its retries. `on_tick` may raise to stop it."""

    def __init__(
        self,
        facts: Facts,
        plan: Plan,
        patched: Patched,
        runner: Runner,
        on_progress: Callable[[Progress], None],
        on_tick: Callable[[], None],
    ) -> None:
        self._facts, self._plan, self._patched = facts, plan, patched
        self._on_progress, self._on_tick = on_progress, on_tick
        self._work, caches = facts.work, facts.request.caches
        self._runner = replace(runner, secrets=secrets_of(facts, self._steps))
        self._executes_remotely = bool(caches.remote_executor)
        self._watch = Watch(self._work.root, caches.worker_wait if caches.remote_executor else None)
        self._pauses = list(_DOWNLOAD_RETRY_SECONDS)
        self._early_checks_done = not self._steps.first_commands

    def run(self) -> Compiled:
        first_toolchain, retries = self._toolchain, list[Finding]()
        with bazel_session(self._plan, self._steps, self._work, self._runner):
            for attempts_left in reversed(range(_MAX_ATTEMPTS)):
                try:
                    self._attempt()
                    break
                except CommandFailedError as failure:
                    require_disk(self._work.root)  # a full disk leaves no room to log that
                    if not (attempts_left and (retry := self._prepare_retry(failure))):
                        raise failure.explained() from None
                    retries.append(retry)
        self._remember_tuning(first_toolchain)
        self._check_trees_unchanged()
        wheels, findings = self._finish()
        return Compiled(wheels, self._plan, (*retries, *findings), dict(self._watch.actions))

    def _finish(self) -> tuple[list[NewWheel], list[Finding]]:
        """Find the wheels that were built, and add their local version labels."""
        plan, work = self._plan, self._work
        specs, log_file = plan.native_wheels, self._runner.log_file
        raw = [
            label.find_built_wheel(self._steps.wheel_folder, spec, plan.python, log_file)
            for spec in specs
        ]
        wheels = [
            NewWheel(label.relabel(wheel, spec, specs, work.finished_wheels))
            for wheel, spec in zip(raw, specs, strict=True)
        ]
        return wheels, []

    @property
    def _steps(self) -> Compile:
        assert self._plan.compile
        return self._plan.compile

    @property
    def _toolchain(self) -> Toolchain:
        assert self._plan.toolchain
        return self._plan.toolchain

    def _attempt(self) -> None:
        for command in self._steps.configure:
            self._runner.run(command, "configure")
        if not self._early_checks_done:
            calls = rehearsal.merge_by_options(self._rehearse())
            self._check_overrides(calls)
            self._compile_first(calls)
            self._early_checks_done = True
        empty_folder(self._work.raw_wheels)
        wheels = self._plan.native_wheels
        log.info("Compiling %s", ", ".join(spec.name for spec in wheels))
        what = "JAX's build.py" if self._plan.checkout.project == "jax" else "Bazel"
        self._run(self._steps.build, what, Meter(len(wheels), self._on_progress).read)
        for command in self._steps.package:
            self._runner.run(command, "Packing the wheel")

    def _rehearse(self) -> list[rehearsal.Call]:
        return rehearse(self._plan, self._steps, self._work, self._runner)

    def _aquery(self, call: rehearsal.Call, query: Sequence[str]) -> list[queries.Action]:
        answer: list[str] = []
        self._run(bazel_command(self._steps, call, "aquery", *query), "Bazel", answer.append)
        return queries.read_actions(answer)

    def _check_overrides(self, calls: Sequence[rehearsal.Call]) -> None:
        self._check_xla_override(calls)
        self._check_external_overrides(calls)

    def _check_external_overrides(self, calls: Sequence[rehearsal.Call]) -> None:
        """Check that Bazel uses our external trees. A later override would win without a word."""
        if not (trees := self._steps.external_trees):
            return
        if not calls:
            raise no_build_started(self._runner)
        for call in calls:
            analysis = bazel_command(self._steps, call, *queries.analysis_of(call.targets))
            self._run(analysis, "Bazel", lambda _: None)
        for name, tree in trees.items():
            used = (self._work.output_base / "external" / name).resolve()
            if used != Path(tree).resolve():
                raise StepError(
                    "external-override-ignored",
                    f"Bazel takes {name} from {used}, not from {tree}. The wheels would lack "
                    "your patches to it.",
                    remedy=f"take any other --override_repository for {name} out of your Bazel "
                    "options.",
                )

    def _check_xla_override(self, calls: Sequence[rehearsal.Call]) -> None:
        """Check that Bazel uses our XLA tree.

        Bazel silently ignores an override that is meant for the other dependency system.
        """
        xla_tree, xla = self._steps.xla_tree, self._plan.checkout.xla
        if not (xla_tree and xla):
            return
        if not calls:
            raise no_build_started(self._runner)
        actions = self._aquery(calls[0], queries.one_library_of(calls[0].targets, xla.bazel_name))
        folders = queries.repository_folders(actions)
        used = sorted({(self._work.output_base / folder).resolve() for folder in folders})
        if used != [Path(xla_tree).resolve()]:
            raise StepError(
                "xla-override-ignored",
                f"Bazel takes XLA from {', '.join(map(str, used)) or 'an unknown place'}, not from "
                f"{xla_tree}. The wheels would lack your XLA patches or --xla-commit.",
                remedy="take any other --override_repository or --override_module for XLA out of "
                "your Bazel options, and turn bzlmod on or off only through --bazel-options.",
            )

    def _compile_first(self, calls: Sequence[rehearsal.Call]) -> None:
        """Compile the patched files first, so that an error in a patch shows in seconds.

        If the query for them fails and a retry cannot help, skip this step.
        """
        if not (files := self._steps.first):
            return
        log.info("Compiling the patched files first: %s", ", ".join(path for _, path in files))
        found_rule = False
        for call in calls:
            try:
                actions = self._aquery(call, queries.compilers_of(call.targets, files))
            except CommandFailedError as failure:
                if failure.diagnosis().retry:
                    raise
                return
            for arguments in queries.builds_without_linking(actions):
                found_rule = True
                command = bazel_command(self._steps, call, "build", *arguments)
                self._run(command, "Compiling the patched files", Meter(1, self._on_progress).read)
        if not found_rule:
            log.info("No Bazel rule of these wheels compiles those files")

    def _run(self, command: Command, what: str, on_line: Callable[[str], None]) -> None:
        def read(line: str) -> None:
            on_line(line)
            self._watch.read(line)

        def tick() -> None:
            self._watch.tick()
            self._on_tick()

        self._runner.run(command, what, read, tick)

    def _prepare_retry(self, failure: CommandFailedError) -> Finding | None:
        """Change the plan for another attempt and say how, or return None if none can help."""
        diagnosis, old = failure.diagnosis(), self._toolchain
        root, new = diagnosis.findings[0], None
        if diagnosis.retry == "again" and self._pauses:
            new, change = old, f"in {self._pauses[0]} s"
        elif root.cause.startswith("remote-") and old.remote_cache and not self._executes_remotely:
            new, change = replace(old, remote_cache=None), "without the remote cache"
        elif diagnosis.retry and (
            new := retuned(old, diagnosis.retry, machine.resources(paths.home().root))
        ):
            is_heap = new.heap_mib != old.heap_mib
            change = (
                f"with a heap of {new.heap_mib} MiB" if is_heap else f"with --jobs={new.jobs.count}"
            )
        if new is None:
            return None
        remedy = f"it was tried again {change}, and finished actions were kept."
        log.warning("%s The cause is %s; trying again %s.", failure, root.cause, change)
        if new is old:
            time.sleep(self._pauses.pop(0))
        elif new.heap_mib != old.heap_mib:
            shut_down(self._steps, self._work)
        self._plan = with_toolchain(self._plan, self._facts, new)
        return Finding(root.cause, "warning", root.evidence, remedy)

    def _remember_tuning(self, chosen: Toolchain) -> None:
        """Save the job count and heap size of a successful retry, for later builds on this host."""
        now = self._toolchain
        is_retuned = (now.jobs, now.heap_mib) != (chosen.jobs, chosen.heap_mib)
        if is_retuned and not self._executes_remotely:
            resources = machine.resources(paths.home().root)
            jobs = now.jobs.count if now.jobs != chosen.jobs else load_tuning(resources).jobs
            save_tuning(resources, Tuning(jobs, now.heap_mib))

    def _check_trees_unchanged(self) -> None:
        """Raise if a native file was edited while compiling: the wheels would not match the key."""
        for project, tree in self._patched.trees.items():
            work_tree = WorkTree(self._work.tree(project))
            changed = work_tree.changed_since(tree.record.tree)
            checkout = self._plan.checkout
            is_all_native = is_dependency(project)
            if files := [f for f in changed if is_all_native or native.is_native(f, checkout)]:
                raise StepError(
                    "unsaved-edits",
                    f"{files[0]} in {work_tree.path} was edited while it was being compiled.",
                    remedy="save the edits with `patch.new`, or move them away with "
                    "`patch --set-aside`, and build again. Bazel keeps what it has compiled.",
                )
