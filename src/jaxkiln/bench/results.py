"""The result of benchmarking one wheel set, its file, and the folder of past results."""

import json
import logging
import statistics
from dataclasses import asdict, dataclass
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta

from jaxkiln.config.formats import read_stored
from jaxkiln.model.kinds import Fault
from jaxkiln.util.errors import InputError
from jaxkiln.util.files import write_atomically

log = logging.getLogger(__name__)

Status = Literal["passed", "failed", "crashed", "hung"]
Seconds = Annotated[float, Meta(ge=1e-12, le=1e6)]
Turns = Annotated[tuple[Seconds, ...], Meta(min_length=1)]  # of one process
Timed = Literal["waited", "queued"]  # each call is waited for, or only the last of many
BENCH_FORMAT = 2  # format 1 has no `timed`, and all of its calls were waited for
_TREND_LENGTH = 60


@dataclass(frozen=True, kw_only=True)
class Timing:
    """The times of one workload. In interleaved runs, turns at the same index are paired."""

    name: str
    status: Status = "passed"
    message: str = ""
    fault: Fault | None = None
    definition: str = ""  # a hash of the workload's file
    device: str | None = None
    flops: Annotated[float, Meta(gt=0, le=1e30)] | None = None  # of one call
    reference: bool = False  # not JAX, and so not judged
    timed: Timed = "waited"
    processes: tuple[Turns, ...] = ()
    control: tuple[Turns, ...] = ()  # the same wheels again, from another venv
    yardstick: tuple[Seconds, ...] = ()  # each process's time for fixed work without JAX
    latencies: tuple[Seconds, ...] = ()  # if queued, each process's time for a call and its wait

    def __post_init__(self) -> None:
        if self.status == "passed" and not self.processes:
            raise ValueError(f"the workload {self.name!r} has passed, but has no times")

    @property
    def medians(self) -> list[float]:
        return [statistics.median(turns) for turns in self.processes]

    @property
    def seconds(self) -> float | None:
        """The median time of one call, or None if the workload did not pass."""
        return statistics.median(self.medians) if self.status == "passed" else None

    @property
    def latency(self) -> float | None:
        """The median time of one call that is waited for, or None if the workload did not pass."""
        if self.timed == "waited" or not self.seconds:
            return self.seconds
        return statistics.median(self.latencies) if self.latencies else None

    @property
    def flops_per_second(self) -> float | None:
        return self.flops / self.seconds if self.flops and self.seconds else None


@dataclass(frozen=True, kw_only=True)
class Subject:
    """The wheel set that was measured."""

    origin: str  # its folder, or "pypi"
    version: str
    commit: str | None
    python: str
    numpy: str | None
    patches: tuple[str, ...]  # those applied
    wheels: dict[str, str]  # each file's sha256


@dataclass(frozen=True, kw_only=True)
class BenchHost:
    name: str
    system: str
    cpu: str
    cores: int
    gpu: str | None  # with its driver's version
    settings: str  # the variables that change speed, such as XLA_FLAGS


@dataclass(frozen=True, kw_only=True)
class BenchRun:
    format: int
    jaxkiln: str
    session: str  # shared by the two runs that were interleaved
    role: Literal["new", "base"]
    started: Annotated[datetime, Meta(tz=True)]
    seconds: Annotated[float, Meta(ge=0, le=1e9)]  # of sampling
    backend: Literal["cpu", "gpu"]
    load: Annotated[float, Meta(ge=0, lt=1)]  # the share of the cores that other work took
    host: BenchHost
    subject: Subject
    workloads: Annotated[tuple[Timing, ...], Meta(min_length=1)]

    def __post_init__(self) -> None:
        if len(self.by_name) < len(self.workloads):
            raise ValueError("two workloads have the same name")

    @property
    def by_name(self) -> dict[str, Timing]:
        return {timing.name: timing for timing in self.workloads}

    @property
    def failures(self) -> tuple[Timing, ...]:
        return tuple(timing for timing in self.workloads if timing.status != "passed")

    def like(self, timing: Timing) -> Timing | None:
        """This run's times of the same workload, if it passed and was timed the same way."""
        own = self.by_name.get(timing.name)
        return own if own and own.seconds and own.timed == timing.timed else None


def read_run(path: Path) -> BenchRun:
    remedy = "give a result that `bench` wrote, such as reports/cpu_bench.json, or run it again."
    return read_stored(path, BenchRun, _parse, BENCH_FORMAT, "bad-benchmark", remedy)


def run_data(run: BenchRun) -> dict[str, object]:
    """The run as JSON data. `seconds`, `latency` and the rate are added for other programs."""
    workloads = [
        {"name": t.name, "seconds": t.seconds, "latency": t.latency}
        | {"flops_per_second": t.flops_per_second, **asdict(t)}
        for t in run.workloads
    ]
    return {**asdict(run), "started": run.started.isoformat(), "workloads": workloads}


def write_run(path: Path, run: BenchRun) -> None:
    write_atomically(path, json.dumps(run_data(run), indent=1) + "\n")


def add_to_history(folder: Path, run: BenchRun) -> None:
    name = f"{run.started:%Y%m%d-%H%M%S}-{run.session[:8]}-{run.backend}_bench.json"
    write_run(folder / name, run)


def read_history(folder: Path, backend: str) -> list[BenchRun]:
    """Read the latest runs. A damaged file is skipped, so that it cannot break later reports."""
    runs = []
    for file in sorted(folder.glob(f"*{backend}_bench.json"))[-_TREND_LENGTH:]:
        try:
            runs.append(read_run(file))
        except InputError as error:
            log.warning("%s It is left out of the trend.", error.message)
    return runs


def _parse(text: str) -> Any:
    try:
        return json.loads(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
