"""What all tasks share: messages on stderr, one result on stdout, and errors caught once."""

import gc
import io
import logging
import os
import signal
import sys
import traceback
from collections.abc import Callable, Mapping
from typing import NamedTuple

from jaxkiln.util.errors import InterruptError, KilnError, from_os_error


class Outcome(NamedTuple):
    """A task's result, as JSON and as text."""

    data: Mapping[str, object]
    text: str
    error: KilnError | None = None  # set if the task failed, but its result is still to be printed


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        _say(prefix + record.getMessage())


def run_task(body: Callable[[], Outcome], *, as_json: bool = False) -> None:
    """Print the result of `body`. If it fails, report that and exit with the error's code."""
    logger = logging.getLogger("jaxkiln")
    logger.handlers, logger.propagate = [_Messages()], False
    logger.setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as stderr: a code page lacks much
    # By default these would end us and leave Bazel running. Under nohup, SIGHUP stays ignored.
    for name in ("SIGTERM", "SIGHUP", "SIGBREAK"):
        if (number := getattr(signal, name, None)) and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)

    gc.set_threshold(50_000)  # the imports to come leave little garbage to look for
    try:
        outcome = body()
    except (Exception, KeyboardInterrupt) as error:
        sys.exit(fail(_as_kiln_error(error), as_json=as_json))
    gc.freeze()  # spares the exit a tenth of a second of collecting what the imports made
    if outcome.error and as_json:
        outcome.error.details.update(outcome.data)
        sys.exit(fail(outcome.error, as_json=True))
    _show(outcome.data if as_json else outcome.text)
    if outcome.error:
        sys.exit(outcome.error.exit_code)


def fail(error: KilnError, *, as_json: bool) -> int:
    """Report an error, and return its exit code."""
    _say(f"error [{error.cause}]: {error}")
    if as_json:
        _show(error.as_json())
    return error.exit_code


def drop_output() -> None:
    """Discard stdout after its reader has gone, as `head` does, or Python fails again at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _say(message: str) -> None:
    from jaxkiln.util.secrets import without_credentials  # which `--list` need not wait for

    print(without_credentials(message), file=sys.stderr, flush=True)


def _show(result: str | Mapping[str, object]) -> None:
    from jaxkiln.util.secrets import to_json, without_credentials

    try:
        print(
            without_credentials(result) if isinstance(result, str) else to_json(result), flush=True
        )
    except BrokenPipeError:
        drop_output()


def _as_kiln_error(error: BaseException) -> KilnError:
    if isinstance(error, KilnError):
        return error
    if isinstance(error, KeyboardInterrupt):
        return InterruptError()
    if isinstance(error, OSError):
        return from_os_error(error)
    _say("".join(traceback.format_exception(error)).rstrip())
    remedy = "this is a fault in jaxkiln; please report it with the traceback above."
    return KilnError("internal-error", f"{type(error).__name__}: {error}", remedy=remedy)
