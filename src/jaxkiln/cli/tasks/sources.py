"""The tasks that choose the source: pin and upgrade."""

from contextlib import suppress
from dataclasses import asdict, replace

from invoke.context import Context

from jaxkiln.cli.runner import Outcome
from jaxkiln.cli.task import task
from jaxkiln.config.settings import UPGRADE_DRY_RUN, Flags, reworded
from jaxkiln.util.errors import InputError


@task(("profile", "project", "ref", "source", "native", "python"))
def pin(c: Context, *, flags: Flags) -> Outcome:
    """Pin a profile to an exact commit, in its lock file.

    Example: jaxkiln pin --profile=nightly --ref=main
    """
    from jaxkiln.config import locks
    from jaxkiln.config.loading import load_request
    from jaxkiln.source import pinning

    request, earlier = load_request(flags), None
    with suppress(InputError):  # pinning again is how a damaged lock is repaired
        earlier = locks.pinned(request.profile)
    lock, file = pinning.pin(request, earlier=earlier)
    data = {**asdict(lock), "lock": file, "previous": earlier and asdict(earlier)}
    return Outcome(data, pinning.pin_report(lock, earlier))


@task(
    (
        "profile",
        reworded("ref", "The release, tag, branch or commit to move to, or latest."),
        "source",
        "patches",
        "xla_source",
        "python",
        "continue",
        UPGRADE_DRY_RUN,
    )
)
def upgrade(c: Context, *, flags: Flags, abort: bool, dry_run: bool) -> Outcome:
    """Move a profile and its patches to another JAX version.

    Example: jaxkiln upgrade --profile=quick --ref=latest --dry-run
    """
    from jaxkiln.config.loading import load_request
    from jaxkiln.upgrade import report, run

    request = load_request(flags)
    if "ref" not in flags and (abort or "continue" in flags):  # JAXKILN_REF is not meant for this
        request = replace(request, sources=replace(request.sources, ref=None))
    if abort:
        if others := flags.keys() & {"ref", "continue", "dry_run"}:
            problem = f"--abort cannot go with --{min(others).replace('_', '-')}."
            raise InputError("usage", problem, remedy="drop one of the two.")
        existed = run.abort(request)
        text = "The upgrade is undone." if existed else "There is no unfinished upgrade."
        return Outcome({"aborted": existed, "patches": []}, text)
    result = run.upgrade(request, dry_run=dry_run)
    error = report.conflict_error(result, request.profile)
    return Outcome(report.data(result), report.text(result, request.profile), error)
