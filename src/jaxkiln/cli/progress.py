"""What a task shows on stderr while it runs. Progress is a bar on a terminal, or else lines."""

from __future__ import annotations

import logging
import sys
import time
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING

from jaxkiln.model.findings import Finding, finding_text
from jaxkiln.util.files import format_size

if TYPE_CHECKING:
    from rich.progress import Progress as Bar

    from jaxkiln.bazel.watch import Progress
    from jaxkiln.model.plan import Plan
    from jaxkiln.smoke.run import Verdict
    from jaxkiln.util.download import OnProgress

log = logging.getLogger(__name__)


def show_plan(plan: Plan, shown: Container[Finding] = ()) -> None:
    """The plan's summary, and its findings other than those already `shown`."""
    from jaxkiln.build.report import plan_summary

    log.info("%s", plan_summary(plan))
    show_findings(finding for finding in plan.findings if finding not in shown)


def show_findings(findings: Iterable[Finding]) -> None:
    for finding in findings:
        log.info("%s", finding_text(finding))


def show_checks(verdict: Verdict) -> None:
    """One line for each check. A message that the error will give is left out."""
    for check in verdict.checks:
        detail = check.message.partition("\n")[0] or check.device or ""
        if verdict.error and check.status != "passed" and detail in verdict.error.message:
            detail = ""
        line = f"{check.status:<8} {check.name:<13} {check.seconds:5.2f} s  {detail}"
        log.info("%s", line.rstrip())


@contextmanager
def build_display() -> Iterator[Callable[[Progress], None]]:
    def show(now: Progress) -> None:
        counts = f"{now.done:,} / {now.total:,} actions" if now.total else "fetching and analysing"
        what = f"wheel {now.wheel} of {now.wheels}: {counts}" if now.wheels > 1 else counts
        estimate = "done" if now.finished else _time_left(now.remaining)
        more = f"{timedelta(seconds=round(now.elapsed))} elapsed, {estimate}"
        display.update(f"{what}, {more}", now.done, now.total, finished=now.finished)

    with _Display(seconds_between_lines=30, is_download=False) as display:
        yield show


@contextmanager
def download_display() -> Iterator[OnProgress]:
    def show(name: str, done: int, total: int | None) -> None:
        label = "" if sys.stderr.isatty() else f"{name}: "  # a bar follows a line with the name
        share = f" of {format_size(total)} ({100 * done // total}%)" if total else ""
        display.update(f"{label}{format_size(done)}{share}", done, total, finished=done == total)

    with _Display(seconds_between_lines=10, is_download=True) as display:
        yield show


def _time_left(seconds: float | None) -> str:
    return (
        "no estimate yet" if seconds is None else f"about {timedelta(seconds=round(seconds))} left"
    )


class _Display(ExitStack):
    """A bar starts at the first update and ends when finished, so that no prompt is drawn over."""

    def __init__(self, *, seconds_between_lines: float, is_download: bool) -> None:
        super().__init__()
        self._pause, self._is_download = seconds_between_lines, is_download
        self._next_line = time.monotonic() + (seconds_between_lines if is_download else 0)
        self._bar: Bar | None = None

    def update(self, text: str, done: int, total: int | None, *, finished: bool) -> None:
        if sys.stderr.isatty():
            bar = self._bar = self._bar or self._start_bar()
            bar.update(bar.task_ids[0], description=text, completed=done, total=total or None)
            if finished:
                self.close()
                self._bar = None
        elif finished or time.monotonic() >= self._next_line:
            self._next_line = time.monotonic() + self._pause
            log.info("%s", text)

    def _start_bar(self) -> Bar:
        from rich import console, progress  # slow to import, and most runs draw no bar

        speed = (progress.TransferSpeedColumn(), progress.TimeRemainingColumn())
        bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            *(speed if self._is_download else ()),
            console=console.Console(stderr=True),
            redirect_stdout=False,
        )
        self.enter_context(bar).add_task("", total=None)
        return bar
