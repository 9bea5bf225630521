"""Watching a Bazel build for its progress, a full disk, and a missing remote worker."""

import re
import shutil
import socket
import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from jaxkiln.util.errors import HostError
from jaxkiln.util.files import existing_parent, format_size

_COUNTS = re.compile(r"^(?:\x1b\[[\d;]*[A-Za-z]|\r)*\[([\d,]+) / ([\d,]+)\]")
_PREPARING = re.compile(r"(Computing main repo mapping|Loading|Analyzing):|INFO: Analyzed ")
_FINISHED = re.compile(r"Build completed successfully, ([\d,]+) total action")
# Estimate from the recent rate only: cached actions finish very quickly at the start.
_RATE_WINDOW_SECONDS = 600
_PROGRESS = re.compile(r"\[([\d,]+) / [\d,]+\] (.*)")
_PROCESSES = re.compile(r"INFO: [\d,]+ process(?:es)?: (.*)\.")
_CONNECT_SECONDS = 3
_PORTS = {"http": 80, "grpc": 80}
LEAST_DISK_GIB = 0.25


@dataclass(frozen=True)
class Progress:
    """The progress of the current wheel's build. build.py runs Bazel once for each wheel.

    `total` is 0 while Bazel is still fetching and analysing, which can take many minutes.
    """

    wheel: int
    wheels: int
    done: int
    total: int
    elapsed: float
    remaining: float | None
    finished: bool


class Meter:
    """Turns Bazel's output lines into `Progress` reports."""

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
        elif self._samples and (finished := _FINISHED.search(line)):  # old Bazels print it twice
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


class Watch:
    """Reads Bazel's output. `tick` raises when the build should stop."""

    def __init__(
        self, disk: Path, worker_wait: int | None, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._disk, self._worker_wait, self._clock = disk, worker_wait, clock
        self._queued: tuple[str, float] | None = None  # actions done, and when the wait began
        self.actions: Counter[str] = Counter()  # by kind, such as "remote cache hit"

    def read(self, line: str) -> None:
        if progress := _PROGRESS.match(line):
            if "[Sched]" not in progress[2] or re.search(r"[1-9]\d* running", progress[2]):
                self._queued = None
            elif not self._queued or self._queued[0] != progress[1]:
                self._queued = (progress[1], self._clock())
        elif processes := _PROCESSES.match(line):
            self._queued = None
            for count, kind in re.findall(r"(\d+) ([\w -]+)", processes[1]):
                if kind != "internal":
                    self.actions[kind] += int(count)

    def tick(self) -> None:
        require_disk(self._disk)
        wait = self._worker_wait
        if wait and self._queued and self._clock() - self._queued[1] > wait:
            raise HostError(
                "remote-executor-no-worker",
                f"The remote executor answers, but no worker has taken an action for {wait} s.",
                remedy="start a worker for this platform, or drop --remote-executor. If the "
                "workers are only busy, raise --worker-wait.",
            )


def require_disk(path: Path) -> None:
    """Raise if the disk is nearly full. Bazel and git both cope badly with a full disk."""
    usage = shutil.disk_usage(existing_parent(path))
    if usage.free < min(LEAST_DISK_GIB * 2**30, usage.total / 20):
        raise HostError(
            "disk-full",
            f"The disk of {path} is full: {format_size(usage.free)} is free.",
            remedy="free some space, for example with `clean`, or set JAXKILN_HOME to a folder on "
            "a larger disk. Then build again; finished work is kept.",
        )


def why_unreachable(url: str) -> str | None:
    """Try to connect to `url`, and return the error if that fails.

    Bazel itself takes 10 s or more to give up, or fails the build.
    """
    parts = urlsplit(url)
    address = (parts.hostname, parts.port or _PORTS.get(parts.scheme, 443))
    try:
        socket.create_connection(address, _CONNECT_SECONDS).close()
    except (OSError, UnicodeError) as error:
        return str(getattr(error, "strerror", None) or error)
    return None


def _number(text: str) -> int:
    return int(text.replace(",", "") or 0)
