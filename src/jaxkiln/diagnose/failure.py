"""The error to raise for a command that has failed."""

from dataclasses import asdict
from pathlib import Path
from textwrap import indent

from jaxkiln.diagnose.examine import NONE, UNKNOWN, examine, unknown
from jaxkiln.util.errors import StepError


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
    """The error to raise, from the log's text after byte `start`.

    If no rule recognises it, `cause` and `remedy` stand; `guess` then quotes the likeliest lines.
    """
    diagnosis = examine(log, start, use_rules=use_rules)
    findings = [finding for finding in diagnosis.findings if finding.cause != NONE]
    if not findings or findings[0].severity != "error":
        findings.insert(0, unknown(diagnosis.ending))
    root = findings[0]
    if root.cause != UNKNOWN:
        cause, remedy = root.cause, root.remedy
    evidence = indent(root.evidence, "  ") if guess or root.cause != UNKNOWN else ""
    message = "\n".join(filter(None, [summary, evidence, f"The whole log: {log}"]))
    details = {"log": str(log), "findings": [asdict(finding) for finding in findings]}
    return StepError(cause, message, remedy=remedy, details=details)
