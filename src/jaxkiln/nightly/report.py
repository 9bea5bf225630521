"""The record of one nightly run, and its Markdown summary for CI."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from jaxkiln.model.findings import Finding
from jaxkiln.model.kinds import CommitId
from jaxkiln.model.manifest import Wheel
from jaxkiln.model.patch import PatchResult, PatchState
from jaxkiln.util.errors import KilnError
from jaxkiln.util.text import markdown_escape, markdown_table

NIGHT_FORMAT = 1
Status = Literal["passed", "failed", "skipped", "not-run"]
RECORD, PAGE = "nightly.json", "nightly.md"  # in the reports folder


@dataclass(frozen=True)
class NightStep:
    name: str
    status: Status
    seconds: float = 0.0
    message: str = ""


@dataclass(frozen=True)
class Obsolete:
    """A patch that has gone upstream. `needed_by` are the profiles that pin a commit without it."""

    name: str
    needed_by: tuple[str, ...]


@dataclass(frozen=True)
class Change:
    commit: CommitId
    subject: str


@dataclass(frozen=True, kw_only=True)
class Night:
    """The stored record of one nightly run.

    `previous` is the baseline's commit, `commits` counts the commits since, and `changes` lists the
    newest of them.
    """

    format: int = NIGHT_FORMAT
    profile: str
    started: str
    good: bool = False
    commit: CommitId | None = None
    version: str | None = None
    previous: CommitId | None = None
    commits: int = 0
    changes: tuple[Change, ...] = ()
    steps: tuple[NightStep, ...] = ()
    patches: tuple[PatchResult, ...] = ()
    upstream: tuple[Obsolete, ...] = ()
    conflicts: tuple[str, ...] = ()
    wheels: tuple[Wheel, ...] = ()
    findings: tuple[Finding, ...] = ()
    speed: str | None = None  # the verdict against the baseline
    tests: dict[str, int] | None = None  # how many of JAX's own passed, failed and were skipped
    is_baseline: bool = False  # whether later nights are compared with this set


def summary(night: Night, error: KilnError | None, benchmarks: str) -> str:
    """The Markdown summary of a nightly run, followed by the benchmark report."""
    return "\n\n".join(filter(None, [*_parts(night, error), benchmarks.strip()])) + "\n"


def _parts(night: Night, error: KilnError | None) -> Iterator[str]:
    outcome = "good" if night.good else "failed" if error else "built, but not proven"
    yield f"# {markdown_escape(night.profile)}, {night.started[:10]}: {outcome}"
    rows = ((s.name, s.status, f"{s.seconds:.0f} s", s.message) for s in night.steps)
    yield markdown_table(("Step", "Result", "Time", "Note"), rows)
    if error:
        yield f"## Failure: {error.cause}"
        yield "\n".join(f"    {line}" for line in str(error).splitlines())

    yield _section(
        "Patches that have gone upstream and can be deleted", map(_obsolete, night.upstream)
    )
    told = error.message if error else ""  # which the sections below do not repeat
    for title, state in (
        ("Patches that now conflict", PatchState.CONFLICT),
        ("Patches that do not apply to this version", PatchState.NOT_APPLICABLE),
    ):
        patches = (patch for patch in night.patches if patch.state is state)
        lines = (p.label if p.reason in told else f"{p.label}: {p.reason}" for p in patches)
        yield _section(title, map(markdown_escape, lines))
    serious = (f for f in night.findings if f.severity != "note" and f.evidence not in told)
    yield _section(
        "Findings", (markdown_escape(f"{f.severity} [{f.cause}]: {f.evidence}") for f in serious)
    )
    yield _section(
        "Wheels",
        (markdown_escape(f"{w.file} ({w.origin}), sha256 {w.sha256}") for w in night.wheels),
    )

    changes = [f"{change.commit:.9} {markdown_escape(change.subject)}" for change in night.changes]
    if earlier := night.commits - len(changes):
        changes.append(f"and {earlier} earlier ones")
    yield _section(f"Commits since the last good night: {night.commits}", changes)
    if night.commits and any(s.name == "smoke" and s.status == "failed" for s in night.steps):
        ends = f"--good={night.previous} --bad={night.commit}"
        yield f"To find the commit: `bisect --profile={night.profile} {ends} --smoke`"


def _section(title: str, items: Iterable[str]) -> str:
    lines = [f"- {item}" for item in items]
    return "\n".join([f"## {title}", "", *lines]) if lines else ""


def _obsolete(patch: Obsolete) -> str:
    if not patch.needed_by:
        return markdown_escape(patch.name)
    return markdown_escape(
        f"{patch.name}, once these profiles move past it too: {', '.join(patch.needed_by)}"
    )
