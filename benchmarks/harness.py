"""The API for writing a workload. docs/how-to/benchmark.md has an example.

A workload is a function `bench_NAME` that returns a Case, in any file of this folder. Like all code
in the venv under test, it must run on the Pythons that the oldest JAX supports.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

TF32 = 1e-2  # a tolerance for float32 products, which a GPU computes in TF32 by default
_Workload = TypeVar("_Workload")
saved_in: Path | None = None  # set by the worker: a folder for this workload, wheel set and run


class Case(NamedTuple):
    run: Callable[..., Any]  # what is timed, until its result is ready
    expected: Any  # the right result, worked out without JAX
    tolerance: float = 1e-4  # relative to the largest expected value
    flops: float | None = None  # of one call
    prepare: Callable[[], Any] | None = None  # untimed, before each call; `run` gets its result
    value: Callable[[Any], Any] | None = None  # from the result of `run` to the array to check
    reference: bool = False  # not JAX: it has no device, and is shown but never judged
    queued: bool = False  # time many calls and then one wait (throughput), not each call (latency)


def saved(name: str, compute: Callable[[], Any]) -> Any:
    """The NumPy array that `compute` returns. Only the first process of a run computes it.

    It is for inputs and expected values that are slow to make. `compute` must not use JAX.
    """
    import numpy as np

    if saved_in is None:
        return compute()
    file = saved_in / f"{name}.npy"
    if not file.exists():
        saved_in.mkdir(parents=True, exist_ok=True)
        np.save(file, compute(), allow_pickle=False)
    return np.load(file)


def repeating_normal(shape: tuple[int, ...], dtype: Any) -> Any:
    """Normal random numbers that repeat after a million, which is far quicker for a large array.

    The period is prime, so no two rows of a matrix are equal.
    """
    import numpy as np

    count = min(int(np.prod(shape)), 1_000_003)
    numbers = np.random.default_rng(sum(shape)).standard_normal(count, dtype=np.float32)
    return np.resize(numbers.astype(dtype), shape)


def variants(
    *, on: str | None = None, **values: Sequence[object]
) -> Callable[[_Workload], _Workload]:
    """One workload for each combination of `values`; with `on`, only for that backend.

    jaxkiln reads the arguments from the source, to know the names before there is a venv. So they
    must be literals, and there is nothing to do here.
    """
    return lambda workload: workload
