"""Times workloads on request, inside the venv under test: worker.py cpu|gpu [FOLDER]

It answers each JSON line on stdin with a JSON line on stdout, and exits when stdin closes. Between
requests it is idle, so that the workers of several wheel sets can take turns. FOLDER has the user's
own workloads.
"""

from __future__ import annotations

import gc
import importlib
import json
import os
import statistics
import sys
import traceback
import types
from pathlib import Path
from time import perf_counter
from typing import Any

TICK = 1e-9  # the shortest time reported: a coarse clock may read 0, which breaks ratios
QUEUE_SHARE = (
    1 / 16
)  # of a device's memory, for the results of queued calls; three workers share it
QUEUE_BYTES = 2**30  # the same where the size of the memory is unknown


class Worker:
    def __init__(self, backend: str) -> None:
        self.backend = backend
        self.smoke: Any = importlib.import_module("benchmarks.smoke")
        self.framework: Any = self.smoke.framework()
        self.harness: Any = importlib.import_module("benchmarks.harness")
        self.jax: Any = None  # stays None for TensorFlow
        self.case: Any = None
        self.result: Any = None

    def start(self) -> dict[str, object]:
        self.framework.import_from_venv()
        self.jax = getattr(self.framework, "jax", None)
        gc.freeze()  # otherwise some calls would pay for collecting over all of jax's objects
        return {"numpy": self.smoke.np.__version__}

    def load(
        self, module: str, function: str, arguments: dict[str, object], saved: str, compiled: str
    ) -> dict[str, object]:
        """Set a workload up, and check the first call, which also compiles and warms up.

        `saved` is the folder for harness.saved, and `compiled` is for JAX's compilation cache. That
        cache is off in every timed call, and for a Case with `prepare`, which may time compiling.
        """
        self.harness.saved_in = Path(saved)
        try:
            self._cache_compiled_code(compiled)
            case = getattr(importlib.import_module(f"benchmarks.{module}"), function)(**arguments)
            if not isinstance(case, self.harness.Case):
                raise TypeError(f"{function} must return a Case, not {type(case).__name__}")
            if case.queued and (case.prepare or case.reference):
                raise TypeError("a Case with `prepare` or `reference` cannot be `queued`")
            if case.prepare:
                self._cache_compiled_code(None)
            self.case = case
            self._time(1)
            device = self._check()
        finally:
            self._cache_compiled_code(None)
        return {
            "device": device,
            "flops": float(case.flops) if case.flops else None,
            "reference": bool(case.reference),
            "longest_queue": self._longest_queue() if case.queued else None,
        }

    def sample(self, seconds: float, calls: int) -> dict[str, object]:
        """The time of one call, from about `seconds` of queues of that many calls.

        The median ignores queues that were preempted.
        """
        end = perf_counter() + seconds
        times = [self._time(calls)]
        while perf_counter() < end:
            times.append(self._time(calls))
        return {"seconds": max(statistics.median(times), TICK)}

    def check(self) -> dict[str, object]:
        """Check the last timed call too."""
        return {"device": self._check()}

    def finish(self) -> dict[str, object]:
        """Free the workload's memory."""
        self.case = self.result = None
        gc.collect()
        return {"yardstick": max(statistics.median(yardstick() for _ in range(25)), TICK)}

    def _time(self, calls: int) -> float:
        """Make the calls, wait for the last, and return the seconds per call.

        A device runs its queue in order. Earlier results are dropped, so their memory is reused.
        """
        run, self.result = self.case.run, None
        arguments = (self.case.prepare(),) if self.case.prepare else ()
        repeats = range(calls)
        start = perf_counter()
        for _ in repeats:
            result = run(*arguments)
        if not self.case.reference:
            self.framework.wait(result)
        seconds = perf_counter() - start
        self.result = result
        return seconds / calls

    def _longest_queue(self) -> int:
        """How many calls fit in memory, even if no result is freed before the wait."""
        memory = None
        if self.jax:
            leaves = self.jax.tree_util.tree_leaves(self.result)
            size = sum(getattr(leaf, "nbytes", 0) for leaf in leaves)
            if self.backend == "gpu":
                stats: Any = getattr(self.jax.devices()[0], "memory_stats", dict)()
                memory = (stats or {}).get("bytes_limit")
        else:
            size = self.result.shape.num_elements() * self.result.dtype.size
        room = memory * QUEUE_SHARE if memory else QUEUE_BYTES
        return max(int(room // max(size, 1)), 1)

    def _cache_compiled_code(self, folder: str | None) -> None:
        """Turn JAX's compilation cache on, or off with None. An old JAX always compiles."""
        config = getattr(self.jax, "config", None)
        if config is None or not hasattr(config, "jax_enable_compilation_cache"):
            return
        config.update("jax_enable_compilation_cache", folder is not None)
        config.update("jax_compilation_cache_dir", folder)
        # JAX reads these settings once, until it is reset.
        importlib.import_module("jax._src.compilation_cache").reset_cache()

    def _check(self) -> str | None:
        case = self.case
        actual = case.value(self.result) if case.value else self.result
        comparison = self.smoke.Comparison(actual, case.expected, case.tolerance)
        if case.reference:
            self.smoke.judge_value(comparison)
            return None
        return str(self.framework.judge(comparison, self.backend))


def yardstick() -> float:
    """The time of fixed work without JAX. It shows how fast the machine is just now."""
    start = perf_counter()
    sum(number * number for number in range(4000))
    return perf_counter() - start


def main(backend: str, *own_folder: str) -> None:
    # Reserve stdout for the answers: whatever JAX or a workload prints goes to the log.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    package = sys.modules["benchmarks"] = types.ModuleType("benchmarks")
    package.__path__ = [str(Path(__file__).parent)]
    worker = Worker(backend)
    folders = [*own_folder, *package.__path__]
    if worker.framework is not worker.smoke:  # TensorFlow's workloads are in a subfolder
        folders = [str(Path(folder, os.environ["JAXKILN_PROJECT"])) for folder in folders]
    package.__path__ = folders

    for line in sys.stdin:
        request = json.loads(line)
        try:
            answer = getattr(worker, request.pop("do"))(**request)
        except Exception as error:
            traceback.print_exc()
            answer = {"error": f"{type(error).__name__}: {error}"[:2000]}
            answer["fault"] = worker.smoke.fault_of(error)
        answers.write(json.dumps(answer) + "\n")
    os._exit(0)  # tearing JAX down takes as long as a workload's turns


if __name__ == "__main__":
    main(*sys.argv[1:])
