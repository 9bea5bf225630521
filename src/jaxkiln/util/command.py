"""A command to run: an argv list with its folder and environment. util/process.py runs it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Command:
    """An argv list, with its folder and environment.

    `env` is added to the inherited environment, and `unset` removes variables from it. With `keep`,
    only the matching variables are inherited. `unset` and `keep` hold glob patterns; `keep` ignores
    case.
    """

    argv: tuple[str, ...]
    cwd: Path
    env: Mapping[str, str] = field(default_factory=dict)
    unset: tuple[str, ...] = ()
    needs_terminal: bool = False  # for sudo's password
    keep: tuple[str, ...] | None = None
