"""Findings (the errors, warnings and notes from checks), and raising them as one error."""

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


@dataclass(frozen=True)
class Problems:
    """A check's findings, split by whether the request or the host is at fault."""

    of_request: tuple[Finding, ...] = ()
    of_host: tuple[Finding, ...] = ()

    @classmethod
    def in_request(cls, *findings: Finding) -> "Problems":
        return cls(of_request=findings)

    @classmethod
    def in_host(cls, *findings: Finding) -> "Problems":
        return cls(of_host=findings)

    def __add__(self, other: "Problems") -> "Problems":
        return Problems(self.of_request + other.of_request, self.of_host + other.of_host)

    @property
    def all(self) -> tuple[Finding, ...]:
        return self.of_request + self.of_host

    def without_repeats(self) -> "Problems":
        return Problems(tuple(dict.fromkeys(self.of_request)), tuple(dict.fromkeys(self.of_host)))

    def raise_errors(self, *, of_host: bool = True) -> None:
        """Raise one error that lists all errors. Host errors alone raise only if `of_host`."""
        error = combined_error(self.of_request, self.of_host)
        if error and (of_host or errors(self.of_request)):
            raise error


def by_severity(findings: Sequence[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: _ORDER.index(finding.severity))


def errors(findings: Sequence[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity == "error"]


def combined_error(
    of_request: Sequence[Finding], of_host: Sequence[Finding] = ()
) -> KilnError | None:
    """Combine all errors into one exception, or return None if there are none.

    It is an InputError if any error is in the request, and a HostError otherwise.
    """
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
    evidence = finding.evidence.replace("\n", "\n    ")
    lines = [f"{finding.severity} [{finding.cause}]: {evidence}"]
    if remedy := finding.remedy:
        is_error = finding.severity == "error"
        lines.append(f"  To fix: {remedy}" if is_error else f"  {remedy[0].upper()}{remedy[1:]}")
    return "\n".join(lines)
