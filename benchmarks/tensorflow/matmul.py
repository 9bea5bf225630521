"""TensorFlow's square matrix products, in FLOP/s."""

import numpy as np
import tensorflow as tf

from benchmarks.harness import Case, repeating_normal, saved, variants
from benchmarks.tensorflow.checks import allow_tf32

# The dtype, and the error allowed. TF32 would fail the check of the highest precision.
KINDS = {
    "float32-highest": ("float32", 1e-4),
    "float32-tf32": ("float32", 5e-3),
    "float16": ("float16", 2e-2),
}
ROWS = 16  # that are checked


@variants(on="cpu", kind=["float32-highest"], size=[256, 1024])
@variants(on="gpu", kind=["float32-highest", "float32-tf32", "float16"], size=[2048, 8192])
def bench_matmul(kind: str, size: int) -> Case:
    dtype, tolerance = KINDS[kind]
    allow_tf32(kind == "float32-tf32")
    operands = repeating_normal((2, size, size), dtype)
    rows, columns = operands[0, :ROWS], operands[1]
    a, b = map(tf.identity, operands)  # which moves them to the device
    return Case(
        lambda: tf.matmul(a, b),
        saved("expected", lambda: rows.astype(np.float64) @ columns.astype(np.float64)),
        tolerance,
        flops=2 * size**3,
        value=lambda product: product[:ROWS],
        queued=True,
    )
