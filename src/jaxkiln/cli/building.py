"""Running `build` for one Python or several, and showing its plans and its sets."""

from __future__ import annotations

import logging
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

from jaxkiln.build import report
from jaxkiln.cli.progress import build_display, show_findings, show_plan
from jaxkiln.cli.runner import Outcome
from jaxkiln.config.request import Request
from jaxkiln.model.findings import Finding
from jaxkiln.model.manifest import Manifest
from jaxkiln.model.plan import Plan
from jaxkiln.util.errors import KilnError

if TYPE_CHECKING:
    from jaxkiln.build.run import Built

log = logging.getLogger(__name__)


def plan(request: Request, original: Manifest | None) -> Outcome:
    from jaxkiln.build.dry_run import dry_run

    if not request.pythons:
        found = dry_run(request, original)
        return Outcome(report.plan_data(found), report.plan_text(found))
    from jaxkiln.build import several_pythons  # which imports all that a real build needs

    plans: list[Outcome] = []
    shown: set[Finding] = set()
    for folder, each in several_pythons.plan_each(request):
        text = report.plan_text(
            replace(each, findings=tuple(f for f in each.findings if f not in shown))
        )
        title = f"== Python {each.python.version}, into {folder}"
        plans.append(Outcome({**report.plan_data(each), "out": folder}, f"{title}\n{text}"))
        shown.update(each.findings)
    return _joined(request.out, plans)


def build(request: Request, original: Manifest | None) -> Outcome:
    from jaxkiln.build import run, several_pythons

    shown: set[Finding] = set()

    def show_each(plan: Plan) -> None:
        show_plan(plan, shown)
        shown.update(plan.findings)

    with build_display() as show:
        if not request.pythons:
            built = run.build(request, on_plan=show_plan, on_progress=show, original=original)
            return _finished(request.out, built, original)
        sets: list[Outcome] = []
        try:
            for each in several_pythons.build_each(request, on_plan=show_each, on_progress=show):
                sets.append(_finished(*each, None))
        except KilnError as error:
            error.details["sets"] = [done.data for done in sets]
            for done in sets:
                log.info("The set in %s is complete.", done.data["out"])
            raise
    return _joined(request.out, sets)


def _finished(out: Path, built: Built, original: Manifest | None) -> Outcome:
    show_findings(built.later_findings)
    if built.actions:
        log.info("Actions: %s", ", ".join(f"{n:,} {kind}" for kind, n in built.actions.items()))
    data = {**asdict(built.manifest), "out": out, "log": built.log}
    data |= {"actions": built.actions, "findings": [asdict(f) for f in built.findings]}
    text = report.wheel_set_text(built.manifest, out)
    if original:
        data["identical"], verdict = report.compared_with(original, built.manifest)
        text = f"{verdict}\n{text}"
    return Outcome(data, text)


def _joined(out: Path, sets: list[Outcome]) -> Outcome:
    data = {"out": out, "sets": [each.data for each in sets]}
    return Outcome(data, "\n\n".join(each.text for each in sets))
