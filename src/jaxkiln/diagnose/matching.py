"""Finding the first line on which each rule holds."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from jaxkiln.diagnose.blocks import Block
from jaxkiln.diagnose.lines import quoted
from jaxkiln.diagnose.rules import Phrases, Rule

_NEAR = 8
_BETWEEN_PATHS = bytes.maketrans(b";,=()[]", b" " * 7)


@dataclass(frozen=True)
class Hit:
    rule: Rule
    line: int
    evidence: str


class Matcher:
    """What the rules have found in one stretch of a log. It keeps one line for each rule."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self._rules = rules
        self._hits: dict[Rule, Hit] = {}
        self._unseen = {phrases for rule in rules for phrases in (*rule.required, rule.forbidden)}

    def read(self, block: Block, lines: range) -> None:
        for rule in self._rules:
            if rule not in self._hits and (rule.near is None or block.may_hold(rule.near)):
                number = block.first(rule.match, lines, partial(_holds, rule, block))
                if number is not None:
                    self._hits[rule] = Hit(rule, number, _evidence(rule, block, number))
        self._unseen = {phrases for phrases in self._unseen if not _occur(phrases, block, lines)}

    def absorb(self, later: "Matcher") -> None:
        self._hits = later._hits | self._hits
        self._unseen &= later._unseen

    def hits(self) -> list[Hit]:
        """In the order of the log; on one line, in the order of the rules."""
        hits = [
            self._hits[rule]
            for rule in self._rules
            if rule in self._hits
            and self._unseen.isdisjoint(rule.required)
            and rule.forbidden in self._unseen
        ]
        return sorted(hits, key=lambda hit: hit.line)


def fits(rule: Rule, line: bytes) -> bool:
    """Whether a folded line is in the rule's wording, whatever stands around it."""
    return rule.match.are_in(line) and not _is_excepted(rule, line)


def _is_excepted(rule: Rule, line: bytes) -> bool:
    if rule.path_length:
        # Python doubles the backslashes of a path that it quotes.
        paths = line.replace(b"//", b"/").translate(_BETWEEN_PATHS).split()
        if all(len(path) < rule.path_length for path in paths):
            return True
    return rule.unless.are_in(line)


def _holds(rule: Rule, block: Block, number: int) -> bool:
    if _is_excepted(rule, block.folded(number)) or block.is_echo(number):
        return False
    return rule.near is None or _nearby(rule.near, block, number) is not None


def _nearby(phrases: Phrases, block: Block, number: int) -> int | None:
    if phrases.are_in(block.folded(number)):
        return number
    return block.first(phrases, block.around(number, _NEAR, _NEAR), lambda _: True)


def _occur(phrases: Phrases, block: Block, lines: range) -> bool:
    return block.first(phrases, lines, lambda n: not block.printed(n).startswith("$ ")) is not None


def _evidence(rule: Rule, block: Block, number: int) -> str:
    shown = {number: rule.match}
    if rule.near and (other := _nearby(rule.near, block, number)) is not None:
        shown[other] = rule.near
    return "\n".join(_quoted(block, line, shown[line]) for line in sorted(shown))


def _quoted(block: Block, number: int, phrases: Phrases) -> str:
    wording = next(w for w in phrases.wordings if w.is_in(block.folded(number)))
    line = block.printed(number).strip()
    cues = [piece.decode() for piece in sorted((*wording.pieces, *wording.words), key=len)]
    return quoted(line, next((cue for cue in reversed(cues) if cue in line.lower()), ""))
