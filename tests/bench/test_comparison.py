"""The statistics, on seeded simulations."""

import math
from collections import Counter
from dataclasses import replace
from random import Random

import pytest

from jaxkiln.bench import comparison
from jaxkiln.bench.comparison import alpha_for, compare, judge_paired
from jaxkiln.bench.results import Timing
from jaxkiln.util.errors import InputError
from tests.support.bench_results import TEMPLATE, first, interleaved, run_of, steady


def looks(timings, workloads=1):
    """The row after each process, as the sampler sees it."""
    for count in range(comparison.FEWEST_PROCESSES, len(timings[0].processes) + 1):
        yield judge_paired(*(first(timing, count) for timing in timings), alpha_for(workloads))


def verdicts(factor, luck, trials=60):
    rng = Random(f"{factor} {luck}")
    rows = (looks(interleaved(rng, factor, 12, luck=luck), workloads=16) for _ in range(trials))
    return Counter(
        next((r.verdict for r in each if r.verdict != "inconclusive"), "inconclusive")
        for each in rows
    )


def pair(base, new):
    return run_of(*base, role="base"), run_of(*new)


def apart(base, new, base_load=0.0, new_load=0.0):
    return compare(run_of(*base, session="earlier", load=base_load), run_of(*new, load=new_load))


def test_the_interim_tests_share_the_error_rate():
    assert 0.999 < sum(map(comparison.alpha_share, range(3, 100_000))) <= 1


def test_all_interim_intervals_hold_at_once():
    rng = Random(1)
    runs = [looks(interleaved(rng, 1.2, 12, luck=0.2)) for _ in range(300)]
    wrong = sum(any(not r.change.low <= 1.2 <= r.change.high for r in run) for run in runs)
    assert 0 < wrong <= 0.05 * len(runs)  # with none at all, they would be needlessly wide


@pytest.mark.parametrize("luck", [0.02, 0.3])
def test_no_false_regression_and_no_false_pass_at_any_noise(luck):
    assert {*verdicts(1.0, luck)} <= {"no-change", "inconclusive"}
    assert {*verdicts(1.2, luck)} <= {"regression", "inconclusive"}


@pytest.mark.parametrize(
    ("factor", "luck", "verdict"),
    [
        (1.5, 0.1, "regression"),
        (1.1, 0.02, "regression"),
        (0.7, 0.05, "improvement"),
        (1.0, 0.02, "no-change"),
        (1.01, 0.0, "no-change"),
        (1.0, 0.3, "inconclusive"),
    ],
)
def test_the_usual_verdict_matches_the_true_change(factor, luck, verdict):
    assert verdicts(factor, luck)[verdict] >= 54


def test_more_workloads_widen_each_interval_and_references_do_not():
    base, new = interleaved(Random(2), 1.0, 8)

    def high(count, **fields):
        more = [[replace(t, name=str(n), **fields) for n in range(count)] for t in (base, new)]
        return compare(*pair([base, *more[0]], [new, *more[1]])).rows[0].change.high

    assert high(0) == high(20, reference=True) < high(1) < high(20)


def test_many_turns_do_not_replace_processes():
    base, new = interleaved(Random(3), 3.0, 2)
    (row,) = compare(*pair([base], [new])).rows
    assert (row.verdict, row.change.low) == ("inconclusive", None) and "processes" in row.note


def test_a_control_that_differs_voids_the_verdict():
    base, new = interleaved(Random(4), 2.0, 10, luck=0.01, control=1.3)
    (row,) = compare(*pair([base], [new])).rows
    assert row.change.low > 1.5 and row.verdict == "inconclusive" and "same wheels" in row.note


def test_swapping_the_files_inverts_the_ratio():
    base, new = pair(*([timing] for timing in interleaved(Random(5), 1.5, 10)))
    there, back = compare(base, new), compare(new, base)
    assert (there.verdict, back.verdict) == ("regression", "improvement")
    assert back.rows[0].change.high == pytest.approx(1 / there.rows[0].change.low)


def test_turns_that_do_not_pair_up_are_refused():
    base, new = interleaved(Random(6), 1.0, 5)
    with pytest.raises(InputError, match="do not match"):
        compare(*pair([base], [first(new, 4)]))


def test_without_drift_separate_runs_get_welchs_interval():
    from scipy import stats  # here, as every worker of both runs collects this file

    base, new = [1.0, 1.3, 0.9, 1.1], [1.4, 2.0, 1.5, 1.2, 1.9, 1.6]
    logs = ([math.log(time) for time in side] for side in (new, base))
    welch = stats.ttest_ind(*logs, equal_var=False).confidence_interval(0.99)
    ours = comparison.separate([[time] for time in base], [[9, time] for time in new], 0.01, (0, 0))
    assert [ours.low, ours.high] == pytest.approx([math.exp(bound) for bound in welch])


@pytest.mark.parametrize(
    ("factor", "machine", "loads", "verdict"),
    [
        (1.0, 1.0, (0, 0), "no-change"),
        (1.5, 1.0, (0.02, 0.02), "regression"),
        (0.5, 1.0, (0, 0), "improvement"),
        (1.12, 1.0, (0, 0), "inconclusive"),  # tight in each run, and yet drift could do it
        (1.5, 1.4, (0, 0), "inconclusive"),  # the whole machine was slower
        (1.0, 0.8, (0, 0), "inconclusive"),  # a faster machine may hide a slowdown
        (1.9, 1.0, (0, 0.5), "inconclusive"),
        (4.0, 1.0, (0, 0.5), "regression"),
        (1.0, 1.0, (0.5, 0), "inconclusive"),
        (1.5, 1.0, (0.5, 0), "regression"),  # a busy base cannot make the new run look slow
    ],
)
def test_separate_runs_allow_for_drift(factor, machine, loads, verdict):
    found = apart([steady("work", 1)], [steady("work", factor, 1e-4 * machine)], *loads)
    assert found.verdict == verdict and not found.interleaved
    assert any("Other work" in warning for warning in found.warnings) == (max(loads) > 0.1)


@pytest.mark.parametrize(
    ("base", "new", "row", "whole"),
    [
        ([steady("x", 1)], [], "missing", "inconclusive"),
        ([], [steady("x", 1)], "added", "no-change"),
        ([Timing(name="x", status="hung")], [steady("x", 1)], "failed", "inconclusive"),
        ([steady("x", 1)], [steady("x", 0.1, status="failed")], "failed", "inconclusive"),
        ([steady("x", 1)], [steady("x", 9, reference=True)], "reference", "no-change"),
    ],
)
def test_what_cannot_be_judged_is_named(base, new, row, whole):
    found = apart([steady("both", 1), *base], [steady("both", 1), *new])
    assert (found.named(row), found.verdict) == (["x"], whole)


def test_other_differences_between_the_runs_give_warnings():
    base = run_of(steady("work", 1), session="earlier")
    assert compare(base, run_of(steady("work", 1))).warnings == ()
    new = run_of(
        steady("work", 1, definition="edited"),
        host=replace(TEMPLATE.host, cores=64),
        subject=replace(TEMPLATE.subject, numpy="1.0"),
    )
    hosts, numpy, edited = compare(base, new).warnings
    assert "hosts differ" in hosts and "cores 2 and 64" in hosts
    assert "NumPy 1.0" in numpy and "edited" in edited
    assert "same run" in compare(base, base).warnings[0]
