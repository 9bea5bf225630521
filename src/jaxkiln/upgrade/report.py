"""What an upgrade did or would do, as a table and as JSON."""

from dataclasses import asdict

from jaxkiln.source.pinning import describe
from jaxkiln.upgrade.run import Upgrade
from jaxkiln.upgrade.sharing import Action, Decision
from jaxkiln.util.errors import StepError


def data(result: Upgrade) -> dict[str, object]:
    return {
        "ref": result.lock.ref,
        "commit": result.lock.commit,
        "version": result.lock.version,
        "previous": result.previous and asdict(result.previous),
        "patches": [_row(decision) for decision in result.decisions],
        "tree": result.work_tree,
        "backup": result.backup,
    }


def text(result: Upgrade, profile: str) -> str:
    start = f"from {describe(result.previous)} " if result.previous else ""
    verb = "Upgraded" if result.backup else "Upgrade of"
    lines = [f"{verb} {profile} {start}to {describe(result.lock)}:"]
    width = max((len(_label(decision)) for decision in result.decisions), default=0)
    for decision in result.decisions:
        lines.append(
            f"  {decision.action:<10} {_label(decision):<{width}}  {_why(decision)}".rstrip()
        )
    if result.backup:
        lines.append(f"The files as they were: {result.backup}")
        lines.append(f"Next: `build --profile={profile}`, and then `verify`.")
    elif error := conflict_error(result, profile):
        lines.append(str(error))
    else:
        lines.append("This was a dry run; nothing was changed.")
    return "\n".join(lines)


def conflict_error(result: Upgrade, profile: str) -> StepError | None:
    if not result.conflicts:
        return None
    lines = []
    for carried in (decision.carried for decision in result.conflicts):
        lines.append(f"Conflict: {carried.patch.name} does not fit {result.lock.version}.")
        lines += [f"  {conflict}" for conflict in carried.conflicts]
    lines.append("The profile, its lock and its patches have not changed.")
    remedy = "run it without --dry-run, to resolve each conflict in a work tree."
    if result.work_tree:
        first = result.conflicts[0].carried
        signs = "conflict markers" if first.marked else ".rej files"
        remedy = (
            f"make the change of {first.patch.name} in {result.work_tree}, where {signs} show what "
            f"is left, and run `upgrade --profile={profile} --continue`. Or undo the upgrade with "
            f"`upgrade --profile={profile} --abort`."
        )
    return StepError("patch-conflict", "\n".join(lines), remedy=remedy)


def _row(decision: Decision) -> dict[str, object]:
    carried = decision.carried
    return {
        "name": carried.patch.name,
        "project": carried.patch.project,
        "state": carried.state,
        "action": decision.action,
        "reason": carried.reason,
        "needed_by": decision.needed_by,
        "conflicts": [asdict(conflict) for conflict in carried.conflicts],
        "written": list(decision.writes),
    }


def _label(decision: Decision) -> str:
    patch = decision.carried.patch
    return patch.result(decision.carried.state, "").label


def _why(decision: Decision) -> str:
    carried, users = decision.carried, ", ".join(decision.needed_by)
    if decision.action is Action.CONFLICT:
        return f"in {', '.join(conflict.file for conflict in carried.conflicts)}"
    if decision.action is Action.KEPT:
        return f"upstream has it, but {users} may still need it"
    if decision.action is Action.SPLIT:
        return f"{carried.reason}; {next(iter(decision.writes)).name} is the old one, for {users}"
    return carried.reason or "it applies as it is"
