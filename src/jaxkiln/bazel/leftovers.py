"""Stopping what a build has started, even if that build was killed.

Each of its commands carries a variable that names the work folder, and Bazel's server inherits it.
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
    return replace(command, env={**command.env, _VARIABLE: str(work)})


@contextmanager
def none_left(work: Path) -> Iterator[None]:
    """The caller holds the work folder's lock, so whatever runs there belongs to a dead build."""
    sign = work / "running"
    if sign.exists() and stop_all(work):
        log.info("Stopped what an earlier build had left running")
    work.mkdir(parents=True, exist_ok=True)
    sign.touch()
    try:
        yield
    except BaseException:
        stop_all(work)
        sign.unlink(missing_ok=True)
        raise
    sign.unlink(missing_ok=True)


def stop_all(work: Path) -> bool:
    return stop_marked(_VARIABLE, str(work))
