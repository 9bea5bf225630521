"""Loading the rules in configs/data/causes/. docs/development/extending.md describes the format.

Rules find their lines by phrases, in linear time. A regular expression only confirms such a line.
"""

import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from itertools import product
from string import ascii_lowercase, ascii_uppercase
from typing import Any, Literal, get_args

from jaxkiln.config import paths
from jaxkiln.model.kinds import Severity

Retry = Literal["fewer-jobs", "more-heap", "less-heap", "again"]
Rank = Literal["cause", "kind", "summary"]
Lack = Literal[
    "header", "symbol", "library", "command", "module", "attribute", "target", "package", "file"
]

ANY_CAUSE = "*"
NONE = "none"
_ON_THE_LINE = {"match", "unless", "regex", "cased_regex", "path_length"}
_CONDITIONS = _ON_THE_LINE | {"near", "with", "without", "raised_in"}
_RULE_KEYS = _CONDITIONS | {"severity", "retry", "remedy", "lacks", "rank", "blame", "survivable"}
_OF_THE_CAUSE = ("remedy", "lacks", "rank", "blame", "survivable")  # variants inherit these
_FOLDED = bytes.maketrans(f"{ascii_uppercase}\\\t".encode(), f"{ascii_lowercase}/ ".encode())
_DROPPED = b"'\"`" + bytes(range(128, 256))
# After a letter, unless that is what folding leaves of an escaped line break, b'' or a colour code.
_INSIDE_A_WORD = re.compile(rb"(?<=[a-z])(?<!/[nt])(?<!\bb)(?<!\dm)")
_WORD_GOES_ON = re.compile(rb"\w")
_STARTS_A_WORD = re.compile(rb"(?!(?:runtime)?error|exception)[a-z]")  # as in XlaRuntimeError
_CLOSING_QUOTE = re.compile(r"\w'$")


@dataclass(frozen=True)
class Pattern:
    """Folded pieces of text that must appear on one line, in this order."""

    pieces: tuple[bytes, ...]
    words: frozenset[bytes]
    starts_word: bool
    ends_word: bool

    def is_in(self, line: bytes) -> bool:
        at = 0
        for number, piece in enumerate(self.pieces, 1):
            starts = self.starts_word and number == 1
            ends = self.ends_word and number == len(self.pieces)
            while (at := line.find(piece, at)) >= 0 and (
                (starts and _INSIDE_A_WORD.match(line, at))
                or (ends and _WORD_GOES_ON.match(line, at + len(piece)))
            ):
                at += 1
            if at < 0:
                return False
            at += len(piece)
        return True


@dataclass(frozen=True, eq=False)
class Phrases:
    """Alternative patterns. A line matches if it contains any of them."""

    patterns: tuple[Pattern, ...]

    @classmethod
    def of(cls, *phrases: str, at_word_start: bool = False) -> "Phrases":
        """Parse phrases, in which `*` matches any text and `{a|b}` matches a or b.

        A phrase that ends with a closing quote matches only up to the end of a word. With
        `at_word_start`, it matches only from the start of one, unless it begins with `*`.
        """
        return cls(tuple(each for phrase in phrases for each in _patterns(phrase, at_word_start)))

    def are_in(self, line: bytes) -> bool:
        return any(pattern.is_in(line) for pattern in self.patterns)


@dataclass(frozen=True, eq=False)
class Rule:
    """One way in which a cause shows in a log."""

    cause: str
    remedy: str
    severity: Severity
    retry: Retry | None
    symptom_of: frozenset[str]
    match: Phrases
    unless: Phrases
    near: Phrases | None
    required: tuple[Phrases, ...]
    forbidden: Phrases
    path_length: int
    regex: re.Pattern[bytes] | None
    cased_regex: re.Pattern[str] | None
    raised_in: tuple[str, ...]
    rank: Rank
    lacks: Lack | None
    blame: bool
    survivable: bool
    topic: str


def fold(text: bytes) -> bytes:
    """Normalize what varies with the locale and the system: case, quotes, slashes, non-ASCII."""
    return text.translate(_FOLDED, _DROPPED)


@cache
def load_rules() -> tuple[Rule, ...]:
    files = sorted(paths.bundled("configs", "data", "causes").glob("*.toml"))
    return tuple(rule for file in files for rule in parse_rules(file.read_text("utf-8")))


def parse_rules(text: str) -> tuple[Rule, ...]:
    """Parse one file. A cause's variants come first, since on one line the earlier rule wins."""
    table = tomllib.loads(text)
    defaults = {key: table[key] for key in _OF_THE_CAUSE if key in table}
    rules = []
    for given in table["cause"]:
        row = defaults | given
        cause, variants = row.pop("id"), row.pop("variant", ())
        symptom_of = frozenset(row.pop("symptom_of", ()))
        for variant in variants:
            shared = _OF_THE_CAUSE + (() if "match" in variant else ("match", "unless"))
            inherited = {key: row[key] for key in shared if key in row}
            rules.append(_rule(cause, symptom_of, table, inherited | variant))
        rules.append(_rule(cause, symptom_of, table, row))
    return tuple(rules)


def _rule(
    cause: str, symptom_of: frozenset[str], file: dict[str, Any], row: dict[str, Any]
) -> Rule:
    severity, retry = row.get("severity", "error"), row.get("retry")
    rank, lacks = row.get("rank", "cause"), row.get("lacks")
    wrong = [
        *(row.keys() - _RULE_KEYS),
        *({severity} - {*get_args(Severity)}),
        *({retry} - {None, *get_args(Retry)}),
        *({rank} - {*get_args(Rank)}),
        *({lacks} - {None, *get_args(Lack)}),
    ]
    if wrong:
        raise ValueError(f"The cause {cause} has an unknown key or value: {wrong[0]}")
    return Rule(
        cause=cause,
        remedy=row["remedy"],
        severity=severity,
        retry=retry,
        symptom_of=symptom_of,
        match=Phrases.of(*row["match"], at_word_start=True),
        unless=Phrases.of(*file.get("unless", ()), *row.get("unless", ())),
        near=Phrases.of(*row["near"], at_word_start=True) if "near" in row else None,
        required=tuple(Phrases.of(phrase, at_word_start=True) for phrase in row.get("with", ())),
        forbidden=Phrases.of(*row.get("without", ())),
        path_length=row.get("path_length", 0),
        regex=re.compile(row["regex"].encode()) if "regex" in row else None,
        cased_regex=re.compile(row["cased_regex"]) if "cased_regex" in row else None,
        raised_in=tuple(row.get("raised_in", ())),
        rank=rank,
        lacks=lacks,
        blame=row.get("blame", False),
        survivable=row.get("survivable", False),
        topic=file.get("topic", ""),
    )


def _patterns(phrase: str, at_word_start: bool) -> Iterable[Pattern]:
    parts = re.split(r"\{([^{}]*)\}", phrase)
    choices = (part.split("|") if number % 2 else [part] for number, part in enumerate(parts))
    for written in map("".join, product(*choices)):
        text = fold(written.encode())
        words = frozenset(re.findall(rb"[a-z]+", text))
        if not words or b"{" in text or b"}" in text:
            raise ValueError(f"The phrase {phrase!r} needs a word, and braces in single pairs")
        starts_word = at_word_start and bool(_STARTS_A_WORD.match(text))
        ends_word = bool(_CLOSING_QUOTE.match(written[-2:]))
        yield Pattern(tuple(filter(None, text.split(b"*"))), words, starts_word, ends_word)
