"""Taking samples from worker processes, in turns, until each comparison is decided.

A side is one of the sets that are measured: "new", "base" or "control".
"""

import json
import logging
import random
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from subprocess import PIPE
from threading import Event, Timer
from typing import IO, Any, cast

from jaxkiln.bench.comparison import FEWEST_PROCESSES, alpha_for, judge_paired
from jaxkiln.bench.results import Status, Timing
from jaxkiln.bench.workloads import Workload
from jaxkiln.model.kinds import Fault
from jaxkiln.util import process
from jaxkiln.util.command import Command

log = logging.getLogger(__name__)

_TURN_SECONDS = 0.005  # short, so that consecutive turns run under the same load
_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 40
PROCESSES_ALONE = 10  # for a set that is not compared with another
_VISITS_PER_BUDGET = 20  # to each workload, if starting and setting up took no time
_LONGEST_VISIT = 0.3  # seconds per side; more processes are worth more than longer turns
_ANSWER_TIMEOUT = 300.0  # seconds without an answer before a worker counts as hung


class WorkerError(Exception):
    def __init__(self, status: Status, message: str, fault: Fault | None = None) -> None:
        super().__init__(message)
        self.status, self.fault = status, fault


@dataclass
class Visit:
    """One process's measurements of one workload. `facts` has the rest of its answers."""

    turns: list[float] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)
    error: WorkerError | None = None


@dataclass
class Samples:
    """The timings by side ("new", "base") and workload. The control's times are in the base's."""

    timings: dict[str, dict[str, Timing]] = field(default_factory=lambda: {"new": {}, "base": {}})
    numpy: dict[str, str] = field(default_factory=dict)


class Worker:
    """One benchmarks/worker.py process. It ends with `stack`, or when its stdin closes."""

    def __init__(self, stack: ExitStack, command: Command, log: IO[bytes], timeout: float) -> None:
        self._group = stack.enter_context(process.started(command, PIPE, PIPE, log))
        self._child = self._group.child
        self._requests = cast(IO[bytes], self._child.stdin)
        self._answers = cast(IO[bytes], self._child.stdout)
        self._timeout = timeout
        self._hung = Event()

    def send(self, do: str, **arguments: object) -> None:
        with suppress(OSError):  # `receive` will say how it died
            self._requests.write(json.dumps({"do": do, **arguments}).encode() + b"\n")
            self._requests.flush()

    def receive(self) -> dict[str, Any]:
        watchdog = Timer(self._timeout, self._kill_as_hung)
        watchdog.daemon = True
        watchdog.start()
        try:
            line = self._answers.readline()
            code = None if line.endswith(b"\n") else self._child.wait()
        finally:
            watchdog.cancel()
        if self._hung.is_set():
            raise WorkerError("hung", f"stopped after {self._timeout:g} s without an answer")
        if code is not None:
            raise WorkerError("crashed", process.describe_exit(code))
        answer: dict[str, Any] = json.loads(line)
        if "error" in answer:
            raise WorkerError("failed", answer["error"], answer["fault"])
        return answer

    def _kill_as_hung(self) -> None:
        self._hung.set()
        self._group.kill()


class Generation:
    """One worker process for each side. Each pass over the workloads starts a new generation."""

    def __init__(
        self, stack: ExitStack, commands: Mapping[str, Command], log: IO[bytes], timeout: float
    ) -> None:
        self._stack, self._commands, self._log, self._timeout = stack, commands, log, timeout
        self._workers: dict[str, Worker] = {}
        self.facts: dict[str, dict[str, Any]] = {}  # each side's answer to "start"
        self.broken: dict[str, WorkerError] = {}  # the sides that cannot import JAX

    def visit(self, workload: Workload, sides: Iterable[str], seconds: float) -> dict[str, Visit]:
        """Sample for about `seconds` per side. All sides that pass get equally many turns."""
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
            self._workers[side] = Worker(self._stack, command, self._log, self._timeout)
        starts = {side: Visit() for side in sides}
        self._ask(starts, "start")
        for side, start in starts.items():
            self.facts[side] = start.facts
            if start.error:
                self.broken[side] = WorkerError(start.error.status, f"import jax: {start.error}")

    def _ask(self, visits: Mapping[str, Visit], do: str, **arguments: object) -> None:
        """Send a request to all sides at once, and collect the answers.

        A process that has died is replaced at the next workload.
        """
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


def sample(
    commands: Mapping[str, Command],
    workloads: Sequence[Workload],
    budget: float,
    log_file: Path,
    timeout: float = _ANSWER_TIMEOUT,
) -> Samples:
    """Sample the workloads until each is decided, or until `budget` seconds have passed.

    `commands` start the workers of "new", or of "new", "base" and "control". The first generation
    always runs to its end, so that every workload's result is checked.
    """
    samples, waiting, number = Samples(), list(workloads), 0
    deadline = time.monotonic() + budget
    while waiting and (not number or time.monotonic() < deadline):
        number += 1
        log.info("Process %d: %d of %d workloads to go", number, len(waiting), len(workloads))
        seconds = min(budget / _VISITS_PER_BUDGET / len(waiting) / len(commands), _LONGEST_VISIT)
        with log_file.open("ab", buffering=0) as sink, ExitStack() as stack:
            generation = Generation(stack, commands, sink, timeout)
            for workload in random.sample(waiting, len(waiting)):
                if number > 1 and time.monotonic() > deadline:
                    break
                _record(samples, workload, generation.visit(workload, commands, seconds))
        samples.numpy |= {side: facts["numpy"] for side, facts in generation.facts.items() if facts}
        waiting = [workload for workload in waiting if not _is_settled(samples, workload.name)]
    return samples


def _shuffled(sides: Iterable[str]) -> list[str]:
    """The sides in random order, so that going first or last favours none."""
    order = list(sides)
    random.shuffle(order)
    return order


def _record(samples: Samples, workload: Workload, visits: dict[str, Visit]) -> None:
    control = visits.pop("control", None)
    for side, visit in visits.items():
        own_control = control if side == "base" else None
        before = samples.timings[side].get(workload.name) or Timing(
            name=workload.name, status="failed", definition=workload.definition
        )
        if error := visit.error or (own_control and own_control.error):
            after = replace(before, status=error.status, message=str(error), fault=error.fault)
        else:
            after = replace(
                before,
                status="passed",
                device=visit.facts["device"],
                flops=visit.facts["flops"],
                reference=visit.facts["reference"],
                processes=(*before.processes, _rounded(visit.turns)),
                control=(*before.control, _rounded(own_control.turns)) if own_control else (),
                yardstick=(*before.yardstick, *_rounded([visit.facts["yardstick"]])),
            )
        samples.timings[side][workload.name] = after


def _rounded(times: Sequence[float]) -> tuple[float, ...]:
    return tuple(float(f"{seconds:.5g}") for seconds in times)


def _is_settled(samples: Samples, name: str) -> bool:
    """Whether the workload needs no more samples."""
    olds, news = samples.timings["base"], samples.timings["new"]
    base, new = olds.get(name), news[name]
    if new.status != "passed" or (base and base.status != "passed"):
        return True
    if base is None:
        return len(new.processes) >= PROCESSES_ALONE
    if len(new.processes) < FEWEST_PROCESSES:
        return False
    alpha = alpha_for(sum(not (t.reference or olds[t.name].reference) for t in news.values()))
    return judge_paired(base, new, alpha).verdict != "inconclusive"
