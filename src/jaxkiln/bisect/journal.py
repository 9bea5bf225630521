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


class Journal:
    """The steps so far, which are saved to a file after each one."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self.steps: list[Step] = []
        if file.exists():
            remedy = "add --restart."
            stored = read_stored(file, _Stored, json.loads, JOURNAL_FORMAT, "bad-journal", remedy)
            self.steps = stored.steps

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
        write_atomically(self._file, json.dumps(asdict(_Stored(JOURNAL_FORMAT, self.steps))))
