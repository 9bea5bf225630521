"""Stopping the processes that a build started, even if the build was killed.

Each command of a build gets an environment variable that names the work folder. Bazel's server
inherits it.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from jaxkiln.util.command import Command
from jaxkiln.util.process_group import stop_marked

log = logging.getLogger(__name__)

_VARIABLE = "STARTED_BY_JAXKILN_FOR"


def marked(command: Command, work: Path) -> Command:
    """Add the environment variable by which `stop_all` finds the command's processes."""
    return replace(command, env={**command.env, _VARIABLE: str(work)})


@contextmanager
def stopping_leftovers(work: Path) -> Iterator[None]:
    """Stop leftover processes: an earlier build's on entry, and this build's on an exception.

    The caller holds the work folder's lock, so any process found on entry belongs to a dead build.
    """
    marker = work / "running"
    if marker.exists() and stop_all(work):
        log.info("Stopped what an earlier build had left running")
    work.mkdir(parents=True, exist_ok=True)
    marker.touch()
    try:
        yield
    except BaseException:
        stop_all(work)
        marker.unlink(missing_ok=True)
        raise
    marker.unlink(missing_ok=True)


def stop_all(work: Path) -> bool:
    """Stop every process marked with this work folder. True if there were any."""
    return stop_marked(_VARIABLE, str(work))
