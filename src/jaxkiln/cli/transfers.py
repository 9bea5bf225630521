"""Showing downloads: a bar on a terminal, plain lines anywhere else."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from jaxkiln.util.download import OnProgress
from jaxkiln.util.files import in_units

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 10


@contextmanager
def transfer_display() -> Iterator[OnProgress]:
    with ExitStack() as stack:
        yield _Bar(stack).show if sys.stderr.isatty() else _Lines().show


class _Lines:
    def __init__(self) -> None:
        self._last = time.monotonic()

    def show(self, name: str, done: int, total: int | None) -> None:
        if done == total or time.monotonic() - self._last >= _SECONDS_BETWEEN_LINES:
            self._last = time.monotonic()
            share = f" of {in_units(total)} ({100 * done // total}%)" if total else ""
            log.info("%s: %s%s", name, in_units(done), share)


class _Bar:
    """One bar at a time, which ends with its file so that no later prompt is drawn over."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self._name: str | None = None

    def show(self, name: str, done: int, total: int | None) -> None:
        if name != self._name:
            self._start(name)
        self._bar.update(self._task, completed=done, total=total)
        if done == total:
            self._stack.close()

    def _start(self, name: str) -> None:
        from rich import console, progress

        self._stack.close()
        self._name = name
        self._bar = progress.Progress(
            progress.BarColumn(),
            progress.DownloadColumn(),
            progress.TransferSpeedColumn(),
            progress.TimeRemainingColumn(),
            console=console.Console(stderr=True),
            redirect_stdout=False,
        )
        self._task = self._stack.enter_context(self._bar).add_task(name)
