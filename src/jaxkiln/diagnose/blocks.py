"""Searching a log one block at a time, with no Python code run for the ordinary line."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import cache, cached_property
from itertools import accumulate, chain
from string import ascii_lowercase

from jaxkiln.diagnose.lines import as_printed, is_echo
from jaxkiln.diagnose.rules import Phrases, Wording, fold

MARGIN = 12
_LETTERS_ONLY = bytes(byte if chr(byte) in ascii_lowercase else 32 for byte in range(256))


class Block:
    """Lines of a log. `own` numbers those to search; MARGIN more on each side are context."""

    def __init__(self, before: bytes, text: bytes, after: bytes, first: int) -> None:
        self.own = range(first, first + text.count(b"\n"))
        self._first = first - before.count(b"\n")
        self._text = before + text + after
        self._folded = fold(self._text)
        # A log repeats itself, so its distinct words are far quicker to search than its text.
        vocabulary = b" ".join(set(self._folded.translate(_LETTERS_ONLY).split()))
        self._has_word = cache(vocabulary.__contains__)
        self._count = cache(self._folded.count)

    def printed(self, number: int) -> str:
        return as_printed(self._lines[number - self._first])

    def folded(self, number: int) -> bytes:
        index = number - self._first
        return self._folded[self._starts[index] : self._starts[index + 1] - 1]

    def around(self, number: int, before: int, after: int) -> range:
        last = self._first + len(self._lines) - 1
        return range(max(number - before, self._first), min(number + after + 1, last))

    def first(self, phrases: Phrases, lines: range, accept: Callable[[int], bool]) -> int | None:
        """The first of `lines` that holds one of the phrases and is accepted."""
        found = None
        for wording in phrases.wordings:
            number = next(filter(accept, self.holding(wording, lines)), None)
            if number is not None:
                found, lines = number, range(lines.start, number)
        return found

    def holding(self, wording: Wording, lines: range) -> Iterator[int]:
        if not (lines and self._may_hold(wording)):
            return
        rarest = min(wording.pieces, key=self._count)
        at, end = self._starts[lines.start - self._first], self._starts[lines.stop - self._first]
        while (at := self._folded.find(rarest, at, end)) >= 0:
            following = bisect_right(self._starts, at)
            at = self._starts[following]
            if wording.is_in(self._folded[self._starts[following - 1] : at]):
                yield self._first + following - 1

    def may_hold(self, phrases: Phrases) -> bool:
        return any(map(self._may_hold, phrases.wordings))

    def is_echo(self, number: int) -> bool:
        """Whether the line shows a command or source code, or a compiler only warns in it."""
        following = self.around(number + 1, 0, 0)
        return is_echo(self.printed(number), self.printed(number + 1) if following else "")

    def _may_hold(self, wording: Wording) -> bool:
        return all(map(self._has_word, wording.words)) and all(map(self._count, wording.pieces))

    @cached_property
    def _lines(self) -> list[bytes]:
        return self._text.split(b"\n")

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *accumulate(map((1).__add__, map(len, self._folded.split(b"\n"))))]


def blocks(runs: Iterable[bytes]) -> Iterator[Block]:
    """Each line is among the own lines of exactly one block."""
    before, waiting, first = b"", b"", 0
    for run in chain(runs, [b""]):
        waiting += run
        text, after = _split_off(waiting) if run else (waiting, b"")
        if text:
            block = Block(before, text, after, first)
            yield block
            before, waiting, first = _split_off(before + text)[1], after, block.own.stop


def _split_off(text: bytes) -> tuple[bytes, bytes]:
    """The text before its last MARGIN lines, and those lines."""
    head, *last = text.rsplit(b"\n", MARGIN + 1)
    end = len(head) + 1 if len(last) > MARGIN else 0
    return text[:end], text[end:]
