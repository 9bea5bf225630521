"""The command line and the report of `nox -s upstream`."""

import argparse
from collections import Counter
from pathlib import Path

from jaxkiln.cli.runner import Outcome, run_task
from jaxkiln.config import paths, tables
from jaxkiln.model.kinds import is_dependency
from jaxkiln.patches.folder import load_series
from jaxkiln.upstream_check.run import OLDEST, CheckedRef, check_clone
from jaxkiln.util.errors import InputError, StepError


def main() -> None:
    parser = argparse.ArgumentParser(prog="nox -s upstream --")
    parser.add_argument("--source", metavar="CLONE", help="a clone of JAX; or give it first")
    parser.add_argument("refs", nargs="*", help=f"by default each release from {OLDEST}, and main")
    given = parser.parse_intermixed_args()
    words = [given.source, *given.refs] if given.source is not None else given.refs
    run_task(lambda: _check(*words))


def _check(source: str = "", *refs: str) -> Outcome:
    if not source:
        remedy = "run `nox -s upstream -- --source=CLONE`, with the folder of a clone of JAX."
        raise InputError("usage", "No clone was named.", remedy=remedy)
    folder, series = Path(source).expanduser().resolve(), load_series(paths.find("patches"))
    results = []
    for checked in check_clone(folder, refs, series, tables.releases()):
        print(_report(checked), flush=True)
        results.append(checked)
    failed = sum(bool(checked.problems) for checked in results)
    summary = f"Refs checked: {len(results)}. Plans: {sum(checked.plans for checked in results)}."
    if untried := [patch.name for patch in series if is_dependency(patch.project)]:
        summary += f" Not tried, because they need a dependency's source: {', '.join(untried)}."
    if not failed:
        return Outcome({}, summary)
    remedy = "jaxkiln must be adapted to that ref; each line above names the check that failed."
    error = StepError("upstream-differs", f"{failed} failed.", remedy=remedy)
    return Outcome({}, f"{summary} {error}", error)


def _report(checked: CheckedRef) -> str:
    facts = []
    if checkout := checked.checkout:
        if xla := checkout.xla:
            facts += [f"XLA {xla.pin.commit[:9]}", f"own patches {len(xla.patches)}"]
        states = Counter(patch.state for patch in checked.patches)
        facts += [f"plans {checked.plans}", *(f"{state} {n}" for state, n in states.items())]
        facts += [] if checked.is_in_table else ["no row in the table"]
    verdict, era = "FAILED" if checked.problems else "ok", (checkout and checkout.era) or ""
    problems = (f"{check}: {text}".replace("\n", " ") for check, text in checked.problems)
    line = f"{verdict:<7}{checked.ref:<13} {era:<17} {', '.join(facts)}".rstrip()
    return "\n       ".join([line, *problems])


if __name__ == "__main__":
    main()
