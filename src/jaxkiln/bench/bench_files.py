"""Benchmark results as files, and a folder of past ones. docs/benchmarks.md has the format."""

import json
import logging
from dataclasses import asdict
from pathlib import Path
from typing import Any

from jaxkiln.bench.results import BenchRun
from jaxkiln.config import paths
from jaxkiln.config.formats import read_stored
from jaxkiln.util.errors import InputError
from jaxkiln.util.files import write_atomically

log = logging.getLogger(__name__)

BENCH_FORMAT = 1
_TREND_LENGTH = 60


def read_run(path: Path) -> BenchRun:
    remedy = "give a result that `bench` wrote, such as reports/cpu_bench.json, or run it again."
    return read_stored(path, BenchRun, _parse, BENCH_FORMAT, "bad-benchmark", remedy)


def run_data(run: BenchRun) -> dict[str, object]:
    """As it is stored. What is derived from the times is there for other readers than us."""
    workloads = [
        {"name": t.name, "seconds": t.seconds, "flops_per_second": t.flops_per_second, **asdict(t)}
        for t in run.workloads
    ]
    return {**asdict(run), "started": run.started.isoformat(), "workloads": workloads}


def _parse(text: str) -> Any:
    try:
        return json.loads(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def write_run(path: Path, run: BenchRun) -> None:
    write_atomically(path, json.dumps(run_data(run), indent=1) + "\n")


def default_history() -> Path:
    return paths.home() / "history" / "bench"


def add_to_history(folder: Path, run: BenchRun) -> None:
    name = f"{run.started:%Y%m%d-%H%M%S}-{run.session[:8]}-{run.backend}_bench.json"
    write_run(folder / name, run)


def read_history(folder: Path, backend: str) -> list[BenchRun]:
    """The latest runs. One bad file must not cost every later run its report."""
    runs = []
    for file in sorted(folder.glob(f"*{backend}_bench.json"))[-_TREND_LENGTH:]:
        try:
            runs.append(read_run(file))
        except InputError as error:
            log.warning("%s It is left out of the trend.", error.message)
    return runs
