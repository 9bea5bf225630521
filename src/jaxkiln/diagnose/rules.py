"""The rules in configs/data/causes/, as values. docs/diagnose.md describes the format.

Rules hold phrases and not regular expressions, so none can take more than linear time.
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

ANY_CAUSE = "*"
_CONDITIONS = {"match", "unless", "near", "with", "without", "path_length"}
_RULE_KEYS = _CONDITIONS | {"severity", "retry", "remedy"}
_FOLDED = bytes.maketrans(f"{ascii_uppercase}\\\t".encode(), f"{ascii_lowercase}/ ".encode())
_DROPPED = b"'\"`" + bytes(range(128, 256))


def fold(text: bytes) -> bytes:
    """Take out what differs with the locale and the system: case, quotes, slashes, non-ASCII."""
    return text.translate(_FOLDED, _DROPPED)


@dataclass(frozen=True)
class Wording:
    """Folded pieces of text that stand on one line, in this order."""

    pieces: tuple[bytes, ...]
    words: frozenset[bytes]

    def is_in(self, line: bytes) -> bool:
        at = 0
        for piece in self.pieces:
            if (at := line.find(piece, at)) < 0:
                return False
            at += len(piece)
        return True


@dataclass(frozen=True, eq=False)
class Phrases:
    """Any one of several wordings."""

    wordings: tuple[Wording, ...]

    @classmethod
    def of(cls, *phrases: str) -> "Phrases":
        """In a phrase, `*` stands for any text and `{a|b}` for either a or b."""
        return cls(tuple(wording for phrase in phrases for wording in _wordings(phrase)))

    def are_in(self, line: bytes) -> bool:
        return any(wording.is_in(line) for wording in self.wordings)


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
    path_length: int = 0


@cache
def load_rules() -> tuple[Rule, ...]:
    files = sorted(paths.bundled("configs", "data", "causes").glob("*.toml"))
    return tuple(rule for file in files for rule in parse_rules(file.read_text("utf-8")))


def parse_rules(text: str) -> tuple[Rule, ...]:
    """A cause's variants come before its own row: on one line, the earlier rule wins."""
    table = tomllib.loads(text)
    never = table.get("unless", [])
    rules = []
    for row in table["cause"]:
        cause, variants = row.pop("id"), row.pop("variant", ())
        symptom_of = frozenset(row.pop("symptom_of", ()))
        for variant in variants:
            shared = ("remedy",) if "match" in variant else ("remedy", "match", "unless")
            inherited = {key: row[key] for key in shared if key in row}
            rules.append(_rule(cause, symptom_of, never, inherited | variant))
        rules.append(_rule(cause, symptom_of, never, row))
    return tuple(rules)


def _rule(cause: str, symptom_of: frozenset[str], never: list[str], row: dict[str, Any]) -> Rule:
    severity, retry = row.get("severity", "error"), row.get("retry")
    wrong = [
        *(row.keys() - _RULE_KEYS),
        *({severity} - {*get_args(Severity)}),
        *({retry} - {None, *get_args(Retry)}),
    ]
    if wrong:
        raise ValueError(f"The cause {cause} has an unknown key or value: {wrong[0]}")
    return Rule(
        cause=cause,
        remedy=row["remedy"],
        severity=severity,
        retry=retry,
        symptom_of=symptom_of,
        match=Phrases.of(*row["match"]),
        unless=Phrases.of(*never, *row.get("unless", ())),
        near=Phrases.of(*row["near"]) if "near" in row else None,
        required=tuple(Phrases.of(phrase) for phrase in row.get("with", ())),
        forbidden=Phrases.of(*row.get("without", ())),
        path_length=row.get("path_length", 0),
    )


def _wordings(phrase: str) -> Iterable[Wording]:
    parts = re.split(rb"\{([^{}]*)\}", fold(phrase.encode()))
    choices = (part.split(b"|") if number % 2 else [part] for number, part in enumerate(parts))
    for text in map(b"".join, product(*choices)):
        words = frozenset(re.findall(rb"[a-z]+", text))
        if not words or b"{" in text or b"}" in text:
            raise ValueError(f"The phrase {phrase!r} needs a word, and braces in single pairs")
        yield Wording(tuple(filter(None, text.split(b"*"))), words)
