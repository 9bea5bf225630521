"""A child process with all that it starts, and finding those that outlive a killed run."""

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

RUN_VARIABLE = "STARTED_BY_JAXKILN_RUN"  # every program that we start inherits it
_GRACE_SECONDS = 10


if TYPE_CHECKING:
    import psutil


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


if sys.platform == "win32":
    import ctypes
    from ctypes.wintypes import HANDLE

    _kernel, _ntdll = ctypes.WinDLL("kernel32"), ctypes.WinDLL("ntdll")
    _kernel.CreateJobObjectW.restype = _kernel.OpenProcess.restype = HANDLE
    _CREATE_SUSPENDED = 0x4
    _TERMINATE_LIMIT_AND_RESUME = 0x1 | 0x100 | 0x800
    _WAIT_SECONDS = 0.2

    class Group:
        """Its members share our console, which gives each of them the user's Ctrl-C."""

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
            """In short waits, because Ctrl-C does not end one."""
            start = time.monotonic()
            while True:
                try:
                    return self.child.communicate(data, _WAIT_SECONDS)
                except subprocess.TimeoutExpired:
                    data = None
                    if timeout is not None and time.monotonic() - start > timeout:
                        raise

        def ask_to_stop(self, reason: BaseException) -> bool:
            """Whether it has been asked. Only the console can, and only with all its processes."""
            return isinstance(reason, KeyboardInterrupt) and bool(_kernel.GetConsoleCP())

        def kill(self) -> None:
            _kernel.TerminateJobObject(self._job, 1)
            with suppress(OSError):
                self.child.kill()  # in case it could not be put into the job

        def release(self) -> None:
            """What still runs, such as Bazel's server, goes on."""
            _kernel.CloseHandle(self._job)

else:

    class Group:
        """One that needs the terminal shares our own group, and only its leader is signalled."""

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
            """The system forgets a process group with its last member."""

        def _send(self, number: int) -> None:
            with suppress(PermissionError):
                try:
                    os.killpg(self.child.pid, number)
                except ProcessLookupError:
                    self.child.send_signal(number)
