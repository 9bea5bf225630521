"""Confidence intervals for a ratio of times. Inside, all is in logarithms.

Turns within a process share its memory layout and its threads' luck, so they are not independent.
Each process therefore gives one number, and the interval comes from the spread between processes.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median, variance

FEWEST_PROCESSES = 3
_FINEST = 0.002**2  # no clock or machine repeats better, whatever a few equal numbers suggest
_WIDEST = 50.0  # keeps exp() finite
Processes = Sequence[Sequence[float]]


@dataclass(frozen=True)
class Interval:
    """New time over base time. It has no bounds if there were too few processes."""

    ratio: float
    low: float | None = None
    high: float | None = None


def share_of_look(processes: int) -> float:
    """The part of the error rate that the look after this many processes may spend.

    The parts of all looks add up to 1. So every interval on the way holds at once, and sampling
    may stop whenever it likes.
    """
    look = processes - FEWEST_PROCESSES
    return 5 / ((look + 5) * (look + 6))


def paired(
    base: Processes, new: Processes, control: Processes, alpha: float
) -> tuple[Interval, Interval]:
    """New against base, and control against base, from turns that were taken side by side.

    The control is the base's wheels again, so it halves the base's part of the noise. Its own
    spread is noise for certain, and the interval is never narrower than that spread warrants.
    """
    changes, nulls = [], []
    for ours, theirs, again in zip(base, new, control, strict=True):
        changes.append((_shift(ours, theirs) + _shift(again, theirs)) / 2)
        nulls.append(_shift(ours, again))
    if (count := len(changes)) < FEWEST_PROCESSES:
        return Interval(math.exp(fmean(changes))), Interval(math.exp(fmean(nulls)))

    alpha *= share_of_look(count)
    own, null = _variance(changes), _variance(nulls)
    # With equal noise in each process, a change has 3/4 of the variance of a null.
    parts = (own / 2, 0.75 * null / 2)
    freedom = _freedom(parts, (count, count))
    return (
        _around(fmean(changes), _radius(max(own, sum(parts)) / count, freedom, alpha)),
        _around(fmean(nulls), _radius(null / count, count - 1, alpha)),
    )


def separate(base: Processes, new: Processes, alpha: float, drift: tuple[float, float]) -> Interval:
    """Welch's interval, widened downward and upward by `drift`.

    With no neighbour to cancel the load, a process is best known by its faster turns.
    """
    sides = [[math.log(sorted(turns)[len(turns) // 10]) for turns in side] for side in (base, new)]
    centre, counts = fmean(sides[1]) - fmean(sides[0]), [len(side) for side in sides]
    if min(counts) < FEWEST_PROCESSES:
        return Interval(math.exp(centre))
    parts = [_variance(side) / len(side) for side in sides]
    return _around(centre, _radius(sum(parts), _freedom(parts, counts), alpha), drift)


def _shift(before: Sequence[float], after: Sequence[float]) -> float:
    """A turn is held against its neighbour in time, which met the same load."""
    return median(math.log(b / a) for a, b in zip(before, after, strict=True))


def _variance(values: Sequence[float]) -> float:
    return max(variance(values), _FINEST)


def _freedom(parts: Sequence[float], counts: Sequence[int]) -> float:
    """Satterthwaite's degrees of freedom for a sum of variances."""
    return sum(parts) ** 2 / sum(p**2 / (n - 1) for p, n in zip(parts, counts, strict=True))


def _radius(variance_of_mean: float, freedom: float, alpha: float) -> float:
    from scipy.special import stdtrit  # Student's quantile; scipy.stats takes a second to import

    return min(-float(stdtrit(freedom, alpha / 2)) * math.sqrt(variance_of_mean), _WIDEST)


def _around(centre: float, radius: float, drift: tuple[float, float] = (0, 0)) -> Interval:
    bounds = (centre, centre - radius - drift[0], centre + radius + drift[1])
    return Interval(*map(math.exp, bounds))
