"""Square matrix products, in FLOP/s."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.harness import Case, repeating_normal, saved, variants

# The dtype, the precision, and the error allowed. TF32 would fail the check of the highest.
KINDS = {
    "float32-highest": ("float32", "highest", 1e-4),
    "float32-tf32": ("float32", "tensorfloat32", 5e-3),
    "bfloat16": ("bfloat16", None, 2e-2),
    "float16": ("float16", None, 2e-2),
}
ROWS = 16  # that are checked: all of a GPU's product would keep NumPy busy for minutes


def first_rows(a: Any, b: Any) -> Any:
    return saved("expected", lambda: a[:ROWS].astype(np.float64) @ b.astype(np.float64))


@variants(on="cpu", kind=["float32-highest", "float32-tf32", "bfloat16"], size=[256, 1024])
@variants(
    on="gpu", kind=["float32-highest", "float32-tf32", "bfloat16", "float16"], size=[2048, 8192]
)
def bench_matmul(kind: str, size: int) -> Case:
    dtype, precision, tolerance = KINDS[kind]
    operands = repeating_normal((2, size, size), jnp.dtype(dtype))
    a, b = map(jax.device_put, operands)
    multiply = jax.jit(lambda a, b: jnp.matmul(a, b, precision=precision))
    return Case(
        lambda: multiply(a, b),
        first_rows(*operands),
        tolerance,
        flops=2 * size**3,
        value=lambda product: product[:ROWS],
        queued=True,
    )


@variants(on="cpu", size=[256, 1024])
def bench_matmul__numpy(size: int) -> Case:
    a, b = repeating_normal((2, size, size), np.float32)
    return Case(
        lambda: a @ b,
        first_rows(a, b),
        flops=2 * size**3,
        value=lambda product: product[:ROWS],
        reference=True,
    )
