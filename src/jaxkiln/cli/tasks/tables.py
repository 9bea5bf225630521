"""Refresh the tables of releases."""

from invoke.context import Context

from jaxkiln.cli.runner import Outcome
from jaxkiln.cli.task import task
from jaxkiln.config.settings import TABLES_DRY_RUN, TABLES_SOURCE


@task((TABLES_SOURCE, TABLES_DRY_RUN))
def update(c: Context, *, source: str | None, mirror: str | None, dry_run: bool) -> Outcome:
    """Teach jaxkiln the newest JAX, TensorFlow and CUDA releases.

    Example: jaxkiln tables.update --dry-run
    """
    from jaxkiln.refresh import run

    refreshed = run.refresh(source, mirror, dry_run=dry_run)
    return Outcome(run.data(refreshed), run.text(refreshed))
