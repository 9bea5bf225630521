"""What the benchmarks of jaxkiln itself share. `nox -s speed` runs them.

Unlike the files one folder up, they run beside jaxkiln and not inside a venv under test.
"""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(sys.executable).parent
Contender = Callable[[int], object]


def run(folder: Path, *argv: str | Path) -> None:
    done = subprocess.run(argv, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{argv} failed:\n{done.stdout}{done.stderr}")


def race(rounds: int, first: Contender, second: Contender) -> tuple[float, float]:
    """Median seconds of each. They take turns, after one round that only warms the caches."""
    times: tuple[list[float], list[float]] = ([], [])
    for number in range(rounds + 1):
        for contender, seconds in zip((first, second), times, strict=True):
            start = time.perf_counter()
            contender(number)
            seconds.append(time.perf_counter() - start)
    return statistics.median(times[0][1:]), statistics.median(times[1][1:])
