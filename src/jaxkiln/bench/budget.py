"""Forecasting whether a benchmark's budget is enough for its verdicts. No I/O."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from jaxkiln.bench.comparison import FEWEST_PROCESSES, judge_paired
from jaxkiln.bench.results import Timing

_REPEATS = (2, 3, 4, 6, 8, 12, 16, 24, 32)  # of the samples so far
_RESERVE = 2  # an advice allows for this many times the processes that seem to be needed


@dataclass
class Costs:
    """The seconds that the latest process took."""

    start: float = 0.0  # importing JAX
    visits: dict[str, float] = field(default_factory=dict)  # setting up and timing each workload
    avoidable: float = 0.0  # the part of `visits` that the next process may find in a cache

    def total(self, processes: Mapping[str, int]) -> float:
        """The seconds for that many processes of each workload."""
        visits = sum(self.visits[name] * count for name, count in processes.items())
        return self.start * max(processes.values()) + visits


def processes_to_decide(base: Timing, new: Timing, alpha: float) -> int:
    """How many processes would give a verdict, if later ones were like those so far."""
    for times in _REPEATS:
        longer_base = replace(base, processes=base.processes * times, control=base.control * times)
        longer_new = replace(new, processes=new.processes * times)
        if judge_paired(longer_base, longer_new, alpha).verdict != "inconclusive":
            break
    return len(new.processes) * times


def shortfall(
    budget: float, spent: float, done: int, needed: Mapping[str, int], costs: Costs
) -> str | None:
    """A warning with the flags that would do, if the budget is too small; otherwise None.

    `done` processes have run, and `needed` is how many each undecided workload needs in all.
    """
    more = {name: count - done for name, count in needed.items() if count > done}
    if not more or spent + costs.total(more) - costs.avoidable * min(more.values()) <= budget:
        return None
    ample = {name: _RESERVE * count for name, count in needed.items()}
    enough = spent + costs.total({name: count - done for name, count in ample.items()})
    fitting: dict[str, int] = {}
    for name in sorted(ample, key=lambda name: costs.visits[name] * ample[name]):
        if costs.total(fitting | {name: ample[name]}) <= budget:
            fitting[name] = ample[name]
    if done < FEWEST_PROCESSES:
        reason = f"a verdict needs at least {FEWEST_PROCESSES}"
    else:
        reason = f"at this noise {max(needed, key=needed.__getitem__)} needs about "
        reason += f"{max(needed.values())} processes"
    only = f", or keep the budget with --only={','.join(sorted(fitting))}" if fitting else ""
    return (
        f"The budget of {budget:g} s is probably too small: one process takes "
        f"{costs.total(dict.fromkeys(needed, 1)):.1f} s, and {reason}. "
        f"Try --budget={10 * math.ceil(enough / 10)}{only}."
    )
