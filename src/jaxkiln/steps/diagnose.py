"""Naming the cause of a failure from its log."""

import re
from collections import deque
from collections.abc import Sequence
from pathlib import Path

from jaxkiln.base.errors import StepError
from jaxkiln.base.knowledge import Rule

_ERROR = re.compile(r"(^|: |^fatal )error\b ?:|^(ERROR|FATAL):|^[\w.]*(Error|Exception)\b")
_COMPILER_ERROR = re.compile(r"^\S+[:(]\d+\S* (fatal )?error\b")
_LONGEST_LINE = 600


def explain(
    log: Path,
    rules: Sequence[Rule],
    *,
    summary: str,
    cause: str,
    remedy: str,
    start: int = 0,
    guess: bool = True,
) -> StepError:
    """The error to raise, from the log's text after byte `start`.

    If no rule recognises it, `cause` and `remedy` stand; `guess` then quotes the likeliest line.
    """
    first_error = compiler_error = None
    tail: deque[str] = deque(maxlen=3)
    with log.open(encoding="utf-8", errors="replace") as lines:
        lines.seek(start)
        for line in filter(None, (raw.strip()[:_LONGEST_LINE] for raw in lines)):
            if rule := next((rule for rule in rules if rule.pattern.search(line)), None):
                return _error(rule.cause, summary, [line], rule.remedy, log)
            tail.append(line)
            first_error = first_error or (line if _ERROR.search(line) else None)
            compiler_error = compiler_error or (line if _COMPILER_ERROR.match(line) else None)
    likeliest = compiler_error or first_error
    evidence = [likeliest] if likeliest else list(tail)
    return _error(cause, summary, evidence if guess else [], remedy, log)


def _error(cause: str, summary: str, evidence: Sequence[str], remedy: str, log: Path) -> StepError:
    message = "\n".join([summary, *(f"  {line}" for line in evidence), f"The whole log: {log}"])
    return StepError(cause, message, remedy=remedy, details={"log": str(log)})
