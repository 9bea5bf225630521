"""Taking samples from worker processes, in turns, until each comparison is decided.

A side is one of the sets that are measured: "new", "base" or "control".
"""

import json
import logging
import math
import random
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median
from subprocess import PIPE
from threading import Event, Timer
from typing import IO, Any, cast

from jaxkiln.bench.budget import Costs, processes_to_decide, shortfall
from jaxkiln.bench.comparison import FEWEST_PROCESSES, THRESHOLD, alpha_for, judge_paired
from jaxkiln.bench.results import Status, Timed, Timing
from jaxkiln.bench.workloads import Workload
from jaxkiln.model.kinds import Fault
from jaxkiln.util import process
from jaxkiln.util.command import Command
from jaxkiln.util.files import remove, scratch_folder

log = logging.getLogger(__name__)

_TURN_SECONDS = 0.005  # short, so that consecutive turns run under the same load
# Seconds of queued calls, against which the one wait hardly counts. A wait costs less on a CPU,
# where a long queue is also more likely to be preempted.
_GPU_QUEUE, _CPU_QUEUE = 0.01, 0.002
_LONGEST_QUEUE = 50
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
    timed: Timed = "waited"
    latencies: tuple[float, ...] = ()  # one, if the calls were queued


@dataclass
class Samples:
    """The timings by side ("new", "base") and workload. The control's times are in the base's."""

    timings: dict[str, dict[str, Timing]] = field(default_factory=lambda: {"new": {}, "base": {}})
    numpy: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Caches:
    """One workload's folders, which last for one run. No side sees those of another."""

    root: Path

    def of(self, side: str) -> dict[str, str]:
        # The paths have equal lengths, since a length can change the memory layout.
        return {kind: str(self.root / kind / side[0]) for kind in ("saved", "compiled")}

    @property
    def has_compiled_code(self) -> bool:
        return any(self.root.glob("compiled/*/*"))

    def drop_compiled_code(self) -> None:
        remove(self.root / "compiled")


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
        self.start_seconds = self.load_seconds = 0.0  # of the latest visit

    def visit(
        self, workload: Workload, sides: Iterable[str], seconds: float, caches: Caches
    ) -> dict[str, Visit]:
        """Sample for about `seconds` per side. All sides that pass get equally many turns."""
        self._log.write(f"== {workload.name}\n".encode(errors="replace"))
        visits = {side: Visit() for side in _shuffled(sides)}
        began = time.monotonic()
        self._start([side for side in visits if side not in {*self._workers, *self.broken}])
        self.start_seconds = time.monotonic() - began
        for side, visit in visits.items():
            visit.error = self.broken.get(side)
        where = {"module": workload.module, "function": workload.function}
        for side in _working(visits):
            self._workers[side].send(
                "load", **where, arguments=workload.arguments, **caches.of(side)
            )
        self._collect(visits)
        self.load_seconds = time.monotonic() - began - self.start_seconds

        calls = self._warm_up(visits)
        end = time.monotonic() + seconds * len(visits)
        for number in range(_MOST_ROUNDS):
            if number >= _FEWEST_ROUNDS and time.monotonic() > end:
                break
            self._round(visits, calls)
            for visit in visits.values():
                if not visit.error:
                    visit.turns.append(visit.facts["seconds"])
        self._ask(visits, "check")
        if queued := {side: visit for side, visit in visits.items() if visit.timed == "queued"}:
            self._round(queued, 1)
            for visit in _working(queued).values():
                visit.latencies = (visit.facts["seconds"],)
        for side, visit in visits.items():
            self._ask({side: visit}, "finish")
        return visits

    def _warm_up(self, visits: Mapping[str, Visit]) -> int:
        """Take turns that are not kept, and return how many calls go before each wait.

        All sides get the same number, so that the wait is the same share of their times.
        """
        self._round(visits, 1)
        facts = [visit.facts for visit in _working(visits).values()]
        if not facts or not all(side["longest_queue"] for side in facts):
            return 1
        for visit in visits.values():
            visit.timed = "queued"
        length = _CPU_QUEUE if facts[0]["device"] == "cpu" else _GPU_QUEUE
        enough = math.ceil(length / min(side["seconds"] for side in facts))
        calls = min(enough, _LONGEST_QUEUE, *(side["longest_queue"] for side in facts))
        if calls > 1:
            self._round(visits, calls)  # the allocator grows to hold the queue's results
        return int(calls)

    def _round(self, visits: Mapping[str, Visit], calls: int) -> None:
        for side in _shuffled(visits):
            self._ask({side: visits[side]}, "sample", seconds=_TURN_SECONDS, calls=calls)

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
        """Send a request to all sides at once, and collect the answers."""
        for side in _working(visits):
            self._workers[side].send(do, **arguments)
        self._collect(visits)

    def _collect(self, visits: Mapping[str, Visit]) -> None:
        """Read each side's answer. A process that has died is replaced at the next workload."""
        for side in _working(visits):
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
    samples, waiting, number, has_warned = Samples(), list(workloads), 0, False
    deadline = time.monotonic() + budget
    with scratch_folder() as scratch:
        caches = {w.name: Caches(scratch / str(place)) for place, w in enumerate(workloads)}
        while waiting and (not number or time.monotonic() < deadline):
            number += 1
            log.info("Process %d: %d of %d workloads to go", number, len(waiting), len(workloads))
            seconds = budget / _VISITS_PER_BUDGET / len(waiting) / len(commands)
            costs = Costs()
            with log_file.open("ab", buffering=0) as sink, ExitStack() as stack:
                generation = Generation(stack, commands, sink, timeout)
                for workload in random.sample(waiting, len(waiting)):
                    if number > 1 and time.monotonic() > deadline:
                        break
                    began, own = time.monotonic(), caches[workload.name]
                    visits = generation.visit(workload, commands, min(seconds, _LONGEST_VISIT), own)
                    _record(samples, workload, visits)
                    if not may_reuse_code(samples, workload.name):
                        own.drop_compiled_code()
                    costs.start += generation.start_seconds
                    costs.visits[workload.name] = (
                        time.monotonic() - began - generation.start_seconds
                    )
                    if number == 1 and own.has_compiled_code:
                        costs.avoidable += generation.load_seconds
            samples.numpy |= {side: f["numpy"] for side, f in generation.facts.items() if f}
            waiting = [workload for workload in waiting if not _is_settled(samples, workload.name)]
            left = deadline - time.monotonic()
            if not has_warned and number <= FEWEST_PROCESSES and (left > 0 or number == 1):
                needed = {w.name: _processes_needed(samples, w.name) for w in waiting}
                if warning := shortfall(budget, budget - left, number, needed, costs):
                    log.warning("%s", warning)
                    has_warned = True
    return samples


def may_reuse_code(samples: Samples, name: str) -> bool:
    """Whether each side's next process may load the code that its last one compiled.

    Autotuning can pick another kernel at each compilation. If processes shared a lucky pick, it
    would look like a real change. So code is reused only while three or more processes, on all
    sides, agree to within the smallest change that counts. From any disagreement on, each compiles.
    """
    timings = [side[name] for side in samples.timings.values() if name in side]
    times = [median(turns) for t in timings for turns in (*t.processes, *t.control)]
    return len(times) >= FEWEST_PROCESSES and max(times) <= min(times) * (1 + THRESHOLD)


def _working(visits: Mapping[str, Visit]) -> dict[str, Visit]:
    return {side: visit for side, visit in visits.items() if not visit.error}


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
                timed=visit.timed,
                latencies=(*before.latencies, *_rounded(visit.latencies)),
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
    return judge_paired(base, new, _alpha(samples)).verdict != "inconclusive"


def _processes_needed(samples: Samples, name: str) -> int:
    """How many processes the workload needs in all, as far as its samples show."""
    base, new = samples.timings["base"].get(name), samples.timings["new"][name]
    if base is None or len(new.processes) < FEWEST_PROCESSES:
        return FEWEST_PROCESSES
    return processes_to_decide(base, new, _alpha(samples))


def _alpha(samples: Samples) -> float:
    olds, news = samples.timings["base"], samples.timings["new"]
    return alpha_for(sum(not (t.reference or olds[t.name].reference) for t in news.values()))
