"""Asking before a system is changed."""

import select
import sys
import time

from jaxkiln.util.errors import InputError

_PIPE_SECONDS = 2  # a CI job's stdin may stay open, and silent, for ever


def confirm() -> None:
    print("Go on? [y/N] ", end="", file=sys.stderr, flush=True)
    answer = sys.stdin.readline() if _can_answer() else ""
    if not answer.endswith("\n") or not sys.stdin.isatty():
        print(file=sys.stderr)
    if answer.strip().lower() not in ("y", "yes"):
        reason = "The answer was no" if answer else "There is no terminal to ask on"
        remedy = "answer y, or pass --yes."
        raise InputError("not-confirmed", f"{reason}; nothing was changed.", remedy=remedy)


def _can_answer() -> bool:
    if sys.stdin is None or sys.stdin.isatty():
        return sys.stdin is not None
    return _speaks_soon(sys.stdin.fileno())


if sys.platform == "win32":  # where select takes only sockets
    import _winapi
    import msvcrt

    def _speaks_soon(descriptor: int) -> bool:
        deadline = time.monotonic() + _PIPE_SECONDS
        try:
            while not _winapi.PeekNamedPipe(msvcrt.get_osfhandle(descriptor))[0]:
                if time.monotonic() > deadline:
                    return False
                time.sleep(0.05)
        except OSError:  # a file or a closed pipe, and reading neither makes us wait
            pass
        return True

else:

    def _speaks_soon(descriptor: int) -> bool:
        return bool(select.select([descriptor], [], [], _PIPE_SECONDS)[0])
