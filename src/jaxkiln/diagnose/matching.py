"""Finding the first line of a log on which each rule matches, one block at a time."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import accumulate, chain, filterfalse, islice, takewhile
from string import ascii_lowercase

from jaxkiln.diagnose.reading import is_echo, log_level, quoted, without_prefix
from jaxkiln.diagnose.rules import NONE, Pattern, Phrases, Rule, fold

MARGIN = 40  # enough to look past the environment that Bazel prints for a failed action
_LETTERS_ONLY = bytes(byte if chr(byte) in ascii_lowercase else 32 for byte in range(256))
_NEAR_LINES = 8
_BETWEEN_PATHS = bytes.maketrans(b";,=()[]", b" " * 7)
CONTEXT = 3
# Bazel's status lines, which mark the end of an action's output.
_STATUS = re.compile(
    r"INFO: |Loading:|Analyzing:|\[[\d,]+ / |Target //|Starting local Bazel|FAILED:|ERROR: Build "
)
# The command of a failed action, with its environment: long, and may contain secrets.
_COMMAND = re.compile(
    r"\s*(?:$|Use --|[$#] |\(cd |exec env |cd /d |SET \w+=|\w+=.* \\$|.* -o bazel-out/)"
)
# A frame of a traceback, as Python, IPython and pytest print it.
_FRAME = re.compile(r'\s*(?:File "?|\[)?([^\s"]{1,400}\.py)(?:", line |:\d+|\]\(| in )')
_PACKAGE = re.compile(r"(?:site|dist)-packages/(\w+)")

Quotes = dict[int, str]  # lines of evidence, by their numbers


class Block:
    """A chunk of a log. `own_lines` are searched; MARGIN more lines on each side are context."""

    def __init__(self, before: bytes, text: bytes, after: bytes, first: int) -> None:
        self.own_lines = range(first, first + text.count(b"\n"))
        self._first = first - before.count(b"\n")
        self._text = before + text + after
        self._folded = fold(self._text)
        # A log repeats itself, so its distinct words are far quicker to search than its text.
        vocabulary = b" ".join(set(self._folded.translate(_LETTERS_ONLY).split()))
        self._has_word = cache(vocabulary.__contains__)
        self._count = cache(self._folded.count)

    def printed(self, number: int) -> str:
        """The line as its program printed it, without a CI system's prefix."""
        return without_prefix(self._lines[number - self._first])

    def folded(self, number: int) -> bytes:
        index = number - self._first
        return self._folded[self._starts[index] : self._starts[index + 1] - 1]

    def around(self, number: int, before: int, after: int) -> range:
        last = self._first + len(self._lines) - 1
        return range(max(number - before, self._first), min(number + after + 1, last))

    def first(self, phrases: Phrases, lines: range, accept: Callable[[int], bool]) -> int | None:
        """The first of `lines` that contains one of the phrases and passes `accept`."""
        found = None
        for pattern in phrases.patterns:
            number = next(filter(accept, self.lines_with(pattern, lines)), None)
            if number is not None:
                found, lines = number, range(lines.start, number)
        return found

    def lines_with(self, pattern: Pattern, lines: range) -> Iterator[int]:
        if not (lines and self._may_contain(pattern)):
            return
        rarest = min(pattern.pieces, key=self._count)
        at, end = self._starts[lines.start - self._first], self._starts[lines.stop - self._first]
        while (at := self._folded.find(rarest, at, end)) >= 0:
            following = bisect_right(self._starts, at)
            at = self._starts[following]
            if pattern.is_in(self._folded[self._starts[following - 1] : at]):
                yield self._first + following - 1

    def may_contain(self, phrases: Phrases) -> bool:
        return any(map(self._may_contain, phrases.patterns))

    def is_echo(self, number: int) -> bool:
        """Whether the line only shows a command, source code or a compiler's warning."""
        following = self.around(number + 1, 0, 0)
        return is_echo(self.printed(number), self.printed(number + 1) if following else "")

    def without_commands(self, lines: range) -> Iterator[int]:
        return filterfalse(lambda number: _COMMAND.match(self.printed(number)), lines)

    def context(self, number: int) -> Quotes:
        """A few lines on each side of this one, from the output of the same program."""
        lines = self.around(number, MARGIN, MARGIN)
        shown: list[int] = []
        for outward in (range(number - 1, lines.start - 1, -1), range(number + 1, lines.stop)):
            output = self.without_commands(outward)
            shown += islice(
                takewhile(lambda n: not _STATUS.match(self.printed(n)), output), CONTEXT
            )
        return {other: quoted(self.printed(other)) for other in shown}

    def raising_file(self, number: int) -> str:
        """The Python file that raised the exception on this line, or "" if no frame is near."""
        for above in reversed(self.around(number, _NEAR_LINES, -1)):
            frame = _FRAME.match(self.printed(above).replace("\\", "/"))
            # JAX raises from there on behalf of the code that uses a removed name.
            if frame and not frame[1].endswith("/deprecations.py"):
                return frame[1]
        return ""

    def _may_contain(self, pattern: Pattern) -> bool:
        return all(map(self._has_word, pattern.words)) and all(map(self._count, pattern.pieces))

    @cached_property
    def _lines(self) -> list[bytes]:
        return self._text.split(b"\n")

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *accumulate(map((1).__add__, map(len, self._folded.split(b"\n"))))]


@dataclass(frozen=True)
class Hit:
    """The first line on which a rule matched. `text` is that line, in full."""

    rule: Rule
    line: int
    text: str
    quotes: Quotes
    context: Quotes
    raising_file: str


class Matcher:
    """Collects the first hit of each rule in one section of a log."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self._rules = rules
        self._harmless = [rule for rule in rules if rule.cause == NONE]
        self._hits: dict[Rule, Hit] = {}
        self._unseen = {phrases for rule in rules for phrases in (*rule.required, rule.forbidden)}

    def read(self, block: Block, lines: range) -> None:
        for rule in self._rules:
            if rule not in self._hits and (rule.near is None or block.may_contain(rule.near)):
                number = block.first(rule.match, lines, partial(self._applies_at, rule, block))
                if number is not None:
                    self._hits[rule] = _hit(rule, block, number)
        self._unseen = {
            phrases
            for phrases in self._unseen
            if not _occur_outside_commands(phrases, block, lines)
        }

    def absorb(self, later: "Matcher") -> None:
        """Add the results of a later section. Where both have a hit, the earlier one is kept."""
        self._hits = later._hits | self._hits
        self._unseen &= later._unseen

    def hits(self) -> list[Hit]:
        """The hits whose `with` and `without` conditions hold, by line and then by rule order."""
        hits = [
            self._hits[rule]
            for rule in self._rules
            if rule in self._hits
            and self._unseen.isdisjoint(rule.required)
            and rule.forbidden in self._unseen
        ]
        return sorted(hits, key=lambda hit: hit.line)

    def _applies_at(self, rule: Rule, block: Block, number: int) -> bool:
        folded = block.folded(number)
        if _is_excepted(rule, folded) or block.is_echo(number):
            return False
        # The general rules would match much that programs report and then recover from.
        if rule.rank != "cause" and (
            log_level(block.printed(number)) in ("D", "I", "W")
            or any(matches_line(harmless, folded) for harmless in self._harmless)
        ):
            return False
        if rule.cased_regex and not rule.cased_regex.search(_ascii(block.printed(number))):
            return False
        if rule.raised_in and not _may_be_in(block.raising_file(number), rule.raised_in):
            return False
        return rule.near is None or _nearby(rule.near, block, number) is not None


def package_of(file: str) -> str:
    """The installed Python package that holds the file, or ""."""
    found = _PACKAGE.search(file)
    return found[1] if found else ""


def blocks(runs: Iterable[bytes]) -> Iterator[Block]:
    """Group runs of lines into blocks. Each line is in the `own_lines` of exactly one block."""
    before, waiting, first = b"", b"", 0
    for run in chain(runs, [b""]):
        waiting += run
        text, after = _split_margin(waiting) if run else (waiting, b"")
        if text:
            block = Block(before, text, after, first)
            yield block
            before, waiting, first = _split_margin(before + text)[1], after, block.own_lines.stop


def matches_line(rule: Rule, line: bytes) -> bool:
    """Whether a folded line matches the rule, ignoring its conditions on other lines."""
    return rule.match.are_in(line) and not _is_excepted(rule, line)


def _ascii(line: str) -> str:
    return line.encode("ascii", "ignore").decode()


def _may_be_in(file: str, packages: Sequence[str]) -> bool:
    """Whether the file is unknown, or belongs to one of the packages, installed or in a clone."""
    if package := package_of(file):
        return package in packages
    return not file or any(f"/{package}/" in f"/{file}" for package in packages)


def _split_margin(text: bytes) -> tuple[bytes, bytes]:
    """The text before its last MARGIN lines, and those lines."""
    head, *last = text.rsplit(b"\n", MARGIN + 1)
    end = len(head) + 1 if len(last) > MARGIN else 0
    return text[:end], text[end:]


def _is_excepted(rule: Rule, line: bytes) -> bool:
    if rule.path_length:
        # Python doubles the backslashes of a path that it quotes.
        paths = line.replace(b"//", b"/").translate(_BETWEEN_PATHS).split()
        if all(len(path) < rule.path_length for path in paths):
            return True
    return bool(rule.regex and not rule.regex.search(line)) or rule.unless.are_in(line)


def _nearby(phrases: Phrases, block: Block, number: int) -> int | None:
    if phrases.are_in(block.folded(number)):
        return number
    return block.first(phrases, block.around(number, _NEAR_LINES, _NEAR_LINES), lambda _: True)


def _occur_outside_commands(phrases: Phrases, block: Block, lines: range) -> bool:
    return block.first(phrases, lines, lambda n: not block.printed(n).startswith("$ ")) is not None


def _hit(rule: Rule, block: Block, number: int) -> Hit:
    shown = {number: rule.match}
    if rule.near and (other := _nearby(rule.near, block, number)) is not None:
        shown[other] = rule.near
    quotes = {line: _quoted(block, line, phrases) for line, phrases in shown.items()}
    text = block.printed(number)
    return Hit(rule, number, text, quotes, block.context(number), block.raising_file(number))


def _quoted(block: Block, number: int, phrases: Phrases) -> str:
    pattern = next(w for w in phrases.patterns if w.is_in(block.folded(number)))
    line = block.printed(number).strip()
    cues = [piece.decode() for piece in sorted((*pattern.pieces, *pattern.words), key=len)]
    return quoted(line, next((cue for cue in reversed(cues) if cue in line.lower()), ""))
