"""Comparing two runs: a confidence interval and a verdict for each workload. No I/O.

A turn is one short timing sample. The turns of one process share its memory layout and thread
placement, so they are not independent. Each process therefore gives one number, and the interval
comes from the spread between processes.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from statistics import fmean, geometric_mean, median, variance
from typing import Literal

from jaxkiln.bench.results import BenchRun, Timing
from jaxkiln.util.errors import InputError

FEWEST_PROCESSES = 3
_MIN_VARIANCE = 0.002**2  # no machine is steadier than this, even if a few times are equal
_MAX_RADIUS = 50.0  # keeps exp() finite
CONFIDENCE = 0.95  # that all intervals of a comparison hold at once
MARGIN = 0.10  # "no change" rules out a change of this size
THRESHOLD = 0.03  # a change counts if all of its interval is beyond this
SEPARATE_THRESHOLD = 0.10  # the same, for runs that were not interleaved
DRIFT = 0.05  # allowed between two separate runs, even if the machine seems unchanged
LARGE = 1.25  # an inconclusive estimate of this ratio makes a large slowdown likely
LARGE_UNBOUNDED = 1.5  # the same with only one or two processes, which can differ by 25%
_BUSY_LOAD = 0.1  # a load that is worth a warning

Processes = Sequence[Sequence[float]]  # the times of each process's turns
Verdict = Literal["regression", "inconclusive", "improvement", "no-change"]
_WORST_FIRST: tuple[Verdict, ...] = ("regression", "inconclusive", "improvement", "no-change")
RowVerdict = Verdict | Literal["failed", "missing", "added", "reference"]


@dataclass(frozen=True)
class Interval:
    """New time over base time. It has no bounds if there were too few processes."""

    ratio: float
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Row:
    """The result of the comparison for one workload."""

    name: str
    verdict: RowVerdict
    change: Interval | None = None
    control: Interval | None = None
    note: str = ""


@dataclass(frozen=True)
class Comparison:
    verdict: Verdict
    interleaved: bool
    threshold: float
    rows: tuple[Row, ...]
    warnings: tuple[str, ...]
    margin: float = MARGIN
    confidence: float = CONFIDENCE

    def named(self, verdict: RowVerdict) -> list[str]:
        """The names of the workloads with this verdict."""
        return [row.name for row in self.rows if row.verdict == verdict]

    def likely_slower(self) -> dict[str, float]:
        """The inconclusive workloads whose best estimate is a large slowdown, with that ratio."""
        return {
            row.name: row.change.ratio
            for row in self.rows
            if row.verdict == "inconclusive"
            and row.change
            and row.change.ratio >= (LARGE if row.change.low else LARGE_UNBOUNDED)
        }


def compare(base: BenchRun, new: BenchRun) -> Comparison:
    """Judge each workload. The overall verdict is the worst of them."""
    olds, news = base.by_name, new.by_name
    _require_comparable(base, new)
    interleaved = base.session == new.session and base.role != new.role
    shared = [name for name in news if name in olds]
    alpha = alpha_for(sum(not (olds[name].reference or news[name].reference) for name in shared))

    def row(name: str) -> Row:
        if gap := _uncomparable_row(name, olds.get(name), news.get(name)):
            return gap
        if interleaved:
            return judge_paired(olds[name], news[name], alpha)
        return _judge_separate(olds[name], news[name], alpha, (base.load, new.load))

    rows = tuple(map(row, news | olds))
    # A workload that could not be compared might have become slower.
    found = {"inconclusive" if r.verdict in ("failed", "missing") else r.verdict for r in rows}
    return Comparison(
        verdict=next((verdict for verdict in _WORST_FIRST if verdict in found), "inconclusive"),
        interleaved=interleaved,
        threshold=THRESHOLD if interleaved else SEPARATE_THRESHOLD,
        rows=rows,
        warnings=tuple(_warnings(base, new, interleaved)),
    )


def alpha_for(workloads: int) -> float:
    """The error rate for each workload, by Bonferroni's correction (valid for any correlation)."""
    return (1 - CONFIDENCE) / max(workloads, 1)


def judge_paired(base: Timing, new: Timing, alpha: float) -> Row:
    """Judge one workload from two interleaved timings. Either may be the one with the control."""
    first, second = (base, new) if base.control else (new, base)
    sides = (first.processes, second.processes, first.control)
    if len({tuple(map(len, side)) for side in sides}) > 1:
        raise InputError(
            "bad-benchmark",
            f"The two results were measured in turns, but their turns of {new.name} do not match.",
            remedy="one of the files was changed; run `bench --against` again.",
        )
    change, control = paired(*sides, alpha)
    if first is new:
        low, high = change.low, change.high
        change = Interval(1 / change.ratio, high and 1 / high, low and 1 / low)
    if new.reference:
        return Row(new.name, "reference", change, control)
    if _verdict(control, THRESHOLD) in ("regression", "improvement"):
        return Row(
            new.name, "inconclusive", change, control, "two copies of the same wheels differ too"
        )
    return Row(new.name, _verdict(change, THRESHOLD), change, control, _note(change))


def alpha_share(processes: int) -> float:
    """The share of the error rate to spend on the interim test after this many processes.

    The shares add up to 1 (alpha spending). So all interim intervals hold at once, and sampling may
    stop at any point.
    """
    look = processes - FEWEST_PROCESSES
    return 5 / ((look + 5) * (look + 6))


def paired(
    base: Processes, new: Processes, control: Processes, alpha: float
) -> tuple[Interval, Interval]:
    """The intervals for new over base and for control over base, from interleaved turns.

    The control is a second copy of the base, which halves the base's share of the noise. The
    control's spread is pure noise, so it sets a lower limit on the interval's width.
    """
    changes, nulls = [], []
    for base_turns, new_turns, control_turns in zip(base, new, control, strict=True):
        changes.append(
            (_log_ratio(base_turns, new_turns) + _log_ratio(control_turns, new_turns)) / 2
        )
        nulls.append(_log_ratio(base_turns, control_turns))
    if (count := len(changes)) < FEWEST_PROCESSES:
        return Interval(math.exp(fmean(changes))), Interval(math.exp(fmean(nulls)))

    alpha *= alpha_share(count)
    observed, null = _variance(changes), _variance(nulls)
    # With equal noise in each process, a change has 3/4 of the variance of a null.
    parts = (observed / 2, 0.75 * null / 2)
    freedom = _degrees_of_freedom(parts, (count, count))
    return (
        _interval(fmean(changes), _radius(max(observed, sum(parts)) / count, freedom, alpha)),
        _interval(fmean(nulls), _radius(null / count, count - 1, alpha)),
    )


def separate(base: Processes, new: Processes, alpha: float, drift: tuple[float, float]) -> Interval:
    """Welch's interval for separately recorded runs, widened downward and upward by `drift`.

    Each process gives the first decile of its turns, since no paired turn cancels the load.
    """
    sides = [[math.log(sorted(turns)[len(turns) // 10]) for turns in side] for side in (base, new)]
    centre, counts = fmean(sides[1]) - fmean(sides[0]), [len(side) for side in sides]
    if min(counts) < FEWEST_PROCESSES:
        return Interval(math.exp(centre))
    parts = [_variance(side) / len(side) for side in sides]
    return _interval(centre, _radius(sum(parts), _degrees_of_freedom(parts, counts), alpha), drift)


def _judge_separate(base: Timing, new: Timing, alpha: float, loads: tuple[float, float]) -> Row:
    """Judge one workload from separate runs, allowing for changes in the machine between them.

    Work that fills the cores takes up to 1 / (1 - load) times as long under a load. So the new
    run's load may fake a slowdown, and the base run's load may hide one.
    """
    slower = 0.0
    if base.yardstick and new.yardstick:
        slower = math.log(geometric_mean(new.yardstick) / geometric_mean(base.yardstick))
    down = math.log1p(DRIFT) + max(slower, 0) - math.log1p(-loads[1])
    up = math.log1p(DRIFT) + max(-slower, 0) - math.log1p(-loads[0])
    change = separate(base.processes, new.processes, alpha, (down, up))
    if new.reference:
        return Row(new.name, "reference", change)
    return Row(new.name, _verdict(change, SEPARATE_THRESHOLD), change, note=_note(change))


def _verdict(change: Interval, threshold: float) -> Verdict:
    if change.low is None or change.high is None:
        return "inconclusive"
    if change.low > 1 + threshold:
        return "regression"
    if change.high < 1 / (1 + threshold):
        return "improvement"
    is_within = change.low > 1 / (1 + MARGIN) and change.high < 1 + MARGIN
    return "no-change" if is_within else "inconclusive"


def _note(change: Interval) -> str:
    return f"fewer than {FEWEST_PROCESSES} processes" if change.low is None else ""


def _uncomparable_row(name: str, base: Timing | None, new: Timing | None) -> Row | None:
    """The row for a workload that cannot be compared, with the reason; otherwise None."""
    for side, timing in (("new", new), ("base", base)):
        if timing and timing.status != "passed":
            return Row(name, "failed", note=f"{timing.status} in the {side} run: {timing.message}")
    if new is None:
        return Row(name, "missing", note="only in the base run")
    if base is None:
        return Row(name, "added", note="only in the new run")
    if base.timed != new.timed:
        note = f"not compared: timed as {base.timed} in the base run and {new.timed} in the new one"
        return Row(name, "inconclusive", note=note)
    return None


def _require_comparable(base: BenchRun, new: BenchRun) -> None:
    if base.backend != new.backend:
        problem = f"The base run used the {base.backend}, and the new one the {new.backend}."
        raise InputError("not-comparable", problem, remedy="give two runs of one backend.")
    if base.by_name.keys().isdisjoint(new.by_name):
        raise InputError(
            "not-comparable",
            f"The runs have no workload in common: the base has {', '.join(base.by_name)}, and "
            f"the new one has {', '.join(new.by_name)}.",
            remedy="run `bench` with the same --only for both.",
        )


def _warnings(base: BenchRun, new: BenchRun, interleaved: bool) -> Iterator[str]:
    before, after = asdict(base.host), asdict(new.host)
    if differences := [f"{k} {before[k]!r} and {v!r}" for k, v in after.items() if v != before[k]]:
        yield f"The hosts differ, which may explain a change: {'; '.join(differences)}."
    for what, old, now in (
        ("Python", base.subject.python, new.subject.python),
        ("NumPy", base.subject.numpy, new.subject.numpy),
    ):
        if old and now and old != now:
            yield f"The base ran with {what} {old}, and the new set with {what} {now}."
    olds = base.by_name
    shared = [timing for timing in new.workloads if timing.name in olds]
    if any(t.seconds and olds[t.name].seconds and not base.like(t) for t in shared):
        yield (
            "Some workloads were not compared, because one run queued their calls and the other "
            "waited for each call. Run `bench` again on the older wheels, or use `bench --against`."
        )
    if edited := [t.name for t in shared if olds[t.name].definition != t.definition]:
        yield f"The code of these workloads was edited between the runs: {', '.join(edited)}."
    if base.session == new.session and not interleaved:
        yield "Both results are from the same run."
    if not interleaved and max(base.load, new.load) > _BUSY_LOAD:
        yield (
            f"Other work took {base.load:.0%} of the cores in the base run and {new.load:.0%} in "
            "the new one, which widens the intervals. `bench --against` copes far better with that."
        )


def _log_ratio(before: Sequence[float], after: Sequence[float]) -> float:
    """The median log ratio of paired turns, which ran back to back under the same load."""
    return median(math.log(b / a) for a, b in zip(before, after, strict=True))


def _variance(values: Sequence[float]) -> float:
    return max(variance(values), _MIN_VARIANCE)


def _degrees_of_freedom(parts: Sequence[float], counts: Sequence[int]) -> float:
    """Satterthwaite's degrees of freedom for a sum of variances."""
    return sum(parts) ** 2 / sum(p**2 / (n - 1) for p, n in zip(parts, counts, strict=True))


def _radius(variance_of_mean: float, freedom: float, alpha: float) -> float:
    from scipy.special import stdtrit  # Student's quantile; scipy.stats takes a second to import

    return min(-float(stdtrit(freedom, alpha / 2)) * math.sqrt(variance_of_mean), _MAX_RADIUS)


def _interval(centre: float, radius: float, drift: tuple[float, float] = (0, 0)) -> Interval:
    bounds = (centre, centre - radius - drift[0], centre + radius + drift[1])
    return Interval(*map(math.exp, bounds))
