import math
import statistics
from itertools import accumulate

from hypothesis import given
from hypothesis import strategies as st

from jaxkiln.bisect.strategy import Search


def run(natives, verdict, built=()):
    """`verdict` gets the position of the Python and the group of the native wheels."""
    groups = list(accumulate(map(int, natives), initial=0))
    known, built, builds = {}, set(built), 0
    while trial := (search := Search(groups, known, built)).next_trial():
        assert trial not in known and trial.lender in (None, *built)
        group = groups[trial.position] if trial.lender is None else trial.lender
        known[trial] = verdict(trial.position, group, groups)
        builds += group not in built
        built |= {group} if known[trial] != "unbuildable" else set()
    return search, builds


def planted(culprit, in_native):
    def verdict(position, group, groups):
        return "bad" if (group >= groups[culprit] if in_native else position >= culprit) else "good"

    return verdict


@st.composite
def histories(draw):
    natives = draw(st.lists(st.booleans(), min_size=1, max_size=60))
    culprit = draw(st.integers(1, len(natives)))
    return natives, culprit, natives[culprit - 1] and draw(st.booleans())


@given(histories(), st.sets(st.integers(0, 60)))
def test_the_culprit_is_found_and_both_sides_of_it_are_tested(history, built):
    natives, culprit, in_native = history
    search, builds = run(natives, planted(culprit, in_native), built)
    assert search.bounds == (culprit - 1, culprit)
    assert (search.known[culprit - 1, None], search.known[culprit, None]) == ("good", "bad")
    assert builds <= (math.log2(sum(natives) + 1) + 2 if in_native else 3)


@given(histories(), st.randoms(use_true_random=False))
def test_wrong_results_on_borrowed_wheels_do_not_change_the_culprit(history, random):
    natives, culprit, in_native = history

    def verdict(position, group, groups):
        if group != groups[position]:
            return random.choice(["good", "bad", "skip"])
        return planted(culprit, in_native)(position, group, groups)

    assert run(natives, verdict)[0].bounds == (culprit - 1, culprit)


@given(histories(), st.sets(st.integers(0, 60)), st.sets(st.integers(0, 30)))
def test_only_untestable_commits_are_left_beside_the_culprit(history, skipped, broken):
    natives, culprit, in_native = history
    failures = []

    def verdict(position, group, groups):
        if group in broken:
            failures.append(group)
            return "unbuildable"
        return (
            "skip" if position in skipped else planted(culprit, in_native)(position, group, groups)
        )

    search = run(natives, verdict)[0]
    good, bad = search.bounds
    assert good < culprit <= bad and len(failures) == len(set(failures))
    assert all(p in skipped or search.groups[p] in broken for p in range(good + 1, bad))


def test_a_test_that_always_passes_or_always_fails_blames_no_commit():
    natives = [number % 5 == 0 for number in range(50)]
    assert run(natives, lambda *_: "good")[0].wrong_end == 50
    assert run(natives, lambda *_: "bad")[0].wrong_end == 0
    search, builds = run(natives, lambda *_: "bad", built={0})
    assert (search.wrong_end, builds) == (0, 0)


def test_the_search_takes_under_half_the_builds_of_plain_bisection():
    natives = [number % 5 == 2 for number in range(200)]
    builds = [run(natives, planted(c, natives[c - 1]))[1] for c in range(1, 201)]
    assert statistics.mean(builds) < math.log2(200) / 2
