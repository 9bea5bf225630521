"""From Bazel's output to actions done and an estimate of the time left."""

import re
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

_COUNTS = re.compile(r"^(?:\x1b\[[\d;]*[A-Za-z]|\r)*\[([\d,]+) / ([\d,]+)\]")
_PREPARING = re.compile(r"(Computing main repo mapping|Loading|Analyzing):|INFO: Analyzed ")
_FINISHED = re.compile(r"Build completed successfully, ([\d,]+) total action")
# Cached actions fly by at the start, so only the recent rate says anything.
_RATE_WINDOW_SECONDS = 600


@dataclass(frozen=True)
class Progress:
    """build.py runs Bazel once for each wheel; the counts and the estimate are for this one.

    `total` is 0 while Bazel still fetches and analyses, which can take many minutes.
    """

    wheel: int
    wheels: int
    done: int
    total: int
    elapsed: float
    remaining: float | None
    finished: bool


class Meter:
    def __init__(
        self,
        wheels: int,
        report: Callable[[Progress], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._wheels, self._report, self._clock = wheels, report, clock
        self._start = clock()
        self._wheel = 1
        self._samples: deque[tuple[float, int]] = deque()

    def read(self, line: str) -> None:
        if counts := _COUNTS.match(line):
            self._update(_number(counts[1]), _number(counts[2]), finished=False)
        elif _PREPARING.match(line):
            self._update(0, 0, finished=False)
        elif self._samples and (finished := _FINISHED.search(line)):  # old Bazels say it twice
            self._update(_number(finished[1]), _number(finished[1]), finished=True)
            self._wheel = min(self._wheel + 1, self._wheels)
            self._samples.clear()

    def _update(self, done: int, total: int, *, finished: bool) -> None:
        now = self._clock()
        self._samples.append((now, done))
        while len(self._samples) > 2 and now - self._samples[0][0] > _RATE_WINDOW_SECONDS:
            self._samples.popleft()
        then, done_then = self._samples[0]
        remaining = None
        if finished:
            remaining = 0.0
        elif done > done_then:
            remaining = (total - done) * (now - then) / (done - done_then)
        elapsed = now - self._start
        self._report(Progress(self._wheel, self._wheels, done, total, elapsed, remaining, finished))


def _number(text: str) -> int:
    return int(text.replace(",", "") or 0)
