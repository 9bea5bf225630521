"""What all tasks share: messages on stderr, one result on stdout, and errors caught once."""

import gc
import io
import logging
import signal
import sys
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from jaxkiln.cli.usage import drop_output
from jaxkiln.util.errors import InputError, InterruptError, KilnError, from_os_error
from jaxkiln.util.secrets import to_json, without_credentials

Flags = Mapping[str, object]


@dataclass(frozen=True)
class Outcome:
    """A task's result, for a program and for a person."""

    data: Mapping[str, object]
    text: str
    error: KilnError | None = None  # for a report that is worth printing although it is a failure


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        _say(prefix + record.getMessage())


def run_task(handler: Callable[[Flags], Outcome], flags: Flags) -> None:
    logger = logging.getLogger("jaxkiln")
    logger.handlers, logger.propagate = [_Messages()], False
    logger.setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as stderr: a code page lacks much
    # By default these would end us and leave Bazel running. Under nohup, SIGHUP stays ignored.
    for name in ("SIGTERM", "SIGHUP", "SIGBREAK"):
        if (number := getattr(signal, name, None)) and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)

    as_json = bool(flags.get("json"))
    try:
        if flags.get("unsupported_dry"):
            raise InputError("usage", "This task has no dry run.", remedy="drop --dry.")
        outcome = handler(flags)
    except (Exception, KeyboardInterrupt) as error:
        sys.exit(fail(_as_kiln_error(error), as_json=as_json))
    gc.freeze()  # spares the exit a tenth of a second of collecting what the imports made
    if outcome.error and as_json:
        outcome.error.details.update(outcome.data)
        sys.exit(fail(outcome.error, as_json=True))
    _show(to_json(outcome.data) if as_json else without_credentials(outcome.text))
    if outcome.error:
        sys.exit(outcome.error.exit_code)


def fail(error: KilnError, *, as_json: bool) -> int:
    """Report an error, and return its exit code."""
    _say(f"error [{error.cause}]: {error}")
    if as_json:
        _show(to_json(error.as_json()))
    return error.exit_code


def _say(message: str) -> None:
    print(without_credentials(message), file=sys.stderr, flush=True)


def _show(result: str) -> None:
    try:
        print(result, flush=True)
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
