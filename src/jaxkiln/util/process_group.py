"""Controlling a child process with its descendants, and stopping the orphans of a killed run."""

import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import psutil

RUN_VARIABLE = "STARTED_BY_JAXKILN_RUN"  # every program that we start inherits it
_GRACE_SECONDS = 10


if sys.platform == "win32":
    import ctypes
    from ctypes.wintypes import HANDLE

    _kernel, _ntdll = ctypes.WinDLL("kernel32"), ctypes.WinDLL("ntdll")
    _kernel.CreateJobObjectW.restype = _kernel.OpenProcess.restype = HANDLE
    _CREATE_SUSPENDED = 0x4
    _TERMINATE_LIMIT_AND_RESUME = 0x1 | 0x100 | 0x800
    _WAIT_SECONDS = 0.2

    class Group:
        """A child and its descendants, in a job. They share our console, so each gets Ctrl-C."""

        def __init__(
            self, argv: Sequence[str], env: Mapping[str, str], needs_terminal: bool, **options: Any
        ) -> None:
            # Windows itself would search our PATH and not the command's, and only for an .exe.
            program = shutil.which(argv[0], path=env.get("PATH")) or argv[0]
            # Suspended, so that it starts nothing before it is in the job.
            self.child: subprocess.Popen[bytes] = subprocess.Popen(
                [program, *argv[1:]], env=env, creationflags=_CREATE_SUSPENDED, **options
            )
            self._job = HANDLE(_kernel.CreateJobObjectW(None, None))
            child = HANDLE(_kernel.OpenProcess(_TERMINATE_LIMIT_AND_RESUME, False, self.child.pid))
            try:
                _kernel.AssignProcessToJobObject(self._job, child)
            finally:
                if _ntdll.NtResumeProcess(child):
                    self.child.kill()
                _kernel.CloseHandle(child)

        def communicate(self, data: bytes | None, timeout: float | None) -> tuple[bytes, bytes]:
            """Wait in short steps, because Ctrl-C does not interrupt a wait on Windows."""
            start = time.monotonic()
            while True:
                try:
                    return self.child.communicate(data, _WAIT_SECONDS)
                except subprocess.TimeoutExpired:
                    data = None
                    if timeout is not None and time.monotonic() - start > timeout:
                        raise

        def ask_to_stop(self, reason: BaseException) -> bool:
            """Whether the group got a Ctrl-C. Only the console can send one, to all on it."""
            return isinstance(reason, KeyboardInterrupt) and bool(_kernel.GetConsoleCP())

        def kill(self) -> None:
            _kernel.TerminateJobObject(self._job, 1)
            with suppress(OSError):
                self.child.kill()  # in case it could not be put into the job

        def release(self) -> None:
            """Close the job. Processes that still run, such as Bazel's server, continue."""
            _kernel.CloseHandle(self._job)

else:

    class Group:
        """A child and its descendants, in a new process group.

        A child that needs the terminal stays in our group, and then only the child is signalled.
        """

        def __init__(
            self, argv: Sequence[str], env: Mapping[str, str], needs_terminal: bool, **options: Any
        ) -> None:
            self.child: subprocess.Popen[bytes] = subprocess.Popen(
                argv, env=env, start_new_session=not needs_terminal, **options
            )

        def communicate(self, data: bytes | None, timeout: float | None) -> tuple[bytes, bytes]:
            return self.child.communicate(data, timeout)

        def ask_to_stop(self, reason: BaseException) -> bool:
            self._send(signal.SIGINT)
            return True

        def kill(self) -> None:
            self._send(signal.SIGKILL)

        def release(self) -> None:
            """Nothing to do: a process group ends with its last member."""

        def _send(self, number: int) -> None:
            with suppress(PermissionError):
                try:
                    os.killpg(self.child.pid, number)
                except ProcessLookupError:
                    self.child.send_signal(number)


def this_run() -> str:
    """A unique id for this process. The pid alone is not enough, since pids are reused."""
    return _run_id(os.getpid())


def stop_orphans_of(run: str) -> bool:
    """Stop the programs that a dead run left, and return whether there were any.

    A live run is left alone: its id can turn up in a copy of its folders.
    """
    pid = run.partition("-")[0]
    return pid.isdecimal() and not is_running(int(pid)) and stop_marked(RUN_VARIABLE, run)


def stop_marked(variable: str, value: str) -> bool:
    """Stop each process with `variable=value`, and its children. Return whether there was any."""
    import psutil  # slow to import, and only a run after a kill needs it

    marked = set()
    for process in psutil.process_iter(["environ"]):
        if (process.info["environ"] or {}).get(variable) == value:
            marked.add(process)
            with suppress(psutil.Error, OSError):
                marked.update(process.children(recursive=True))
    # SIGINT lets git drop its locks, and Bazel save what it knows of its finished actions.
    first_signal = signal.SIGTERM if sys.platform == "win32" else signal.SIGINT
    alive = [process for process in marked if process.pid != os.getpid()]
    for number, seconds in ((first_signal, 2), (signal.SIGTERM, _GRACE_SECONDS), (None, 2)):
        for process in alive:
            with suppress(psutil.Error):
                process.send_signal(number) if number else process.kill()
        deadline = time.monotonic() + seconds
        while (alive := list(filter(_is_alive, alive))) and time.monotonic() < deadline:
            time.sleep(0.01)
    return bool(marked)


def is_running(pid: int) -> bool:
    import psutil

    try:
        return _is_alive(psutil.Process(pid))
    except psutil.NoSuchProcess:
        return False


@cache
def _run_id(pid: int) -> str:
    return f"{pid}-{os.urandom(6).hex()}"


def _is_alive(process: "psutil.Process") -> bool:
    """A zombie counts as dead, since a container may have no init process to reap it."""
    import psutil

    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
