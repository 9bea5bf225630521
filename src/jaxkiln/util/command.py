"""A command to run: an argv list with its folder and environment. util/process.py runs it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Command:
    """An argv list. `env` adds to our environment, from which `unset` takes variables out.

    With `keep`, only those variables are inherited. Both hold glob patterns; `keep` ignores case.
    """

    argv: tuple[str, ...]
    cwd: Path
    env: Mapping[str, str] = field(default_factory=dict)
    unset: tuple[str, ...] = ()
    needs_terminal: bool = False  # for sudo's password
    keep: tuple[str, ...] | None = None
