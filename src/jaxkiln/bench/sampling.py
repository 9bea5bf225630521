"""Generation after generation of processes, until each answer is clear or the time is up."""

import logging
import random
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

from jaxkiln.bench.comparison import alpha_for, judge_paired
from jaxkiln.bench.generation import Generation, Visit
from jaxkiln.bench.intervals import FEWEST_PROCESSES
from jaxkiln.bench.results import Timing
from jaxkiln.bench.workloads import Workload
from jaxkiln.model.common import Command

log = logging.getLogger(__name__)

PROCESSES_ALONE = 10  # for a set that is held against no other
_VISITS_PER_BUDGET = 20  # to each workload, if starting and setting up took no time
_LONGEST_VISIT = 0.3  # seconds a side; more processes are worth more than longer turns
_PATIENCE = 300.0


@dataclass
class Samples:
    """By side, "new" and perhaps "base"; the control's times are part of the base's."""

    timings: dict[str, dict[str, Timing]] = field(default_factory=lambda: {"new": {}, "base": {}})
    numpy: dict[str, str] = field(default_factory=dict)


def sample(
    commands: Mapping[str, Command],
    workloads: Sequence[Workload],
    budget: float,
    log_file: Path,
    patience: float = _PATIENCE,
) -> Samples:
    """`commands` start the workers of "new", or of "new", "base" and "control".

    The first generation is always whole, so that every workload's result is checked.
    """
    samples, waiting, number = Samples(), list(workloads), 0
    deadline = time.monotonic() + budget
    while waiting and (not number or time.monotonic() < deadline):
        number += 1
        log.info("Process %d: %d of %d workloads to go", number, len(waiting), len(workloads))
        seconds = min(budget / _VISITS_PER_BUDGET / len(waiting) / len(commands), _LONGEST_VISIT)
        with log_file.open("ab", buffering=0) as sink, ExitStack() as stack:
            generation = Generation(stack, commands, sink, patience)
            for workload in random.sample(waiting, len(waiting)):
                if number > 1 and time.monotonic() > deadline:
                    break
                _record(samples, workload, generation.visit(workload, commands, seconds))
        samples.numpy |= {side: said["numpy"] for side, said in generation.facts.items() if said}
        waiting = [workload for workload in waiting if not _is_settled(samples, workload.name)]
    return samples


def _record(samples: Samples, workload: Workload, visits: dict[str, Visit]) -> None:
    control = visits.pop("control", None)
    for side, visit in visits.items():
        again = control if side == "base" else None
        before = samples.timings[side].get(workload.name) or Timing(
            name=workload.name, status="failed", definition=workload.definition
        )
        if error := visit.error or (again and again.error):
            after = replace(before, status=error.status, message=str(error))
        else:
            after = replace(
                before,
                status="passed",
                device=visit.facts["device"],
                flops=visit.facts["flops"],
                reference=visit.facts["reference"],
                processes=(*before.processes, _rounded(visit.turns)),
                control=(*before.control, _rounded(again.turns)) if again else (),
                yardstick=(*before.yardstick, *_rounded([visit.facts["yardstick"]])),
            )
        samples.timings[side][workload.name] = after


def _rounded(times: Sequence[float]) -> tuple[float, ...]:
    return tuple(float(f"{seconds:.5g}") for seconds in times)


def _is_settled(samples: Samples, name: str) -> bool:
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
