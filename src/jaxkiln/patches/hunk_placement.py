"""Finding where each hunk belongs in a file, and whether it is already applied.

git takes the nearest match, even if that is a duplicate of the code or the hunk's own result.
"""

import hashlib
import io
import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from functools import cached_property

from jaxkiln.model.patch import FileChange, Hunk

_HEADING = re.compile(rb"[A-Za-z_$]")  # the start of a line that diff may quote after a hunk's @@
_SLACK = 5  # lines around a near match that are compared too
_LONGEST_QUOTE = 120
_NO_CONTEXT = "has no context to show its place"
_FUNCTION = re.compile(rb"\w+\(")


@dataclass(frozen=True)
class Place:
    """A line, counted from 0, where a hunk matches. `done` if its new side matches there."""

    at: int
    done: bool


@dataclass(frozen=True)
class Placement:
    """A hunk and its candidate places. `doubt`, if set, says why none of them can be used."""

    hunk: Hunk
    places: tuple[Place, ...]
    doubt: str = ""

    @property
    def is_done(self) -> bool:
        return not self.doubt and self.places[0].done

    @property
    def is_ambiguous(self) -> bool:
        return bool(self.doubt and self.places)

    @property
    def is_lacking(self) -> bool:
        """Whether the hunk's old side matches, and its new side matches at no candidate place."""
        return bool(self.places) and not any(place.done for place in self.places)


def blob_id(content: bytes) -> str:
    """The id that git gives to a file with this content."""
    return hashlib.sha1(b"blob %d\0%s" % (len(content), content), usedforsecurity=False).hexdigest()


def quoted_line(line: bytes) -> str:
    """A line of source for a message. Its indentation stays, since that may be the difference."""
    text = line.decode(errors="replace").removesuffix("\n")
    return repr(text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}...")


def with_context(hunk: Hunk, most: int) -> Hunk:
    """The hunk with at most that many lines of context on each side."""
    top, bottom = max(hunk.leading - most, 0), max(hunk.trailing - most, 0)
    return replace(
        hunk,
        old_start=hunk.old_start + top,
        new_start=hunk.new_start + top,
        before=hunk.before[top : len(hunk.before) - bottom],
        after=hunk.after[top : len(hunk.after) - bottom],
        leading=hunk.leading - top,
        trailing=hunk.trailing - bottom,
    )


class FileText:
    """A file's lines, searched for the places of hunks.

    If `anchored`, a hunk without trailing context must match at the end of the file, and one that
    starts at line 1 must match there, as in `git apply`.
    """

    def __init__(self, content: bytes, *, anchored: bool) -> None:
        self.lines = tuple(io.BytesIO(content))
        self.id = blob_id(content)
        self.anchored = anchored

    def place(self, change: FileChange) -> list[Placement]:
        """Find the place of each hunk of `change`."""
        # If a hash on git's `index` line is this file's, the stated line numbers are exact.
        for done, known in zip((False, True), change.ids or (), strict=False):
            stated = [Placement(hunk, (_stated_place(hunk, done),)) for hunk in change.hunks]
            if self.id.startswith(known) and all(
                self._matches_at(p.hunk, p.places[0]) for p in stated
            ):
                return stated

        found: list[Placement] = []
        offset, has_moved = 0, False
        for hunk in change.hunks:
            placement = self.place_hunk(hunk, offset)
            # A deletion without context that was already made can only match a duplicate.
            is_bare = not hunk.after and not placement.doubt
            if is_bare and placement.places[0].at != _stated_place(hunk, False).at + offset:
                placement = replace(placement, doubt=_NO_CONTEXT)
            found.append(placement)
            if not placement.doubt:
                offset = placement.places[0].at - _stated_place(hunk, placement.is_done).at
                has_moved |= offset != 0
        # An insertion without context has only a line number. Trust it only at the start or end
        # of the file, or if a later hunk also matches at its stated line.
        last = max((n for n, hunk in enumerate(change.hunks) if hunk.before), default=0)
        for number, placement in enumerate(found):
            if not (placement.hunk.before or placement.doubt or placement.is_done):
                is_confirmed = number < last or placement.places[0].at in (0, len(self.lines))
                if change.ids or has_moved or not is_confirmed:
                    found[number] = replace(placement, doubt=_NO_CONTEXT)
        return found

    def place_hunk(self, hunk: Hunk, offset: int = 0) -> Placement:
        """Find one hunk's place. `offset` is how many lines the previous hunk has moved."""
        old, new = (self._matches(hunk, done) for done in (False, True))
        expected = {Place(_stated_place(hunk, done).at + offset, done) for done in (False, True)}
        if not hunk.before:
            if at_stated_line := expected.intersection(new):
                return Placement(hunk, tuple(at_stated_line))
            old = [Place(min(hunk.old_start + offset, len(self.lines)), False)]
            doubt = _NO_CONTEXT if new or old[0] not in expected else ""
            return Placement(hunk, (*old, *new), doubt)

        places = [place for place in (*old, *new) if self._is_under_heading(hunk, place)]
        if not places:  # the heading may have been reworded
            places = [place for place in (*old, *new) if hunk.has_context or place in expected]
        if not places:
            return Placement(hunk, (), "does not match")
        # The shorter side may be part of the longer one. Drop matches that are only that part.
        longer = new if len(hunk.after) > len(hunk.before) else old
        slack, starts = abs(len(hunk.after) - len(hunk.before)), [place.at for place in longer]
        distinct = [
            place
            for place in places
            if not longer
            or place.done == longer[0].done
            or bisect_left(starts, place.at - slack) == bisect_left(starts, place.at + 1)
        ]
        at_stated_line = expected.intersection(places)
        best = (
            [place for place in distinct if place in at_stated_line] if at_stated_line else distinct
        )
        if len(best) == 1 and not best[0].done and self._may_be_reworded(hunk, best[0]):
            doubt = f"is ambiguous: most of its lines are there already, near line {best[0].at + 1}"
            return Placement(hunk, (best[0], replace(best[0], done=True)), doubt)
        if len(best) == 1 or (best and hunk.has_context and all(place.done for place in best)):
            return Placement(hunk, (best[0],))
        lines = ", ".join(map(str, sorted({place.at + 1 for place in places})[:5]))
        why = "it may be there already, see" if any(p.done for p in places) else "it fits at"
        return Placement(hunk, tuple(places), f"is ambiguous: {why} lines {lines}")

    def first_difference(self, hunk: Hunk) -> str:
        """For a hunk that matches nowhere: how the likeliest place differs from its old lines."""
        votes = Counter[int]()  # for each start; rare lines count more
        for number, line in enumerate(hunk.before):
            places = self._line_numbers[line] if line.strip() else []
            for at in places:
                votes[at - number] += 1000 // len(places)
        if not votes:
            return f"no line of it is in the file, such as {quoted_line(max(hunk.before, key=len))}"
        start = max(votes, key=lambda at: (votes[at], -abs(at + 1 - hunk.old_start)))
        top = max(start - _SLACK, 0)
        window = self.lines[top : start + len(hunk.before) + _SLACK]
        steps = SequenceMatcher(None, hunk.before, window, autojunk=False).get_opcodes()
        for kind, first, last, at, end in steps:
            if kind == "equal" or (kind == "insert" and first in (0, len(hunk.before))):
                continue
            if first == 0:  # the window starts above the hunk
                at = max(at, end - last)
            expected = quoted_line(hunk.before[first])
            if at == end:
                return f"the file lacks {expected} at line {top + at + 1}"
            return f"line {top + at + 1} is {quoted_line(window[at])}, where it expects {expected}"
        return "it is for the start or the end of the file, which has other lines there"

    def patched(self, found: Sequence[Placement]) -> bytes:
        """The file's content with each hunk applied at its first place."""
        parts: list[bytes] = []
        end = 0
        for placement in sorted(found, key=lambda placement: placement.places[0].at):
            parts += (*self.lines[end : placement.places[0].at], *placement.hunk.after)
            end = placement.places[0].at + len(placement.hunk.before)
        return b"".join((*parts, *self.lines[end:]))

    def _matches(self, hunk: Hunk, done: bool) -> list[Place]:
        if not (side := hunk.after if done else hunk.before):
            return []
        rarest = min(range(len(side)), key=lambda n: len(self._line_numbers[side[n]]))
        places = (
            Place(at - rarest, done) for at in self._line_numbers[side[rarest]] if at >= rarest
        )
        return [place for place in places if self._matches_at(hunk, place)]

    def _matches_at(self, hunk: Hunk, place: Place) -> bool:
        side = hunk.after if place.done else hunk.before
        end = place.at + len(side)
        if self.anchored and not hunk.trailing and end != len(self.lines):
            return False
        if self.anchored and hunk.old_start <= 1 and place.at:
            return False
        return self.lines[place.at : end] == side

    def _may_be_reworded(self, hunk: Hunk, place: Place) -> bool:
        """Whether most of the hunk's added lines are already next to `place`.

        If the new side starts or ends with the old side, the hunk still matches after it was
        applied, even if the added lines were edited since.
        """
        size, reach = len(hunk.before), 2 * len(hunk.after)
        if hunk.before == hunk.after[-size:] and hunk.leading:
            beside = self.lines[max(place.at - reach, 0) : place.at]
        elif hunk.before == hunk.after[:size] and hunk.trailing:
            beside = self.lines[place.at + size : place.at + reach]
        else:
            return False
        added = set(hunk.after) - set(hunk.before)
        return 2 * len(added.intersection(beside)) > len(added)

    def _is_under_heading(self, hunk: Hunk, place: Place) -> bool:
        """Whether `place` is under the heading that follows the hunk's @@.

        A function is compared by name only, since its parameters may have changed.
        """
        above = bisect_left(self._headings, place.at)
        heading = self.lines[self._headings[above - 1]] if above else b""
        if function := _FUNCTION.search(hunk.heading):
            return function[0] in _FUNCTION.findall(heading)
        return heading.startswith(hunk.heading)

    @cached_property
    def _line_numbers(self) -> dict[bytes, list[int]]:
        numbers = defaultdict(list)
        for number, line in enumerate(self.lines):
            numbers[line].append(number)
        return numbers

    @cached_property
    def _headings(self) -> list[int]:
        return [number for number, line in enumerate(self.lines) if _HEADING.match(line)]


def _stated_place(hunk: Hunk, done: bool) -> Place:
    """The place that the hunk's @@ line states. For an empty side, that names the line above."""
    start, side = (hunk.new_start, hunk.after) if done else (hunk.old_start, hunk.before)
    return Place(max(start - 1, 0) if side else start, done)
