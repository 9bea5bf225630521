"""Setting up a work tree for Bazel, running Bazel in it, and cleaning up afterwards."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from jaxkiln.bazel import leftovers, rehearsal
from jaxkiln.bazel.watch import require_disk
from jaxkiln.build.bazel_options import as_rc_file
from jaxkiln.build.runner import CommandFailedError, Runner, explain_log
from jaxkiln.build.toolkit import make_view
from jaxkiln.model.plan import Compile, Plan
from jaxkiln.model.workdir import Workdir
from jaxkiln.upstream.checkout import has_hermetic_cuda
from jaxkiln.util import process
from jaxkiln.util.command import Command
from jaxkiln.util.errors import StepError
from jaxkiln.util.files import empty_folder, link_or_copy, write_atomically
from jaxkiln.wheels import label

_SHUTDOWN_SECONDS = 30


@contextmanager
def bazel_session(plan: Plan, steps: Compile, work: Workdir, runner: Runner) -> Iterator[None]:
    """Prepare the work tree for Bazel. On exit, stop Bazel and delete files that hold secrets."""
    require_disk(work.root)
    label.clear_stale_wheels(work.source)
    if work.output_root:
        _record_output_root(work)
    if plan.toolchain and steps.configure:
        _link_bazel_for_path(plan.toolchain.bazel, work)
    if plan.toolchain and plan.toolchain.toolkit and has_hermetic_cuda(plan.checkout.era):
        make_view(plan.toolchain.toolkit, work.toolkit_view)
    runner.make_venv(work.build_python, steps.prepare, "Preparing the build's Python")
    work.private_rc.unlink(missing_ok=True)
    try:
        if steps.private:
            work.private_rc.touch(mode=0o600)
            work.private_rc.write_text(as_rc_file(steps.private), "utf-8", "surrogateescape")
        yield
    finally:
        shut_down(steps, work)
        work.private_rc.unlink(missing_ok=True)
        if runner.secrets:  # Bazel's own files repeat its options
            for pattern in ("java.log*", "command.log", "server/cmdline", "server/jvm.out"):
                for file in work.output_base.glob(pattern):
                    file.unlink()


def _record_output_root(work: Workdir) -> None:
    note = work.output_base_note
    roots = note.read_text("utf-8").splitlines() if note.exists() else []
    write_atomically(note, "\n".join(dict.fromkeys([*roots, str(work.output_root)])))


def _link_bazel_for_path(bazel: Path, work: Workdir) -> None:
    empty_folder(work.bazel_folder)
    name = work.bazel_folder / f"bazel{bazel.suffix if bazel.suffix == '.exe' else ''}"
    try:
        name.symlink_to(bazel)
    except OSError:  # Windows may not allow symlinks
        link_or_copy(bazel, name)


def shut_down(steps: Compile, work: Workdir) -> None:
    """Shut down Bazel's server, or stop the work tree's processes if that fails."""
    if (work.output_base / "server/server.pid.txt").exists():
        command = leftovers.marked(steps.shutdown, work.root)
        if not process.run(command, timeout=_SHUTDOWN_SECONDS).ok:
            leftovers.stop_all(work.root)


def rehearse(plan: Plan, steps: Compile, work: Workdir, runner: Runner) -> list[rehearsal.Call]:
    """Run build.py with a recorder in place of Bazel, and return the recorded Bazel calls."""
    rehearsal.place_recorder(work.recorder, plan.checkout.bazel)
    with suppress(CommandFailedError):  # build.py may fail, since no wheels were made
        runner.run(steps.rehearsal, "The rehearsal")
    return rehearsal.recorded_calls(work.recorder, work.source)


def no_build_started(runner: Runner) -> StepError:
    """The error for a rehearsal that did not record the expected Bazel calls."""
    summary = "JAX's build.py ended without starting Bazel for each wheel."
    return explain_log(runner.log_file, 0, summary)


def bazel_command(steps: Compile, call: rehearsal.Call, *arguments: str) -> Command:
    """The command that runs Bazel as build.py did in `call`. Also restores that call's rc file."""
    call.restore_rc(Path(steps.build.cwd))
    return replace(steps.build, argv=(steps.shutdown.argv[0], *call.arguments(*arguments)))
