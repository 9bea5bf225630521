"""Which commit a bisection tries next. A test takes seconds, and a native build hours.

Commits with the same native inputs form a group, and one build serves them all. Once a group is
built, the Python code of other commits is tried on its native wheels too. Such a borrowed trial is
only a hint for which group to build next. Only a commit that is tested on its own native wheels
narrows the range.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Literal, NamedTuple

# `skip` means that one commit cannot be tested; `unbuildable` applies to its entire group.
Verdict = Literal["good", "bad", "skip", "unbuildable"]


class Trial(NamedTuple):
    position: int
    lender: int | None = None  # the group whose native wheels are borrowed


@dataclass(frozen=True)
class Search:
    """The state of a search along a line of commits, assumed to start good and to end bad."""

    groups: Sequence[int]  # each commit's group number, in rising order
    known: Mapping[Trial, Verdict]
    built: Collection[int]

    @property
    def bounds(self) -> tuple[int, int]:
        """The last good position and the first bad one."""
        bad = min(self._positions("bad", None), default=len(self.groups) - 1)
        return max((p for p in self._positions("good", None) if p < bad), default=0), bad

    @property
    def wrong_end(self) -> int | None:
        """The position of the good end if it tested bad, or of the bad end if it tested good."""
        ends: dict[int, Verdict] = {0: "bad", len(self.groups) - 1: "good"}
        return next((p for p, wrong in ends.items() if self.known.get(Trial(p)) == wrong), None)

    def next_trial(self, *, may_borrow: bool = True) -> Trial | None:
        """The next trial, preferring one that needs no build. None when the search is over."""
        if self.wrong_end is not None:
            return None
        good, bad = self.bounds
        broken = {self.groups[p] for p in self._positions("unbuildable", None)}

        def untried(positions: Iterable[int]) -> list[int]:
            fresh = (p for p in positions if Trial(p) not in self.known)
            return [p for p in fresh if self.groups[p] not in broken]

        # Build an end of the range only when nothing inside the range is left to try.
        ends, inside = untried((bad, good)), untried(range(good + 1, bad))
        for positions in (ends, inside):
            if free := [p for p in positions if self.groups[p] in self.built]:
                return Trial(_middle(free))
        if not inside:
            return Trial(ends[0]) if ends else None
        hinted = self._from_hints(inside) if may_borrow and not self._was_misled() else None
        return hinted or self._next_build(inside)

    def _positions(self, verdict: Verdict, lender: int | None) -> list[int]:
        return [t.position for t, v in self.known.items() if (v, t.lender) == (verdict, lender)]

    def _next_build(self, inside: list[int]) -> Trial:
        """A trial in the middle group. The groups at the ends come last, as they halve nothing."""
        groups = sorted({self.groups[p] for p in inside})
        at_ends = {self.groups[p] for p in self.bounds}
        chosen = _middle([group for group in groups if group not in at_ends] or groups)
        return Trial(_middle([p for p in inside if self.groups[p] == chosen]))

    def _from_hints(self, inside: list[int]) -> Trial | None:
        """Bisect the Python code on one group's native wheels, to guess the culprit cheaply."""
        good, bad = self.bounds
        for near, far, same in ((good, bad, "good"), (bad, good, "bad")):
            lender = self.groups[near]
            if lender not in self.built or lender == self.groups[far]:
                continue
            last_good, first_bad = self._bounds_on_wheels_of(lender)
            if last_good is None or first_bad is None:
                beyond = (
                    t.position for t, v in self.known.items() if (t.lender, v) == (lender, same)
                )
                is_ruled_out = any((p - far) * (far - near) >= 0 for p in beyond)
                if Trial(far, lender) not in self.known and not is_ruled_out:
                    return Trial(far, lender)
                continue
            between = [p for p in inside if last_good < p < first_bad]
            if unknown := [p for p in between if Trial(p, lender) not in self.known]:
                return Trial(_middle(unknown), lender)
            if suspects := [p for p in (first_bad, last_good) if p in inside]:
                return Trial(suspects[0])
        return None

    def _bounds_on_wheels_of(self, lender: int) -> tuple[int | None, int | None]:
        """The last good and the first bad position on one group's native wheels."""

        def seen(verdict: Verdict) -> list[int]:
            own = (p for p in self._positions(verdict, None) if self.groups[p] == lender)
            return [*own, *self._positions(verdict, lender)]

        first_bad = min(seen("bad"), default=None)
        goods = (p for p in seen("good") if first_bad is None or p < first_bad)
        return max(goods, default=None), first_bad

    def _was_misled(self) -> bool:
        """Whether borrowed trials pointed outside the current range.

        That can happen because wheels of two different commits may simply be incompatible.
        """
        good, bad = self.bounds
        lenders = {trial.lender for trial in self.known if trial.lender is not None}
        return any(
            last_good is not None
            and first_bad is not None
            and (first_bad <= good or last_good >= bad)
            for last_good, first_bad in map(self._bounds_on_wheels_of, lenders)
        )


def _middle(numbers: Sequence[int]) -> int:
    """The middle of the longest consecutive run, which stays away from skipped commits."""
    runs = groupby(enumerate(sorted(numbers)), key=lambda pair: pair[1] - pair[0])
    longest = max(([number for _, number in run] for _, run in runs), key=len)
    return longest[len(longest) // 2]
