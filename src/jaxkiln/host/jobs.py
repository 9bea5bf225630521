"""How many compilers to run at once, and what to change after running out of memory."""

import json
import platform
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from jaxkiln.config import paths
from jaxkiln.model.machine import Resources
from jaxkiln.model.plan import Jobs, Toolchain
from jaxkiln.upstream.native import digest
from jaxkiln.util.files import write_atomically

# Estimates, not measurements: XLA's larger files take a few GiB each, and most take far less.
_GIB_PER_JOB = 2.0
_GIB_PER_JETSON_JOB = 3.0  # a Jetson's GPU and desktop share its memory
_GIB_FOR_BAZEL = 3.0
GIB_FOR_ONE_JOB = _GIB_FOR_BAZEL + _GIB_PER_JOB
DISK_GIB = 30
_REMOTE_JOBS = 50
_MIN_HEAP_MIB = 256
_TUNING_EXPIRY_SECONDS = 30 * 86400  # another program may have caused the memory shortage


@dataclass(frozen=True)
class Tuning:
    """The job count and Bazel heap size that worked on this host after an out-of-memory retry."""

    jobs: int | None = None
    heap_mib: int | None = None


def choose_jobs(
    asked: int | None, has: Resources, learnt: Tuning, *, remote: bool = False, jetson: bool = False
) -> Jobs:
    if asked:
        return Jobs(asked, "as asked")
    if remote:
        return Jobs(_REMOTE_JOBS, "for the remote executor")
    # Swap only cushions the peaks, and a container may not be allowed any.
    swap = 0 if has.limit_gib else min(has.swap_gib, has.available_gib) / 2
    per_job = _GIB_PER_JETSON_JOB if jetson else _GIB_PER_JOB
    fit = max(1, int((has.available_gib + swap - _GIB_FOR_BAZEL) // per_job))
    memory = f"{has.available_gib:.0f} GiB of available memory"
    memory += ", shared with the GPU" if jetson else ""
    memory += f" within the container's limit of {has.limit_gib:.0f}" if has.limit_gib else ""
    memory += f" and {has.swap_gib:.0f} GiB of swap" if swap else ""
    if learnt.jobs and learnt.jobs < min(fit, has.cores):
        return Jobs(learnt.jobs, "as an earlier build on this host ran out of memory with more")
    if fit < has.cores:
        return Jobs(fit, f"limited by {memory}")
    return Jobs(has.cores, f"one for each core, with {memory}")


def retuned(toolchain: Toolchain, retry: str, has: Resources) -> Toolchain | None:
    """The settings to retry with after running out of memory. None if nothing is left to try."""
    jobs, heap = toolchain.jobs.count, toolchain.heap_mib
    memory = int((has.limit_gib or has.memory_gib) * 1024)
    if retry == "fewer-jobs" and jobs > 1:
        return replace(toolchain, jobs=Jobs(jobs // 2, "after running out of memory"))
    if retry == "more-heap":  # the JVM's default is a quarter of the memory
        larger = (size for size in (memory // 2, memory * 3 // 4) if size > (heap or 0))
        return replace(toolchain, heap_mib=size) if (size := next(larger, None)) else None
    if retry == "less-heap" and (size := (heap or memory // 4) // 2) >= _MIN_HEAP_MIB:
        return replace(toolchain, heap_mib=size)
    return None


def load_tuning(has: Resources) -> Tuning:
    """Load this host's saved tuning. It is empty if missing, expired or unreadable."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        if time.time() - _tuning_file(has).stat().st_mtime < _TUNING_EXPIRY_SECONDS:
            known = json.loads(_tuning_file(has).read_text("utf-8"))
            return Tuning(*(known[name] and int(known[name]) for name in ("jobs", "heap_mib")))
    return Tuning()


def save_tuning(has: Resources, tuning: Tuning) -> None:
    """Save the tuning for later builds on this host."""
    write_atomically(
        _tuning_file(has), json.dumps({"jobs": tuning.jobs, "heap_mib": tuning.heap_mib})
    )


def _tuning_file(has: Resources) -> Path:
    """Keyed by the machine's cores and memory, since its name changes with each container."""
    machine = [platform.machine(), has.cores, round(has.limit_gib or has.memory_gib)]
    return paths.home().tuning / f"{digest(machine)[:16]}.json"
