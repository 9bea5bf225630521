"""Where in a file each hunk belongs, and whether the file has it already.

git takes the nearest place that fits, even if that is a twin of the code or the hunk's own result.
"""

import hashlib
import io
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from jaxkiln.model.patch import FileChange, Hunk

_HEADING = re.compile(rb"[A-Za-z_$]")  # how a line begins that diff quotes after a hunk's @@
_NO_CONTEXT = "has no context to show its place"
_FUNCTION = re.compile(rb"\w+\(")


@dataclass(frozen=True)
class Place:
    """`done`: what stands at `at` is the hunk's result. Lines count from 0."""

    at: int
    done: bool


@dataclass(frozen=True)
class Placed:
    """A hunk and the places that it may mean. `doubt` is why none of them can be taken."""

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
        """The file has the old lines, and the new ones nowhere that the hunk could mean."""
        return bool(self.places) and not any(place.done for place in self.places)


def blob_id(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0%s" % (len(content), content), usedforsecurity=False).hexdigest()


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


class Text:
    """A file's content. `anchored`: a hunk that lacks context on one side is at the file's edge."""

    def __init__(self, content: bytes, *, anchored: bool) -> None:
        self.lines = tuple(io.BytesIO(content))
        self.id = blob_id(content)
        self.anchored = anchored

    def place(self, change: FileChange) -> list[Placed]:
        # The hashes on git's `index` line show that the line numbers are this very file's.
        for done, known in zip((False, True), change.ids or (), strict=False):
            named = [Placed(hunk, (_named(hunk, done),)) for hunk in change.hunks]
            if self.id.startswith(known) and all(self._holds(p.hunk, p.places[0]) for p in named):
                return named

        found: list[Placed] = []
        offset, has_moved = 0, False
        for hunk in change.hunks:
            placed = self.place_hunk(hunk, offset)
            # If a bare deletion was made already, all that is left to match is a twin.
            is_bare = not hunk.after and not placed.doubt
            if is_bare and placed.places[0].at != _named(hunk, False).at + offset:
                placed = replace(placed, doubt=_NO_CONTEXT)
            found.append(placed)
            if not placed.doubt:
                offset = placed.places[0].at - _named(hunk, placed.is_done).at
                has_moved |= offset != 0
        # Added lines with no context have only their number. Something must bear it out: the
        # file's edge, or a hunk further down that is on its own line too.
        last = max((n for n, hunk in enumerate(change.hunks) if hunk.before), default=0)
        for number, placed in enumerate(found):
            if not (placed.hunk.before or placed.doubt or placed.is_done):
                is_borne_out = number < last or placed.places[0].at in (0, len(self.lines))
                if change.ids or has_moved or not is_borne_out:
                    found[number] = replace(placed, doubt=_NO_CONTEXT)
        return found

    def place_hunk(self, hunk: Hunk, offset: int = 0) -> Placed:
        """`offset` is how far the hunk above it has moved."""
        old, new = (self._fits(hunk, done) for done in (False, True))
        expected = {Place(_named(hunk, done).at + offset, done) for done in (False, True)}
        if not hunk.before:
            if on_its_line := expected.intersection(new):
                return Placed(hunk, tuple(on_its_line))
            old = [Place(min(hunk.old_start + offset, len(self.lines)), False)]
            doubt = _NO_CONTEXT if new or old[0] not in expected else ""
            return Placed(hunk, (*old, *new), doubt)

        places = [place for place in (*old, *new) if self._is_under_heading(hunk, place)]
        if not places:  # the heading may have been reworded
            places = [place for place in (*old, *new) if hunk.has_context or place in expected]
        if not places:
            return Placed(hunk, (), "does not match")
        # One side of a hunk may be a part of the other, and then it fits wherever that one does.
        longer = new if len(hunk.after) > len(hunk.before) else old
        slack, starts = abs(len(hunk.after) - len(hunk.before)), [place.at for place in longer]
        whole = [
            place
            for place in places
            if not longer
            or place.done == longer[0].done
            or bisect_left(starts, place.at - slack) == bisect_left(starts, place.at + 1)
        ]
        on_its_line = expected.intersection(places)
        best = [place for place in whole if place in on_its_line] if on_its_line else whole
        if len(best) == 1 and not best[0].done and self._may_be_reworded(hunk, best[0]):
            doubt = f"is ambiguous: most of its lines are there already, near line {best[0].at + 1}"
            return Placed(hunk, (best[0], replace(best[0], done=True)), doubt)
        if len(best) == 1 or (best and hunk.has_context and all(place.done for place in best)):
            return Placed(hunk, (best[0],))
        lines = ", ".join(map(str, sorted({place.at + 1 for place in places})[:5]))
        why = "it may be there already, see" if any(p.done for p in places) else "it fits at"
        return Placed(hunk, tuple(places), f"is ambiguous: {why} lines {lines}")

    def patched(self, found: Sequence[Placed]) -> bytes:
        parts: list[bytes] = []
        end = 0
        for placed in sorted(found, key=lambda placed: placed.places[0].at):
            parts += (*self.lines[end : placed.places[0].at], *placed.hunk.after)
            end = placed.places[0].at + len(placed.hunk.before)
        return b"".join((*parts, *self.lines[end:]))

    def _fits(self, hunk: Hunk, done: bool) -> list[Place]:
        if not (side := hunk.after if done else hunk.before):
            return []
        rarest = min(range(len(side)), key=lambda n: len(self._numbers[side[n]]))
        places = (Place(at - rarest, done) for at in self._numbers[side[rarest]] if at >= rarest)
        return [place for place in places if self._holds(hunk, place)]

    def _holds(self, hunk: Hunk, place: Place) -> bool:
        side = hunk.after if place.done else hunk.before
        end = place.at + len(side)
        if self.anchored and not hunk.trailing and end != len(self.lines):
            return False
        if self.anchored and hunk.old_start <= 1 and place.at:
            return False
        return self.lines[place.at : end] == side

    def _may_be_reworded(self, hunk: Hunk, place: Place) -> bool:
        """A hunk that ends as its context does fits its own result, even after edits to that."""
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
        """A function is known by its name, since its parameters may have changed."""
        above = bisect_left(self._headings, place.at)
        heading = self.lines[self._headings[above - 1]] if above else b""
        if function := _FUNCTION.search(hunk.heading):
            return function[0] in _FUNCTION.findall(heading)
        return heading.startswith(hunk.heading)

    @cached_property
    def _numbers(self) -> dict[bytes, list[int]]:
        numbers = defaultdict(list)
        for number, line in enumerate(self.lines):
            numbers[line].append(number)
        return numbers

    @cached_property
    def _headings(self) -> list[int]:
        return [number for number, line in enumerate(self.lines) if _HEADING.match(line)]


def _named(hunk: Hunk, done: bool) -> Place:
    """The place that the hunk's first line gives. For an empty side, that is the line above."""
    start, side = (hunk.new_start, hunk.after) if done else (hunk.old_start, hunk.before)
    return Place(max(start - 1, 0) if side else start, done)
