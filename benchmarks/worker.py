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


class Worker:
    def __init__(self, backend: str) -> None:
        self.backend = backend
        self.smoke: Any = importlib.import_module("benchmarks.smoke")
        self.framework: Any = self.smoke.framework()
        self.harness: Any = importlib.import_module("benchmarks.harness")
        self.case: Any = None
        self.result: Any = None

    def start(self) -> dict[str, object]:
        self.framework.import_from_venv()
        gc.freeze()  # otherwise some calls would pay for collecting over all of jax's objects
        return {"numpy": self.smoke.np.__version__}

    def load(self, module: str, function: str, arguments: dict[str, object]) -> dict[str, object]:
        """Set a workload up, and check the first call, which also compiles and warms up."""
        case = getattr(importlib.import_module(f"benchmarks.{module}"), function)(**arguments)
        if not isinstance(case, self.harness.Case):
            raise TypeError(f"{function} must return a Case, not {type(case).__name__}")
        self.case = case
        self._call()
        flops = float(case.flops) if case.flops else None
        return {"device": self._check(), "flops": flops, "reference": bool(case.reference)}

    def sample(self, seconds: float) -> dict[str, object]:
        """Time calls for about `seconds`. The median ignores calls that were preempted."""
        end = perf_counter() + seconds
        times = [self._call()]
        while perf_counter() < end:
            times.append(self._call())
        return {"seconds": max(statistics.median(times), TICK)}

    def finish(self) -> dict[str, object]:
        """Check the last timed call too, and free the workload's memory."""
        self._check()
        self.case = self.result = None
        gc.collect()
        return {"yardstick": max(statistics.median(yardstick() for _ in range(25)), TICK)}

    def _call(self) -> float:
        run, self.result = self.case.run, None
        arguments = (self.case.prepare(),) if self.case.prepare else ()
        start = perf_counter()
        result = run(*arguments)
        if not self.case.reference:
            self.framework.wait(result)
        seconds = perf_counter() - start
        self.result = result
        return seconds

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
