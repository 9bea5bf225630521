"""A build for several Pythons: one complete set for each, in a subfolder of the output folder.

All the sets are planned, and the jax wheel is built and checked, before the first compile. They
then use one work tree and output base in turn, so Bazel repeats only what depends on the Python.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from jaxkiln.bazel.watch import Progress
from jaxkiln.build import run
from jaxkiln.build.dry_run import dry_run
from jaxkiln.build.planning import Preparation, Prepared
from jaxkiln.build.run import Built, Planned, timed_stage
from jaxkiln.config.request import Request
from jaxkiln.model.findings import Finding, Problems, errors
from jaxkiln.model.manifest import Timed
from jaxkiln.model.plan import Plan
from jaxkiln.store.entry import Stored
from jaxkiln.util.errors import HostError, InputError, KilnError, Stage
from jaxkiln.wheels.output_folder import check_output
from jaxkiln.wheels.set_folders import folder_for, remove_single_set, sets_in

log = logging.getLogger(__name__)

_In = TypeVar("_In")
_Out = TypeVar("_Out")


def plan_each(request: Request) -> list[tuple[Path, Plan]]:
    """The dry run: each set's folder and plan. Only the first plan builds the jax wheel."""
    first, *others = _for_all(dry_run, request.for_each_python())
    plans = [first, *(replace(plan, build_jax=()) for plan in others)]
    # A plan with errors may have this host's Python in place of an interpreter that is missing.
    _require_distinct([plan.python.version for plan in plans if not errors(plan.findings)])
    return [(folder_for(request.out, plan.python.version), plan) for plan in plans]


def build_each(
    request: Request, *, on_plan: Callable[[Plan], None], on_progress: Callable[[Progress], None]
) -> Iterator[tuple[Path, Built]]:
    """Build the sets, and yield each with its folder as soon as it is written."""
    check_output(request.out)
    times: list[Timed] = []
    with timed_stage(Stage.PREPARE, times):
        prepared = _for_all(Preparation(request).for_python, request.for_each_python())
        folders = _folders(request.out, prepared)
        planned = _for_all(lambda each: run.plan_work(each, []), prepared)
    for each in planned:
        each.times.extend(times)
        on_plan(each.plan)
    for folder, each in zip(folders, _with_jax_wheel(planned), strict=True):
        log.info("== Python %s", each.plan.python.version)
        try:
            built = run.carry_out(each, folder, on_progress)
        except KilnError as error:
            error.details["python"] = each.plan.python.version
            raise
        yield folder, built
    remove_single_set(request.out)
    for folder in sets_in(request.out):
        if folder not in folders:
            log.warning("%s is from an earlier build, and was left as it is.", folder)


def _folders(out: Path, prepared: Sequence[Prepared]) -> list[Path]:
    _require_distinct(versions := [each.facts.checked.python.version for each in prepared])
    folders = [folder_for(out, version) for version in versions]
    _for_all(check_output, folders)
    return folders


def _require_distinct(versions: Sequence[str]) -> None:
    if twice := next((version for version in versions if versions.count(version) > 1), None):
        problem = f"`python` names Python {twice} twice, and each version gets one set."
        raise InputError("bad-setting", problem, remedy="drop one of the two.")


def _with_jax_wheel(planned: Sequence[Planned]) -> list[Planned]:
    """Build the jax wheel once, also with --rebuild, and check it with every Python."""
    first, ready = planned[0].prepared, []
    by_tree: dict[str | None, Stored | None] = {}
    with run.locked_work_trees(first.facts.request, first.patched, "build") as runner:
        for each in planned:
            tree = each.prepared.facts.sources.tree
            cached = replace(each.cached, jax=by_tree.get(tree) or each.cached.jax)
            by_tree[tree] = run.jax_wheel(replace(each, cached=cached, times=[]), runner).stored
            ready.append(replace(each, cached=replace(cached, jax=by_tree[tree])))
    return ready


def _for_all(step: Callable[[_In], _Out], items: Iterable[_In]) -> list[_Out]:
    """Run the step on every item. If any are refused, raise one error with all their problems."""
    results, refusals = [], dict[str, KilnError]()
    for item in items:
        try:
            results.append(step(item))
        except (InputError, HostError) as error:
            refusals.setdefault(error.message, error)
    if len(refusals) == 1:
        raise next(iter(refusals.values()))
    sum(map(_problems_of, refusals.values()), Problems()).without_repeats().raise_errors()
    return results


def _problems_of(error: KilnError) -> Problems:
    """The findings that the error was made of, or else the error as one finding."""
    listed = error.details.get("findings")
    findings = [Finding(**f) for f in listed] if isinstance(listed, list) else [Finding.of(error)]
    kind = Problems.in_host if isinstance(error, HostError) else Problems.in_request
    return kind(*findings)
