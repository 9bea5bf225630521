"""bench: running the workloads on a wheel set in a fresh venv, alone or against another set."""

import logging
import os
import platform
import re
import sys
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

import psutil

import jaxkiln
from jaxkiln.bench import sampling, workloads
from jaxkiln.bench.comparison import Comparison, compare
from jaxkiln.bench.results import BENCH_FORMAT, BenchHost, BenchRun, Subject
from jaxkiln.config import paths
from jaxkiln.host import gpu
from jaxkiln.model.kinds import MainProject
from jaxkiln.model.machine import Driver
from jaxkiln.model.manifest import Manifest
from jaxkiln.model.patch import PatchState, suspect_patches
from jaxkiln.smoke.checks import Backend, script_command, seal_bytecode
from jaxkiln.smoke.install_set import VenvRequest, check_set, install_set
from jaxkiln.util.command import Command
from jaxkiln.util.errors import InputError, KilnError, StepError
from jaxkiln.util.files import locked, scratch_folder
from jaxkiln.wheels.output_folder import describe_set
from jaxkiln.wheels.set_folders import require_one_set

log = logging.getLogger(__name__)

DEFAULT_BUDGET = 600
# The venvs' names have equal lengths, since a path's length can change the memory layout.
_VENVS = {"new": "a", "base": "b", "control": "c"}
_SPEED_VARIABLES = ("XLA_FLAGS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "CUDA_VISIBLE_DEVICES")
_NOT_WORK = ("idle", "iowait", "guest", "guest_nice")  # a guest's time is in `user` as well


@dataclass(frozen=True)
class BenchRequest:
    wheels: Path
    backend: Backend
    against: Path | Literal["pypi"] | None = None
    only: tuple[str, ...] = ()
    budget: int | None = None
    python: str | None = None
    system_cuda: bool = False
    origin: Path | None = None  # for the report, if `wheels` is a copy of that folder


@dataclass(frozen=True)
class BenchResult:
    """A benchmark's result. `error` is for failed workloads; a regression is in `comparison`."""

    new: BenchRun
    base: BenchRun | None = None
    comparison: Comparison | None = None
    error: KilnError | None = None
    log: Path | None = None


class LoadMeter:
    """Measures the CPU load from other work. A child process counts as such until it has ended."""

    def __init__(self) -> None:
        self._start = self._read()

    def load(self) -> float:
        """The share of this process's cores that went to other work or other virtual machines."""
        others, total = (now - then for now, then in zip(self._read(), self._start, strict=True))
        return round(min(max(others / total, 0), 0.99), 3) if total > 0 else 0.0

    @staticmethod
    def _read() -> tuple[float, float]:
        every = psutil.cpu_times(percpu=True)
        cores = [every[number]._asdict() for number in _usable_cores() if number < len(every)]
        work = sum(time for core in cores for kind, time in core.items() if kind not in _NOT_WORK)
        idle = sum(core["idle"] + core.get("iowait", 0) for core in cores)
        return work - sum(os.times()[:4]), work + idle


def select_workloads(
    only: Sequence[str], backend: Backend, project: MainProject
) -> list[workloads.Workload]:
    """Return the workloads that `only` selects, or raise for an unknown name. Needs no venv."""
    subfolder = "" if project == "jax" else project
    folders = (paths.bundled("benchmarks") / subfolder, paths.find("benchmarks") / subfolder)
    return workloads.select(workloads.find_workloads(folders, backend), only)


def benchmark(request: BenchRequest) -> BenchResult:
    """Install the sets and time the workloads.

    A failed workload is part of the result. Bad input, a missing GPU or a failed install raises.
    """
    manifest = describe_set(request.wheels)
    if isinstance(request.against, Path):
        require_one_set(request.against, "--against")
    workloads = select_workloads(request.only, request.backend, manifest.project)
    log_file = paths.new_log(f"{request.backend}_bench")
    with ExitStack() as stack:
        sets = _sets(request, manifest, stack)
        for venv, _ in sets.values():
            stack.enter_context(locked(venv.venv, "a benchmark"))
        pythons = {side: install_set(*sets[side], log_file) for side in sets}
        empty = stack.enter_context(scratch_folder())
        commands = {
            side: _worker_command(pythons[side], sets[side][1], request.backend, empty)
            for side in sets
        }
        runs = _measure(request, sets, commands, workloads, log_file)
        for python in pythons.values():
            seal_bytecode(python)
    return judge_runs(runs["new"], runs.get("base"), log_file)


def judge_runs(new: BenchRun, base: BenchRun | None, log_file: Path | None = None) -> BenchResult:
    """Compare the runs, and make an error of failed workloads.

    A failure in the base run is an error only if all of its workloads failed.
    """
    error = None
    if new.failures:
        error = _failure(new, "new", log_file)
    elif base and len(base.failures) == len(base.workloads):
        error = _failure(base, "base", log_file)
    return BenchResult(new, base, compare(base, new) if base else None, error, log_file)


def describe_host(driver: Driver | None) -> BenchHost:
    gpus = ", ".join(gpu.name for gpu in driver.gpus) if driver else ""
    return BenchHost(
        name=platform.node(),
        system=f"{platform.system()} {platform.release()} {platform.machine()}",
        cpu=_cpu_model(),
        cores=len(_usable_cores()),
        gpu=f"{gpus}, driver {driver.version}" if driver and gpus else None,
        settings=" ".join(
            f"{name}={os.environ[name]}" for name in _SPEED_VARIABLES if name in os.environ
        ),
    )


def _sets(
    request: BenchRequest, manifest: Manifest, stack: ExitStack
) -> dict[str, tuple[VenvRequest, Manifest]]:
    """The checked sets to install, by side: "new", and with --against also "base" and "control"."""

    def checked(side: str, folder: Path, manifest: Manifest) -> tuple[VenvRequest, Manifest]:
        place = paths.home().venvs / f"{request.backend}_bench-{_VENVS[side]}"
        venv = VenvRequest(
            folder.resolve(), request.backend, place, request.python, request.system_cuda
        )
        check_set(venv, manifest)
        return venv, manifest

    sets = {"new": checked("new", request.wheels, manifest)}
    if request.against is None:
        return sets
    if request.against != "pypi":
        folder = request.against
    else:
        from jaxkiln.bench.published_set import published_set  # imports all of `build`

        folder = stack.enter_context(published_set(manifest, request.backend, request.python))
    try:
        other = describe_set(folder)
    except InputError as error:
        remedy = "give --against a folder that `build` wrote, or the word pypi."
        raise InputError(error.cause, error.message, remedy=remedy) from None
    if other.project != manifest.project:
        problem = f"{folder} holds {other.project}, and {request.wheels} holds {manifest.project}."
        raise InputError("bad-setting", problem, remedy="give --against a set of the same project.")
    return sets | {side: checked(side, folder, other) for side in ("base", "control")}


def _worker_command(python: Path, tested: Manifest, backend: Backend, folder: Path) -> Command:
    command = script_command(
        python, tested, "worker.py", backend, folder, str(paths.find("benchmarks"))
    )
    # The worker turns the compilation cache on while it sets a workload up. XLA's own caches stay
    # off. Compiling for a CPU is quick, so there only what takes over a second is worth keeping.
    cache = {
        "JAX_ENABLE_COMPILATION_CACHE": "false",
        "JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES": "none",
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0" if backend == "gpu" else "1",
    }
    return replace(
        command,
        env={**command.env, **cache},
        unset=(*command.unset, "NVIDIA_TF32_OVERRIDE"),
    )


def _measure(
    request: BenchRequest,
    sets: Mapping[str, tuple[VenvRequest, Manifest]],
    commands: Mapping[str, Command],
    workloads: Sequence[workloads.Workload],
    log_file: Path,
) -> dict[str, BenchRun]:
    budget = request.budget or DEFAULT_BUDGET
    log.info(
        "Sampling on the %s for up to %d s. Log: %s", request.backend.upper(), budget, log_file
    )
    host = describe_host(gpu.read_driver() if request.backend == "gpu" else None)
    session, started = uuid.uuid4().hex, datetime.now(UTC)
    start, meter = time.monotonic(), LoadMeter()
    samples = sampling.sample(commands, workloads, budget, log_file)
    seconds, load = round(time.monotonic() - start, 1), meter.load()

    def run(role: Literal["new", "base"], origin: object) -> BenchRun:
        return BenchRun(
            format=BENCH_FORMAT,
            jaxkiln=jaxkiln.__version__,
            session=session,
            role=role,
            started=started,
            seconds=seconds,
            backend=request.backend,
            load=load,
            host=host,
            subject=_subject(str(origin), sets[role][1], samples.numpy.get(role)),
            workloads=tuple(samples.timings[role][workload.name] for workload in workloads),
        )

    new = {"new": run("new", request.origin or request.wheels)}
    return new | {"base": run("base", request.against)} if request.against else new


def _subject(origin: str, manifest: Manifest, numpy: str | None) -> Subject:
    return Subject(
        origin=origin,
        version=manifest.version,
        commit=manifest.commit,
        python=manifest.python,
        numpy=numpy,
        patches=tuple(p.name for p in manifest.patches if p.state == PatchState.APPLIED),
        wheels={wheel.file: wheel.sha256 for wheel in manifest.wheels},
    )


def _failure(run: BenchRun, side: str, log_file: Path | None) -> KilnError:
    first, *others = run.failures
    message = f"The workload {first.name} {first.status} with the {side} set: {first.message}"
    if others:
        message += f"\nThese did not pass either: {', '.join(timing.name for timing in others)}."
    if log_file:
        message += f"\nThe whole log: {log_file}"
    cause = f"bench-{first.status}"
    remedy = f"read the run's log.{suspect_patches(run.subject.patches)}"
    if run.backend == "gpu" and first.fault == "wrong-device":
        cause = "cpu-fallback"
        remedy = "JAX found no GPU that it can use; `verify --backend=gpu` looks for the cause."
    return StepError(cause, message, remedy=remedy)


def _usable_cores() -> set[int]:
    if sys.platform == "linux":
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def _cpu_model() -> str:
    with suppress(OSError):
        if model := re.search(
            r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text("utf-8"), re.M
        ):
            return model[1]
    return platform.processor() or platform.machine()
