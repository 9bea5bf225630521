"""Finding and stopping programs that have outlived the run that started them."""

import os
import signal
import sys
import time
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import psutil

RUN_VARIABLE = "STARTED_BY_JAXKILN_RUN"  # every program that we start inherits it
_GRACE_SECONDS = 10


def this_run() -> str:
    """A name that no other process has had, which its id alone is not."""
    return _name_of(os.getpid())


@cache
def _name_of(pid: int) -> str:
    return f"{pid}-{os.urandom(6).hex()}"


def stop_orphans_of(run: str) -> bool:
    """Whether there were any. The run may be alive, if its folders have been copied meanwhile."""
    pid = run.partition("-")[0]
    return pid.isdecimal() and not is_running(int(pid)) and stop_marked(RUN_VARIABLE, run)


def stop_marked(variable: str, value: str) -> bool:
    """Stop each process that has that variable, with its children. Whether there was any."""
    import psutil  # slow to import, and only a run after a kill needs it

    marked = set()
    for process in psutil.process_iter(["environ"]):
        if (process.info["environ"] or {}).get(variable) == value:
            marked.add(process)
            with suppress(psutil.Error, OSError):
                marked.update(process.children(recursive=True))
    # SIGINT lets git drop its locks, and Bazel save what it knows of its finished actions.
    gently = signal.SIGTERM if sys.platform == "win32" else signal.SIGINT
    alive = [process for process in marked if process.pid != os.getpid()]
    for number, seconds in ((gently, 2), (signal.SIGTERM, _GRACE_SECONDS), (None, 2)):
        for process in alive:
            with suppress(psutil.Error):
                process.send_signal(number) if number else process.kill()
        deadline = time.monotonic() + seconds
        while (alive := list(filter(_runs, alive))) and time.monotonic() < deadline:
            time.sleep(0.01)
    return bool(marked)


def is_running(pid: int) -> bool:
    import psutil

    try:
        return _runs(psutil.Process(pid))
    except psutil.NoSuchProcess:
        return False


def _runs(process: "psutil.Process") -> bool:
    """In a container, nobody may reap an orphan."""
    import psutil

    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
