"""Findings: what a check has to say, and the one error that reports all of them."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

from jaxkiln.model.kinds import Severity
from jaxkiln.util.errors import HostError, InputError, KilnError

_ORDER = ("error", "warning", "note")


@dataclass(frozen=True)
class Finding:
    cause: str
    severity: Severity
    evidence: str
    remedy: str

    @classmethod
    def of(cls, error: KilnError) -> "Finding":
        return cls(error.cause, "error", error.message, error.remedy)


def by_severity(findings: Sequence[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: _ORDER.index(finding.severity))


def errors(findings: Sequence[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity == "error"]


def refusal(of_request: Sequence[Finding], of_host: Sequence[Finding] = ()) -> KilnError | None:
    """All the errors at once. It is bad input if any of them would be an error on every host."""
    findings = by_severity([*of_request, *of_host])
    if not (problems := errors(findings)):
        return None
    message, remedy = problems[0].evidence, problems[0].remedy
    if len(problems) > 1:
        numbered = list(enumerate(problems, 1))
        message = f"There are {len(problems)} problems." + "".join(
            f"\n  {number}. {problem.evidence}" for number, problem in numbered
        )
        remedy = "correct each of them." + "".join(
            f"\n  {number}. {problem.remedy}" for number, problem in numbered
        )
    kind = InputError if errors(of_request) else HostError
    details = {"findings": [asdict(finding) for finding in findings]}
    return kind(problems[0].cause, message, remedy=remedy, details=details)


def finding_text(finding: Finding) -> str:
    remedy = f"\n  {finding.remedy[:1].upper()}{finding.remedy[1:]}" if finding.remedy else ""
    evidence = finding.evidence.replace("\n", "\n    ")
    return f"{finding.severity} [{finding.cause}]: {evidence}{remedy}"
