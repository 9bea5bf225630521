"""diagnose: the findings in a log, the root cause first, and the error for a failed command."""

import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from textwrap import indent
from typing import IO

from jaxkiln.diagnose.culprit import PatchFiles
from jaxkiln.diagnose.error_lines import ErrorFinder, last_lines
from jaxkiln.diagnose.matching import Block, Matcher, blocks
from jaxkiln.diagnose.ranking import UNKNOWN, UNKNOWN_REMEDY, LogFinding, rank
from jaxkiln.diagnose.reading import read_lines
from jaxkiln.diagnose.rules import NONE, Phrases, Retry, load_rules
from jaxkiln.util.errors import InputError, StepError

(_SUCCESS,) = Phrases.of("Build completed successfully").patterns
_BAD_LOG_REMEDY = "name a readable file with --log=FILE, or pipe the log in with --log=-."


@dataclass(frozen=True)
class Diagnosis:
    """The findings in a log.

    `retry` says how to run the command again so that it may pass. `ending` is the log's last lines.
    """

    findings: tuple[LogFinding, ...]
    retry: Retry | None
    ending: str = ""


def examine(
    log: Path, start: int = 0, *, use_rules: bool = True, patches: Sequence[PatchFiles] = ()
) -> Diagnosis:
    """Diagnose the log's text from byte `start` on."""
    with log.open("rb") as stream:
        if start:
            stream.seek(start)
        return examine_stream(stream, use_rules=use_rules, patches=patches)


def examine_stream(
    stream: IO[bytes], *, use_rules: bool = True, patches: Sequence[PatchFiles] = ()
) -> Diagnosis:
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
    findings, retry = rank(current.hits(), before_success.hits(), errors, patches)
    return Diagnosis(findings, retry, last_lines(block) if block else "")


def explain(
    log: Path,
    *,
    summary: str,
    cause: str,
    remedy: str,
    start: int = 0,
    guess: bool = True,
    use_rules: bool = True,
    patches: Sequence[PatchFiles] = (),
) -> StepError:
    """Build the error for a failed command from its log, read from byte `start`.

    Unless the log shows a specific cause, the error has the given `cause`. With `guess`, it then
    quotes the lines that most likely show the failure, and has the remedy for their kind.
    """
    diagnosis = examine(log, start, use_rules=use_rules, patches=patches)
    findings = [finding for finding in diagnosis.findings if finding.cause != NONE]
    if not findings or findings[0].severity != "error":
        findings.insert(0, LogFinding(UNKNOWN, "error", diagnosis.ending, UNKNOWN_REMEDY))
    root = findings[0]
    is_specific = any(rule.cause == root.cause and rule.rank == "cause" for rule in load_rules())
    if is_specific:
        cause = root.cause
    if is_specific or (guess and (root.cause != UNKNOWN or root.owner)):
        remedy = root.remedy
    is_quoted = (guess or is_specific) and root.evidence not in summary
    evidence = indent(root.evidence, "  ") if is_quoted else ""
    message = "\n".join(filter(None, [summary, evidence, f"The whole log: {log}"]))
    details = {"log": str(log), "findings": [asdict(finding) for finding in findings]}
    return StepError(cause, message, remedy=remedy, details=details)


def diagnose_log(source: str, patches: Sequence[PatchFiles] = ()) -> tuple[LogFinding, ...]:
    """The findings in the log at the path `source`, or on standard input if that is `-`."""
    if source == "-" and sys.stdin is None:
        raise InputError("bad-log", "Standard input is closed.", remedy=_BAD_LOG_REMEDY)
    try:
        if source == "-":
            return examine_stream(sys.stdin.buffer, patches=patches).findings
        return examine(Path(source).expanduser(), patches=patches).findings
    except (OSError, RuntimeError) as error:  # RuntimeError: a ~user that does not exist
        problem = f"Cannot read the log {source}: {getattr(error, 'strerror', None) or error}."
        raise InputError("bad-log", problem, remedy=_BAD_LOG_REMEDY) from error


def _last_success(block: Block) -> int | None:
    numbers = block.lines_with(_SUCCESS, block.own_lines)
    return max((n for n in numbers if not block.is_echo(n)), default=None)
