"""The tasks that follow upstream through time: nightly and bisect."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from invoke.context import Context

from jaxkiln.cli import stale_results
from jaxkiln.cli.runner import Outcome
from jaxkiln.cli.task import task
from jaxkiln.cli.usage import front_end
from jaxkiln.config.settings import BUILD_FLAGS, SETTINGS, Flags, reworded
from jaxkiln.util.errors import InputError

if TYPE_CHECKING:
    from jaxkiln.smoke.checks import Backend


@task(
    (*BUILD_FLAGS, reworded("profile", "The profile to build.", "nightly")),
    before=stale_results.clear_night,
)
def nightly(
    c: Context,
    *,
    flags: Flags,
    backend: Backend | None,
    system_cuda: bool,
    timeout: int | None,
    only: tuple[str, ...],
    budget: int | None,
    skip: tuple[str, ...],
    accept: bool,
    history: Path | None,
    reports: Path,
    index: Path | str | None,
) -> Outcome:
    """Build and test the newest commit, and check for slowdowns.

    Example: jaxkiln nightly --index=wheels
    """
    from jaxkiln.cli.progress import build_display, show_plan
    from jaxkiln.config import paths
    from jaxkiln.nightly.run import Nightly, NightRequest, load_build, write_reports

    build = load_build(flags)
    request = NightRequest(
        build=build,
        backend=backend or build.backend,
        history=history or paths.home().nights / build.profile,
        skip=skip,
        index=index,
        reports=reports,
        accept=accept,
        system_cuda=system_cuda,
        timeout=timeout,
        only=only,
        budget=budget,
    )
    with build_display() as show:
        night = Nightly(request, show_plan, show)
        night.run()
    data, text = write_reports(night, request)
    return Outcome(data, text, night.error)


@task(name for name in BUILD_FLAGS if name not in ("ref", "xla_commit", "target", "out"))
def bisect(
    c: Context,
    *,
    flags: Flags,
    good: str | None,
    bad: str | None,
    test: str | None,
    smoke: Literal[True] | str | None,
    benchmark: tuple[str, ...],
    packages: tuple[str, ...],
    restart: bool,
    backend: Backend | None,
    system_cuda: bool,
    timeout: int | None,
    budget: int | None,
) -> Outcome:
    """Find the JAX or XLA commit that broke a test.

    Example: jaxkiln bisect --good=0.4.38 --bad=main --test="python check.py"
    """
    from jaxkiln.bisect import report, search
    from jaxkiln.bisect.judge import EVERY_CHECK, Criterion
    from jaxkiln.cli.progress import build_display, show_findings
    from jaxkiln.config.loading import load_request

    if not (good and bad) or sum(map(bool, (test, smoke, benchmark))) != 1:
        raise InputError(
            "usage",
            "A bisection needs --good, --bad, and one of --test, --smoke and --benchmark.",
            remedy='write it as in: bisect --good=0.4.35 --bad=main --test="python check.py"',
        )
    request = load_request(flags)
    criterion = Criterion(
        backend=backend or request.backend,
        command=test,
        smoke=EVERY_CHECK if smoke is True else smoke,
        benchmark=benchmark,
        packages=packages,
        python=request.tools.python,
        system_cuda=system_cuda,
        timeout=timeout,
        budget=budget,
    )
    with build_display() as show:
        found = search.bisect(request, criterion, good, bad, restart=restart, on_progress=show)
    show_findings(found.findings)
    change = found.native_change
    command = _command_from_source(flags, change.good, change.bad) if change else None
    error = report.undecided_error(found, command)
    return Outcome(report.data(found, command), report.text(found, request.project, error), error)


def _command_from_source(flags: Flags, good: str, bad: str) -> str:
    """This run's command line for a search between two releases, without its credentials."""
    from jaxkiln.util.secrets import masked, without_credentials

    words = [front_end(), "bisect"]
    changed = {"native": "source", "good": good, "bad": bad, "restart": None, "json": None}
    for name, given in {**flags, **changed}.items():
        flag = SETTINGS[name].flag
        for value in given if isinstance(given, list) else [given]:
            if value is True:
                words.append(flag)
            elif value:
                words.append(f"{flag}={shlex.quote(masked(without_credentials(str(value))))}")
    return " ".join(words)
