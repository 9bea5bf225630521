"""The results of an unfinished bisection, from which the same command resumes."""

import json
import logging
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import NamedTuple

from jaxkiln.bisect.strategy import Verdict
from jaxkiln.config.formats import read_stored
from jaxkiln.model.kinds import CommitId, ReleaseNumber
from jaxkiln.util.files import write_atomically

log = logging.getLogger(__name__)

JOURNAL_FORMAT = 1


class Point(NamedTuple):
    """A JAX commit to test, with an XLA commit if that replaces the pinned one."""

    commit: str
    xla: str | None = None


@dataclass(frozen=True, kw_only=True)
class Step:
    """The result of testing one point.

    `lender` is the commit whose native wheels were borrowed for the test, if any. `release` is the
    version of the published native wheels, in a search that compiles nothing.
    """

    commit: CommitId
    xla: CommitId | None
    lender: CommitId | None
    verdict: Verdict
    reason: str
    log: str | None
    compiled: bool
    release: ReleaseNumber | None = None

    @property
    def point(self) -> Point:
        return Point(self.commit, self.xla)


@dataclass(frozen=True)
class _Stored:
    format: int
    steps: list[Step]
    workloads: tuple[str, ...] = ()


class Journal:
    """The steps so far, which are saved to a file after each one.

    `workloads` are the hashes of the benchmark's files, which also say how calls are timed. Steps
    that were judged with other ones are dropped.
    """

    def __init__(self, file: Path, workloads: tuple[str, ...] = ()) -> None:
        self._file, self._workloads = file, workloads
        self.steps: list[Step] = []
        if file.exists():
            remedy = "add --restart."
            stored = read_stored(file, _Stored, json.loads, JOURNAL_FORMAT, "bad-journal", remedy)
            if stored.workloads == workloads:
                self.steps = stored.steps
            else:
                log.warning(
                    "Starting again: the workloads, or the way they are timed, have changed since "
                    "the earlier steps."
                )

    def find(self, point: Point, lender: str | None = None) -> Step | None:
        return next(
            (step for step in self.steps if (step.point, step.lender) == (point, lender)), None
        )

    def infer(self, point: Point, *, like: Point) -> None:
        """Copy the result of `like` to `point`, which has the same code and needs no test."""
        if (step := self.find(like)) and not self.find(point):
            reason = f"the same code as {like.commit:.9}"
            self.add(
                replace(step, commit=point.commit, xla=point.xla, reason=reason, compiled=False)
            )

    def add(self, step: Step) -> None:
        self.steps.append(step)
        stored = _Stored(JOURNAL_FORMAT, self.steps, self._workloads)
        write_atomically(self._file, json.dumps(asdict(stored)))
