"""A night in Markdown, for a CI summary. Text from commits, patches and logs stays text."""

from collections.abc import Iterable, Iterator

from jaxkiln.model.common import PatchState
from jaxkiln.nightly.nights import Night, Obsolete
from jaxkiln.util.errors import KilnError
from jaxkiln.util.markdown import escape, table


def summary(night: Night, error: KilnError | None, benchmarks: str) -> str:
    return "\n\n".join(filter(None, [*_parts(night, error), benchmarks.strip()])) + "\n"


def _parts(night: Night, error: KilnError | None) -> Iterator[str]:
    outcome = "good" if night.good else "failed" if error else "built, but not proven"
    yield f"# {escape(night.profile)}, {night.started[:10]}: {outcome}"
    rows = ((s.name, s.status, f"{s.seconds:.0f} s", s.message) for s in night.steps)
    yield table(("Step", "Result", "Time", "Note"), rows)
    if error:
        yield f"## Failure: {error.cause}"
        yield "\n".join(f"    {line}" for line in str(error).splitlines())

    yield _section(
        "Patches that have gone upstream and can be deleted", map(_obsolete, night.upstream)
    )
    for title, state in (
        ("Patches that now conflict", PatchState.CONFLICT),
        ("Patches that do not apply to this version", PatchState.NOT_APPLICABLE),
    ):
        yield _section(
            title, (escape(f"{p.label}: {p.reason}") for p in night.patches if p.state is state)
        )
    serious = (finding for finding in night.findings if finding.severity != "note")
    yield _section("Findings", (escape(f"{f.severity} [{f.cause}]: {f.evidence}") for f in serious))
    yield _section(
        "Wheels", (escape(f"{w.file} ({w.origin}), sha256 {w.sha256}") for w in night.wheels)
    )

    changes = [f"{change.commit:.9} {escape(change.subject)}" for change in night.changes]
    if earlier := night.commits - len(changes):
        changes.append(f"and {earlier} earlier ones")
    yield _section(f"Commits since the last good night: {night.commits}", changes)
    if night.commits and any(s.name == "smoke" and s.status == "failed" for s in night.steps):
        ends = f"--good={night.previous} --bad={night.commit}"
        yield f"To find the commit: `./kiln bisect --profile={night.profile} {ends} --smoke`"


def _section(title: str, items: Iterable[str]) -> str:
    lines = [f"- {item}" for item in items]
    return "\n".join([f"## {title}", "", *lines]) if lines else ""


def _obsolete(patch: Obsolete) -> str:
    if not patch.needed_by:
        return escape(patch.name)
    return escape(
        f"{patch.name}, once these profiles move past it too: {', '.join(patch.needed_by)}"
    )
