"""The result of a bisection, as text and as JSON."""

from collections.abc import Sequence
from dataclasses import asdict

from jaxkiln.bisect.search import Found
from jaxkiln.model.kinds import TITLES, MainProject
from jaxkiln.source.contents import Commit
from jaxkiln.util.errors import StepError

_SUSPECTS_SHOWN = 20


def undecided_error(found: Found, from_source: str | None) -> StepError | None:
    """The error for a bisection that blames no single commit, or None if it does.

    `from_source` is the command that continues the search by compiling.
    """
    if change := found.native_change:
        problem = (
            f"The fault comes with the change of the published native wheels from {change.good} "
            f"to {change.bad}, so no commit is blamed."
        )
        remedy = f"continue from source, which compiles them: {from_source}"
        return StepError("bisect-needs-source", problem, remedy=remedy)
    if (count := max(len(found.jax), len(found.xla))) > 1:
        problem = f"Any of {count} commits may be the first bad one: the rest could not be tested."
        remedy = "see why they were skipped, and add a patch that lets them build."
        return StepError("bisect-undecided", problem, remedy=remedy)
    return None


def data(found: Found, from_source: str | None) -> dict[str, object]:
    change = found.native_change
    return {
        "commit": found.jax[0].id if len(found.jax) == 1 else None,
        "xla_commit": found.xla[0].id if len(found.xla) == 1 else None,
        "candidates": [{"commit": c.id, "subject": c.subject} for c in found.jax],
        "xla_candidates": [{"commit": c.id, "subject": c.subject} for c in found.xla],
        "native_builds": found.native_builds,
        "native_change": {**asdict(change), "command": from_source} if change else None,
        "steps": [asdict(step) for step in found.steps],
        "findings": [asdict(finding) for finding in found.findings],
    }


def text(found: Found, project: MainProject, undecided: StepError | None) -> str:
    lines = [*_suspects(TITLES[project], found.jax), *_suspects("XLA", found.xla)]
    lines.append(f"Steps: {len(found.steps)}. Native builds: {found.native_builds}.")
    if undecided:
        lines.append(str(undecided))
    return "\n".join(lines)


def _suspects(project: str, commits: Sequence[Commit]) -> list[str]:
    if len(commits) <= 1:
        return [f"The first bad commit of {project} is {c.id}: {c.subject}" for c in commits]
    lines = [f"The first bad commit of {project} is one of these:"]
    lines += [f"  {commit.id} {commit.subject}" for commit in commits[:_SUSPECTS_SHOWN]]
    return [*lines, "  ..."] if len(commits) > _SUSPECTS_SHOWN else lines
