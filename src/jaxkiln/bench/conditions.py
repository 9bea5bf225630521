"""The conditions of a run: which machine it was, and how much else it had to do."""

import os
import platform
import re
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from jaxkiln.bench.results import BenchHost
from jaxkiln.model.machine import Driver

_SETTINGS = ("XLA_FLAGS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "CUDA_VISIBLE_DEVICES")
_NOT_WORK = ("idle", "iowait", "guest", "guest_nice")  # a guest's time is in `user` as well


def describe_host(driver: Driver | None) -> BenchHost:
    gpus = ", ".join(gpu.name for gpu in driver.gpus) if driver else ""
    return BenchHost(
        name=platform.node(),
        system=f"{platform.system()} {platform.release()} {platform.machine()}",
        cpu=_cpu(),
        cores=len(_our_cores()),
        gpu=f"{gpus}, driver {driver.version}" if driver and gpus else None,
        settings=" ".join(f"{name}={os.environ[name]}" for name in _SETTINGS if name in os.environ),
    )


class LoadMeter:
    """Our children's time counts as ours only once they have ended."""

    def __init__(self) -> None:
        self._start = self._read()

    def load(self) -> float:
        """The share of our cores that went to other work, or to other virtual machines."""
        others, total = (now - then for now, then in zip(self._read(), self._start, strict=True))
        return round(min(max(others / total, 0), 0.99), 3) if total > 0 else 0.0

    @staticmethod
    def _read() -> tuple[float, float]:
        every = psutil.cpu_times(percpu=True)
        cores = [every[number]._asdict() for number in _our_cores() if number < len(every)]
        work = sum(time for core in cores for kind, time in core.items() if kind not in _NOT_WORK)
        idle = sum(core["idle"] + core.get("iowait", 0) for core in cores)
        return work - sum(os.times()[:4]), work + idle


def _our_cores() -> set[int]:
    if sys.platform == "linux":
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def _cpu() -> str:
    with suppress(OSError):
        if model := re.search(
            r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text("utf-8"), re.M
        ):
            return model[1]
    return platform.processor() or platform.machine()
