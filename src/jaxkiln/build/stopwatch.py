"""Timing a build's steps."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from jaxkiln.model.manifest import Timed
from jaxkiln.util.errors import KilnError


@dataclass
class Stopwatch:
    steps: list[Timed] = field(default_factory=list)

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        """An error is marked with the step that it came from."""
        start = time.monotonic()
        try:
            yield
        except KilnError as error:
            error.details.setdefault("step", name)
            raise
        finally:
            self.steps.append(Timed(name, round(time.monotonic() - start, 3)))
