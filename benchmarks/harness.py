"""The API for writing a workload. docs/benchmarks.md has an example.

A workload is a function `bench_NAME` that returns a Case, in any file of this folder. Like all code
in the venv under test, it must run on the Pythons that the oldest JAX supports.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

TF32 = 1e-2  # a tolerance for float32 products, which a GPU computes in TF32 by default
_Workload = TypeVar("_Workload")


class Case(NamedTuple):
    run: Callable[..., Any]  # what is timed, until its result is ready
    expected: Any  # the right result, worked out without JAX
    tolerance: float = 1e-4  # relative to the largest expected value
    flops: float | None = None  # of one call
    prepare: Callable[[], Any] | None = None  # untimed, before each call; `run` gets its result
    value: Callable[[Any], Any] | None = None  # from the result of `run` to the array to check
    reference: bool = False  # not JAX: it has no device, and is shown but never judged


def variants(
    *, on: str | None = None, **values: Sequence[object]
) -> Callable[[_Workload], _Workload]:
    """One workload for each combination of `values`; with `on`, only for that backend.

    jaxkiln reads the arguments from the source, to know the names before there is a venv. So they
    must be literals, and there is nothing to do here.
    """
    return lambda workload: workload
