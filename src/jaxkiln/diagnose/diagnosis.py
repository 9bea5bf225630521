"""diagnose: the findings in a log that a user brings."""

import sys
from pathlib import Path

from jaxkiln import diagnose
from jaxkiln.model.common import Finding
from jaxkiln.util.errors import InputError

_REMEDY = "name a readable file with --log=FILE, or pipe the log in with --log=-."


def diagnose_log(source: str) -> tuple[Finding, ...]:
    """`source` is a path, or `-` for standard input."""
    if source == "-" and sys.stdin is None:
        raise InputError("bad-log", "Standard input is closed.", remedy=_REMEDY)
    try:
        if source == "-":
            return diagnose.examine_stream(sys.stdin.buffer).findings
        return diagnose.examine(Path(source).expanduser()).findings
    except (OSError, RuntimeError) as error:  # RuntimeError: a ~user that does not exist
        problem = f"Cannot read the log {source}: {getattr(error, 'strerror', None) or error}."
        raise InputError("bad-log", problem, remedy=_REMEDY) from error
