"""One generation: a new process for each side, and the turns that they take at each workload."""

import random
import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import IO, Any

from jaxkiln.bench.worker import Worker, WorkerError
from jaxkiln.bench.workloads import Workload
from jaxkiln.model.common import Command

_TURN_SECONDS = 0.005  # short, so that neighbours in time meet the same load
_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 40


@dataclass
class Visit:
    """What one process made of one workload. `facts` is all else that it said."""

    turns: list[float] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)
    error: WorkerError | None = None


class Generation:
    def __init__(
        self, stack: ExitStack, commands: Mapping[str, Command], log: IO[bytes], patience: float
    ) -> None:
        self._stack, self._commands, self._log, self._patience = stack, commands, log, patience
        self._workers: dict[str, Worker] = {}
        self.facts: dict[str, dict[str, Any]] = {}  # what each side said when it started
        self.broken: dict[str, WorkerError] = {}  # the sides that cannot import JAX

    def visit(self, workload: Workload, sides: Iterable[str], seconds: float) -> dict[str, Visit]:
        """Take turns for about `seconds` a side. Those that do not fail get equally many."""
        self._log.write(f"== {workload.name}\n".encode(errors="replace"))
        visits = {side: Visit() for side in _shuffled(sides)}
        self._start([side for side in visits if side not in {*self._workers, *self.broken}])
        for side, visit in visits.items():
            visit.error = self.broken.get(side)
        where = {"module": workload.module, "function": workload.function}
        self._ask(visits, "load", **where, arguments=workload.arguments)

        self._round(visits)  # warms up, and is not kept
        end = time.monotonic() + seconds * len(visits)
        for number in range(_MOST_ROUNDS):
            if number >= _FEWEST_ROUNDS and time.monotonic() > end:
                break
            self._round(visits)
            for visit in visits.values():
                if not visit.error:
                    visit.turns.append(visit.facts["seconds"])
        for side, visit in visits.items():
            self._ask({side: visit}, "finish")
        return visits

    def _round(self, visits: Mapping[str, Visit]) -> None:
        for side in _shuffled(visits):
            self._ask({side: visits[side]}, "sample", seconds=_TURN_SECONDS)

    def _start(self, sides: list[str]) -> None:
        for side in sides:
            command = self._commands[side]
            self._workers[side] = Worker(self._stack, command, self._log, self._patience)
        starts = {side: Visit() for side in sides}
        self._ask(starts, "start")
        for side, start in starts.items():
            self.facts[side] = start.facts
            if start.error:
                self.broken[side] = WorkerError(start.error.status, f"import jax: {start.error}")

    def _ask(self, visits: Mapping[str, Visit], do: str, **arguments: object) -> None:
        """All at once. A process that has died is replaced at the next workload."""
        asked = [side for side, visit in visits.items() if not visit.error]
        for side in asked:
            self._workers[side].send(do, **arguments)
        for side in asked:
            try:
                visits[side].facts |= self._workers[side].receive()
            except WorkerError as error:
                visits[side].error = error
                if error.status != "failed":
                    del self._workers[side]


def _shuffled(sides: Iterable[str]) -> list[str]:
    """Going first or last must not favour a side."""
    order = list(sides)
    random.shuffle(order)
    return order
