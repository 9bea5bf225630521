"""Running a task in a fork of this process, and killing it at a chosen point. For Linux."""

import itertools
import json
import os
import select
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import psutil

from tests.support.fork_server import become_task, preload

_CHANGES = {"os.link", "os.mkdir", "os.remove", "os.rename", "os.rmdir", "os.symlink"}
_PATIENCE_SECONDS = 600


@dataclass(frozen=True)
class Kill:
    """After so many seconds, or right after the task's own nth change to a file or folder.

    The clock finds the long waits for git, uv and the compiler. Counting finds the microseconds
    between two renames, which the clock would never hit.
    """

    whole_tree: bool
    seconds: float | None = None
    change: int | None = None


@dataclass(frozen=True)
class Ended:
    code: int
    result: dict[str, Any]
    said: str
    seconds: float
    changes: int
    peak_kib: int  # of the task or of any one program that it waited for

    @property
    def was_killed(self) -> bool:
        return self.code == -signal.SIGKILL


def run_task(project: Any, arguments: Sequence[str], kill: Kill | None = None) -> Ended:
    preload()  # so that no kill is spent on the imports, during which nothing is written
    with tempfile.TemporaryDirectory() as scratch:
        out, err, count = files = [Path(scratch, name) for name in ("out", "err", "count")]
        for file in files:
            file.touch()
        sys.stdout.flush()
        alive, held = os.pipe()
        start = time.perf_counter()
        if (child := os.fork()) == 0:
            _become_task(project, arguments, kill, files)
        os.close(held)
        limit = kill.seconds if kill and kill.seconds is not None else _PATIENCE_SECONDS
        if not select.select([alive], [], [], limit)[0]:
            os.kill(child, signal.SIGSTOP)
            _kill(child, whole_tree=not kill or kill.whole_tree)
        _, status, usage = os.wait4(child, 0)
        seconds, code = time.perf_counter() - start, os.waitstatus_to_exitcode(status)
        os.close(alive)
        result = json.loads(out.read_text() or "{}") if code >= 0 else {}
        changes = int(count.read_text() or 0)
        return Ended(code, result, err.read_text(), seconds, changes, usage.ru_maxrss)


def _kill(task: int, *, whole_tree: bool) -> None:
    """Each program that a task starts leads a process group, which holds what it starts in turn."""
    for child in psutil.Process(task).children() if whole_tree else ():
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
    os.kill(task, signal.SIGKILL)


def _become_task(
    project: Any, arguments: Sequence[str], kill: Kill | None, files: Sequence[Path]
) -> NoReturn:
    changes = itertools.count(1)

    def watch(event: str, details: tuple[Any, ...]) -> None:
        writes = event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR)
        # What rmtree does inside a folder would outnumber all else, so the clock sees to that.
        is_inside = event in ("os.remove", "os.rmdir") and details[1] != -1
        is_change = writes or (event in _CHANGES and not is_inside)
        if is_change and next(changes) == (kill and kill.change):
            # The hook runs before the change, and a profiler at the first call after it.
            sys.setprofile(lambda *_: _kill(os.getpid(), whole_tree=bool(kill and kill.whole_tree)))

    def watched(run: Callable[[], int]) -> int:
        count = os.open(files[2], os.O_WRONLY | os.O_APPEND)
        sys.addaudithook(watch)
        code = run()
        os.write(count, b"%d" % (next(changes) - 1))
        return code

    become_task([*arguments, "--json"], project.root, project.env, files[:2], watched)
