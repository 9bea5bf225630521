"""The `jaxkiln` command, which has our tasks, and `./kiln`, which adds those in tasks.py."""

import runpy
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path

from invoke.collection import Collection
from invoke.program import Program

import jaxkiln
from jaxkiln.cli.runner import drop_output, fail
from jaxkiln.cli.tasks import namespace
from jaxkiln.cli.usage import UsageExit, front_end
from jaxkiln.util.errors import InputError


class _Program(Program):
    session: str | None = None  # usage.py words its errors for this Nox session


def run(
    arguments: Sequence[str], tasks: Collection = namespace, *, session: str | None = None
) -> int:
    """Run a command line in this process, and return its exit code.

    In a Nox `session`, a mistyped flag ends Nox with 2, as one of Nox's own does.
    """
    program = _Program(
        namespace=tasks, version=jaxkiln.__version__, name="jaxkiln", binary=front_end()
    )
    program.session = session
    try:
        try:
            program.run(["jaxkiln", *arguments])
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        drop_output()
    except SystemExit as stop:
        if session and isinstance(stop, UsageExit):
            raise
        return stop.code if isinstance(stop.code, int) else int(bool(stop.code))
    return 0


def main() -> None:
    sys.exit(run(sys.argv[1:]))


def main_with_tasks_file() -> None:
    """What `./kiln` starts."""
    file = _tasks_file()
    try:
        tasks = _load(file) if file else namespace
    except InputError as error:
        sys.exit(fail(error, as_json="--json" in sys.argv))
    sys.exit(run(sys.argv[1:], tasks))


def _tasks_file() -> Path | None:
    """The current folder's, or else the one beside the launcher. Another project's is not run."""
    for folder in (Path.cwd(), Path(sys.prefix).parent):
        if (file := folder / "tasks.py").is_file() and b"jaxkiln" in file.read_bytes():
            return file
    return None


def _load(file: Path) -> Collection:
    sys.path.append(str(file.parent))  # for the user's own modules; last, so that they hide none
    remedy = "correct it. It must have a Collection named `namespace`, to which tasks are added."
    try:
        found = runpy.run_path(str(file), run_name="tasks").get("namespace")
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(file)]
        problem = f"Cannot load {file}{lines[-1] if lines else ''}: {type(error).__name__}: {error}"
        raise InputError("bad-tasks-file", problem, remedy=remedy) from error
    if not isinstance(found, Collection):
        raise InputError("bad-tasks-file", f"{file} has no `namespace`.", remedy=remedy)
    return found
