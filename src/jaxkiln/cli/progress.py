"""Showing Bazel's progress: a bar on a terminal, plain lines anywhere else."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta

from jaxkiln.bazel.watch import Progress

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 30
_Show = Callable[[Progress], None]


@contextmanager
def progress_display() -> Iterator[_Show]:
    with ExitStack() as stack:
        yield _Bar(stack).show if sys.stderr.isatty() else _Lines().show


def _counts(progress: Progress) -> str:
    wheel = f"wheel {progress.wheel} of {progress.wheels}: " if progress.wheels > 1 else ""
    if not progress.total:
        return f"{wheel}fetching and analysing"
    return f"{wheel}{progress.done:,} / {progress.total:,} actions"


def _estimate(progress: Progress) -> str:
    if progress.finished:
        return "done"
    if progress.remaining is None:
        return "no estimate yet"
    return f"about {timedelta(seconds=round(progress.remaining))} left"


class _Lines:
    def __init__(self) -> None:
        self._last: Progress | None = None

    def show(self, now: Progress) -> None:
        last = self._last
        is_due = last is None or now.elapsed - last.elapsed >= _SECONDS_BETWEEN_LINES
        if is_due or now.finished:
            self._last = now
            elapsed = timedelta(seconds=round(now.elapsed))
            log.info("%s, %s elapsed, %s", _counts(now), elapsed, _estimate(now))


class _Bar:
    """Drawn from the first report on, so that a build without Bazel never imports rich."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self._draw: _Show | None = None

    def show(self, now: Progress) -> None:
        self._draw = self._draw or self._start()
        self._draw(now)

    def _start(self) -> _Show:
        from rich import console, progress

        bar = progress.Progress(
            "{task.description}",
            progress.BarColumn(),
            progress.TimeElapsedColumn(),
            "{task.fields[estimate]}",
            console=console.Console(stderr=True),
            redirect_stdout=False,
        )
        task = self._stack.enter_context(bar).add_task("", estimate="")

        def draw(now: Progress) -> None:
            # rich stops the clock of a full bar, and there may be another wheel to come.
            is_last = now.finished and now.wheel == now.wheels
            done = now.done if is_last else max(0, min(now.done, now.total - 0.01))
            bar.update(
                task,
                completed=done,
                total=now.total or 1,
                description=_counts(now),
                estimate=_estimate(now),
            )

        return draw
