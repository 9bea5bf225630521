"""From the rules' hits and the error lines to findings, with the root cause first."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import get_args

from jaxkiln.diagnose.culprit import Owner, PatchFiles, find_culprit, find_missing
from jaxkiln.diagnose.error_lines import Error, ErrorFinder, Kind, is_relayed
from jaxkiln.diagnose.matching import Hit, Quotes, matches_line
from jaxkiln.diagnose.reading import log_level
from jaxkiln.diagnose.rules import ANY_CAUSE, NONE, Rank, Retry, Rule, fold
from jaxkiln.model.findings import Finding
from jaxkiln.model.kinds import Severity

UNKNOWN = "unknown"
UNKNOWN_REMEDY = "no known cause matches; start from this error, and read the log around it."
_SEVERITIES = get_args(Severity)
_RANKS = get_args(Rank)
_MOST_SYMPTOMS_QUOTED = 6
_CONTINUATION = re.compile(r" +(?!File |at )\S|Caused by|Reason: ")  # but not a stack's frame
# An exception that an earlier, logged fault of the GPU's software may have led to.
_ABOUT_THE_GPU = re.compile(
    rb"\b[ct]pu(?!:0)|gpu|cuda|dnn|blas|cufft|solver|ptx|nccl|rocm|hiperror|device(?!:cpu)"
    rb"|backend|platform|miopen"
    rb"|(?:xlaruntime|jaxruntime|internal|unknown|assertion|unimplemented|notfound)error"
    rb"|jit compilation|failed.?precondition|runtimeerror: (?:internal|unknown|unimplemented)"
)


@dataclass(frozen=True)
class LogFinding(Finding):
    """A finding with what is missing and whose file failed, as far as the log shows them."""

    missing: str | None = None
    file: str | None = None
    owner: Owner | None = None
    repository: str | None = None
    patches: tuple[str, ...] = ()


_NO_ERROR = LogFinding(NONE, "note", "The log shows no error.", "nothing needs doing.")


def rank(
    hits: Sequence[Hit],
    before_success: Sequence[Hit],
    errors: ErrorFinder,
    patches: Sequence[PatchFiles],
) -> tuple[tuple[LogFinding, ...], Retry | None]:
    """The findings and how to retry. Hits from before a successful build are at most warnings."""
    hits = [_as_warning(hit) if _was_survived(hit, hits, errors) else hit for hit in hits]
    failures = [hit for hit in hits if hit.rule.severity == "error"]
    causes = _causes(hits, errors.last_exception)
    roots: list[Hit | Error] = [hit for hit in causes if hit.rule.severity == "error"]
    if compile_error := errors.found.get(Kind.COMPILE):
        roots = _with_compile_error(causes, failures, compile_error)
    elif not roots:
        # A hint counts only if the log shows nothing else, so that it is not called free of errors.
        has_warning = any(hit.rule.severity == "warning" for hit in causes)
        kinds = (kind for kind in Kind if not (kind is Kind.HINTED and has_warning))
        roots += [errors.found[kind] for kind in kinds if kind in errors.found][:1]

    findings = []
    for root in roots:
        others = [other for other in roots if other is not root]
        trail = _trail(root, hits, errors, others) if root is roots[0] else {}
        findings.append(_finding(root, trail, errors, patches))
    specific = {hit.line for hit in hits if hit.rule.rank == "cause"}
    lesser = [
        hit
        for hit in causes
        if hit.rule.severity != "error" and (hit.rule.rank == "cause" or hit.line not in specific)
    ]
    named = {finding.cause for finding in findings} | {hit.rule.cause for hit in lesser}
    earlier = _causes([hit for hit in before_success if hit.rule.rank == "cause"], None)
    lesser += [_as_warning(hit) for hit in earlier if hit.rule.cause not in named]
    findings += [_finding(hit, {}, errors, patches) for hit in lesser]
    first = roots[0] if roots and not compile_error else None
    return _ordered(findings), first.rule.retry if isinstance(first, Hit) else None


def _as_warning(hit: Hit) -> Hit:
    is_error = hit.rule.severity == "error"
    return replace(hit, rule=replace(hit.rule, severity="warning")) if is_error else hit


def _is_survivable(hit: Hit, last: Error | None) -> bool:
    """Whether programs go on after such a line, and this one did not end with the same words."""
    is_logged = hit.rule.survivable or bool(log_level(hit.text))
    return is_logged and not (last and matches_line(hit.rule, last.folded))


def _was_survived(hit: Hit, hits: Sequence[Hit], errors: ErrorFinder) -> bool:
    """Whether the program went on after the hit, and then failed of something unrelated."""
    last = errors.last_exception
    # A crash says nothing of its reason, so it counts only after a line that is never fatal.
    crash = errors.found.get(Kind.STATED) if hit.rule.survivable else None
    fatal = errors.found.get(Kind.COMPILE) or last or crash
    if not (fatal and hit.line < fatal.line and _is_survivable(hit, last)):
        return False
    if is_relayed(fatal) and hit.rule.lacks:  # the program that lacked something has failed
        return False
    on_that_line = [other.rule for other in hits if other.line == fatal.line]
    if any(rule is hit.rule or hit.rule.cause in rule.symptom_of for rule in on_that_line):
        return False
    ranks = {rule.rank for rule in on_that_line}
    if hit.rule.rank != "cause" and not _ABOUT_THE_GPU.search(fold(hit.text.encode())):
        return True
    # An error in a source file, such as a missing attribute, is no effect of the GPU's state.
    if any(rule.blame for rule in on_that_line):
        return True
    return not ("cause" in ranks or _ABOUT_THE_GPU.search(fatal.folded))


def _causes(hits: Sequence[Hit], last: Error | None) -> list[Hit]:
    """The most severe hit of each cause, fatal errors first. A cause replaces its symptoms."""
    most_severe: dict[str, Hit] = {}
    for hit in sorted(hits, key=lambda hit: _SEVERITIES.index(hit.rule.severity)):
        most_severe.setdefault(hit.rule.cause, hit)
    errors = [hit for hit in most_severe.values() if hit.rule.severity == "error"]
    # First the declared symptoms go, and then all that is vaguer than the best of the rest.
    left = [h for h in errors if not any(e.rule.cause in h.rule.symptom_of for e in errors)]
    best = min((_vagueness(hit.rule) for hit in left), default=None)
    roots = [hit for hit in left if _vagueness(hit.rule) == best]

    def place(root: Hit) -> tuple[bool, int]:
        own = [e for e in errors if e is root or root.rule.cause in e.rule.symptom_of]
        return all(_is_survivable(hit, last) for hit in own), min(hit.line for hit in own)

    if roots and roots[0].rule.rank != "cause":
        roots = roots[:1]  # what follows the first such error is most often its effect
    others = [
        hit
        for hit in most_severe.values()
        if hit.rule.severity != "error"
        and not any({e.rule.cause, ANY_CAUSE} & hit.rule.symptom_of for e in errors)
    ]
    return [*sorted(roots, key=place), *others]


def _vagueness(rule: Rule) -> tuple[int, bool]:
    return _RANKS.index(rule.rank), ANY_CAUSE in rule.symptom_of


def _with_compile_error(
    causes: Sequence[Hit], failures: Sequence[Hit], error: Error
) -> list[Hit | Error]:
    """The specific causes, with the first compile error in its place unless one covers it."""
    roots: list[Hit | Error] = [
        hit for hit in causes if hit.rule.severity == "error" and hit.rule.rank == "cause"
    ]
    specific = (hit.rule for hit in failures if hit.rule.rank == "cause")
    if not (roots and any(matches_line(rule, error.folded) for rule in specific)):
        kinds = [hit for hit in failures if hit.line == error.line]
        named = min(kinds, key=lambda hit: _vagueness(hit.rule), default=None)
        roots.insert(sum(root.line < error.line for root in roots), named or error)
    return roots


def _trail(
    root: Hit | Error, hits: Sequence[Hit], errors: ErrorFinder, others: Sequence[Hit | Error]
) -> Quotes:
    """The other lines on the way from the first sign of the fault to the program's end."""
    signs = {hit.line: hit for hit in hits if hit.rule.severity == "error" or _heralds(hit, root)}
    lines: list[Hit | Error | None] = [*list(signs.values())[:_MOST_SYMPTOMS_QUOTED]]
    lines += [errors.last_exception or errors.last_raise, errors.last_stated]
    lines += map(errors.found.get, (Kind.STATED, Kind.LOGGED))
    if errors.found.get(Kind.COMPILE):  # the compiler's later errors mostly follow from its first
        lines = [errors.found[Kind.COMPILE]]
    quotes = {error.line: error.quotes[error.line] for error in lines if error}
    if not isinstance(root, Hit) or root.rule.rank == "summary":
        # The reason is then likely to be in a line that nothing recognizes.
        for error in filter(None, map(errors.found.get, (Kind.STATED, Kind.RELAYED))):
            quotes = error.context | error.quotes | quotes
    elif root.rule.rank == "cause":
        quotes = _rest_of_message(root) | quotes
    taken = {other.line for other in others}
    return {line: text for line, text in quotes.items() if line not in taken}


def _heralds(hit: Hit, root: Hit | Error) -> bool:
    """Whether the hit is a warning of the root's own fault, or an earlier one that may be."""
    if hit.rule.severity != "warning":
        return False
    if not isinstance(root, Hit) or root.rule.rank == "summary":
        return hit.line < root.line
    first, second = hit.rule, root.rule
    is_related = first.cause in second.symptom_of or second.cause in first.symptom_of
    return first.cause == second.cause or (is_related and hit.line < root.line)


def _rest_of_message(root: Hit) -> Quotes:
    """The warnings logged just before the root, and the lines that continue or explain it."""
    before = {
        line: text
        for line, text in root.context.items()
        if line < root.line and log_level(text) in ("W", "E")
    }
    after = sorted((line, text) for line, text in root.context.items() if line > root.line)
    if root.text.rstrip().endswith(":") or "failed: error executing" in root.text:
        return before | dict(after)
    return before | dict(takewhile(lambda quote: _CONTINUATION.match(quote[1]), after))


def _finding(
    found: Hit | Error, trail: Quotes, errors: ErrorFinder, patches: Sequence[PatchFiles]
) -> LogFinding:
    rule = found.rule if isinstance(found, Hit) else None
    context = {} if rule and rule.rank == "cause" else found.context
    quotes = context | trail | found.quotes
    evidence = "\n".join(dict.fromkeys(quotes[number] for number in sorted(quotes)))
    if rule:
        finding = LogFinding(rule.cause, rule.severity, evidence, rule.remedy)
    else:
        is_weak = any(found is errors.found.get(kind) for kind in (Kind.LOGGED, Kind.HINTED))
        severity: Severity = "warning" if is_weak else "error"
        finding = LogFinding(UNKNOWN, severity, evidence, UNKNOWN_REMEDY)
    if rule and rule.lacks and (name := find_missing(rule.lacks, found.text)):
        remedy = f"{finding.remedy} The missing {rule.lacks} is {name}."
        finding = replace(finding, remedy=remedy, missing=name)
    action = errors.found.get(Kind.RELAYED)
    if (rule is None or rule.blame) and (
        culprit := find_culprit(
            found.text, found.raising_file, action.text if action else "", patches
        )
    ):
        finding = replace(finding, remedy=f"{finding.remedy} {culprit.sentence}", **vars(culprit))
    return finding


def _ordered(findings: Sequence[LogFinding]) -> tuple[LogFinding, ...]:
    """Sort by severity. The cause `none` is listed exactly if there is no error or warning."""
    others = [finding for finding in findings if finding.cause != NONE]
    others.sort(key=lambda finding: _SEVERITIES.index(finding.severity))
    if others and others[0].severity != "note":
        return tuple(others)
    return (next((finding for finding in findings if finding.cause == NONE), _NO_ERROR), *others)
