"""diagnose: the findings in a log, the root cause first, and the error for a failed command."""

import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from textwrap import indent
from typing import IO, get_args

from jaxkiln.diagnose.matching import Block, Hit, Matcher, blocks, matches_line
from jaxkiln.diagnose.reading import read_lines
from jaxkiln.diagnose.rules import ANY_CAUSE, Phrases, Retry, Rule, load_rules
from jaxkiln.diagnose.unknown import Error, ErrorFinder, Kind, last_lines
from jaxkiln.model.findings import Finding
from jaxkiln.model.kinds import Severity
from jaxkiln.util.errors import InputError, StepError

UNKNOWN = "unknown"
NONE = "none"
_UNKNOWN_REMEDY = "no known cause matches; start from this error, and look at your patches first."
_NO_ERROR = Finding(NONE, "note", "The log shows no error.", "nothing needs doing.")
(_SUCCESS,) = Phrases.of("Build completed successfully").patterns
_SEVERITIES = get_args(Severity)
_BAD_LOG_REMEDY = "name a readable file with --log=FILE, or pipe the log in with --log=-."


@dataclass(frozen=True)
class Diagnosis:
    """The findings in a log.

    `retry` says how to run the command again so that it may pass. `ending` is the log's last lines.
    """

    findings: tuple[Finding, ...]
    retry: Retry | None
    ending: str = ""


def examine(log: Path, start: int = 0, *, use_rules: bool = True) -> Diagnosis:
    """Diagnose the log's text from byte `start` on."""
    with log.open("rb") as stream:
        if start:
            stream.seek(start)
        return examine_stream(stream, use_rules=use_rules)


def examine_stream(stream: IO[bytes], *, use_rules: bool = True) -> Diagnosis:
    """Diagnose a log. Without `use_rules`, no cause is named, but harmless lines are skipped."""
    rules = [rule for rule in load_rules() if use_rules or rule.cause == NONE]
    before_success, current, errors = Matcher(rules), Matcher(rules), ErrorFinder(rules)
    block = None
    for block in blocks(read_lines(stream)):
        lines = block.own_lines
        if (success := _last_success(block)) is not None:
            before_success.absorb(current)
            before_success.read(block, range(lines.start, success))
            current, errors = Matcher(rules), ErrorFinder(rules)
            lines = range(success + 1, lines.stop)
        current.read(block, lines)
        errors.read(block, lines)
    diagnosis = _diagnose(current.hits(), before_success.hits(), errors.found)
    return replace(diagnosis, ending=last_lines(block)) if block else diagnosis


def explain(
    log: Path,
    *,
    summary: str,
    cause: str,
    remedy: str,
    start: int = 0,
    guess: bool = True,
    use_rules: bool = True,
) -> StepError:
    """Build the error for a failed command from its log, read from byte `start`.

    If no rule matches, the error has the given `cause` and `remedy`, and with `guess` it quotes the
    lines that most likely show the failure.
    """
    diagnosis = examine(log, start, use_rules=use_rules)
    findings = [finding for finding in diagnosis.findings if finding.cause != NONE]
    if not findings or findings[0].severity != "error":
        findings.insert(0, _unknown_finding(diagnosis.ending))
    root = findings[0]
    if root.cause != UNKNOWN:
        cause, remedy = root.cause, root.remedy
    evidence = indent(root.evidence, "  ") if guess or root.cause != UNKNOWN else ""
    message = "\n".join(filter(None, [summary, evidence, f"The whole log: {log}"]))
    details = {"log": str(log), "findings": [asdict(finding) for finding in findings]}
    return StepError(cause, message, remedy=remedy, details=details)


def diagnose_log(source: str) -> tuple[Finding, ...]:
    """The findings in the log at the path `source`, or on standard input if that is `-`."""
    if source == "-" and sys.stdin is None:
        raise InputError("bad-log", "Standard input is closed.", remedy=_BAD_LOG_REMEDY)
    try:
        if source == "-":
            return examine_stream(sys.stdin.buffer).findings
        return examine(Path(source).expanduser()).findings
    except (OSError, RuntimeError) as error:  # RuntimeError: a ~user that does not exist
        problem = f"Cannot read the log {source}: {getattr(error, 'strerror', None) or error}."
        raise InputError("bad-log", problem, remedy=_BAD_LOG_REMEDY) from error


def _unknown_finding(evidence: str, severity: Severity = "error") -> Finding:
    return Finding(UNKNOWN, severity, evidence, _UNKNOWN_REMEDY)


def _last_success(block: Block) -> int | None:
    numbers = block.lines_with(_SUCCESS, block.own_lines)
    return max((n for n in numbers if not block.is_echo(n)), default=None)


def _diagnose(
    hits: Sequence[Hit], before_success: Sequence[Hit], errors: dict[Kind, Error]
) -> Diagnosis:
    """Rank the hits. Those from before the last successful build are at most warnings."""
    causes = _causes(hits)
    roots = [hit for hit in causes if hit.rule.severity == "error"]
    findings = [_finding(hit) for hit in causes]
    if compile_error := errors.get(Kind.COMPILE):
        fired = (hit.rule for hit in hits if hit.rule.severity == "error")
        if not any(matches_line(rule, compile_error.folded) for rule in fired):
            earlier = sum(root.line < compile_error.line for root in roots)
            findings.insert(earlier, _unknown_finding(compile_error.evidence))
    elif errors and not roots:
        kind = next(kind for kind in Kind if kind in errors)
        findings.append(
            _unknown_finding(errors[kind].evidence, "warning" if kind is Kind.LOGGED else "error")
        )

    named = {finding.cause for finding in findings}
    for finding in (
        _finding(hit) for hit in _causes(before_success) if hit.rule.cause not in named
    ):
        findings.append(
            replace(finding, severity="warning") if finding.severity == "error" else finding
        )
    retry = roots[0].rule.retry if roots and not compile_error else None
    return Diagnosis(_ordered(findings), retry)


def _causes(hits: Sequence[Hit]) -> list[Hit]:
    """The most severe hit of each cause, errors first. A cause replaces its symptoms."""
    most_severe: dict[str, Hit] = {}
    for hit in sorted(hits, key=lambda hit: _SEVERITIES.index(hit.rule.severity)):
        most_severe.setdefault(hit.rule.cause, hit)
    errors = [hit for hit in most_severe.values() if hit.rule.severity == "error"]
    roots = [
        replace(hit, line=min(e.line for e in errors if e is hit or _explains(hit.rule, e.rule)))
        for hit in errors
        if not any(_explains(other.rule, hit.rule) for other in errors)
    ]
    others = [
        hit
        for hit in most_severe.values()
        if hit.rule.severity != "error" and not any(_explains(e.rule, hit.rule) for e in errors)
    ]
    return [*sorted(roots, key=lambda hit: hit.line), *others]


def _explains(cause: Rule, symptom: Rule) -> bool:
    explains_all = ANY_CAUSE in symptom.symptom_of and ANY_CAUSE not in cause.symptom_of
    return explains_all or cause.cause in symptom.symptom_of


def _finding(hit: Hit) -> Finding:
    return Finding(hit.rule.cause, hit.rule.severity, hit.evidence, hit.rule.remedy)


def _ordered(findings: Sequence[Finding]) -> tuple[Finding, ...]:
    """Sort by severity. The cause `none` is listed exactly if there is no error or warning."""
    others = [finding for finding in findings if finding.cause != NONE]
    others.sort(key=lambda finding: _SEVERITIES.index(finding.severity))
    if others and others[0].severity != "note":
        return tuple(others)
    return (next((finding for finding in findings if finding.cause == NONE), _NO_ERROR), *others)
