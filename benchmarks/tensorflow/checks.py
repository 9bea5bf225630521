"""TensorFlow's smoke checks, and how its results are judged. smoke.py and worker.py load this.

Soft placement is off, so an operation with no kernel for the device fails instead of falling back.
"""

import os
from typing import Any

from benchmarks import smoke
from benchmarks.smoke import Comparison, random

tf: Any = None
np: Any = None


def matmul_2x2() -> Comparison:
    product = tf.matmul([[1.0, 2.0], [3.0, 4.0]], [[5.0, 6.0], [7.0, 8.0]])
    return Comparison(product, [[19, 22], [43, 50]], tolerance=0)


def matmul_large() -> Comparison:
    a, b = random(512, 384), random(384, 256)
    return Comparison(tf.matmul(a, b), a.astype(np.float64) @ b.astype(np.float64))


def function() -> Comparison:
    x = random(1000)
    graph = tf.function(lambda v: tf.tanh(v) * 2 + v**2, autograph=False)
    return Comparison(graph(x), np.tanh(x) * 2 + x**2)


def grad() -> Comparison:
    x = random(100)
    v = tf.constant(x)
    with tf.GradientTape() as tape:
        tape.watch(v)
        total = tf.reduce_sum(v * tf.sin(v))
    return Comparison(tape.gradient(total, v), np.sin(x) + x * np.cos(x))


def convolution() -> Comparison:
    """cuDNN, on a GPU."""
    images, filters = random(2, 16, 16, 8), random(3, 3, 8, 4)
    expected = sum(
        images[:, row : row + 14, column : column + 14].astype(np.float64) @ filters[row, column]
        for row in range(3)
        for column in range(3)
    )
    return Comparison(tf.nn.conv2d(images, filters, 1, "VALID"), expected, tolerance=1e-3)


def solve() -> Comparison:
    """cuSOLVER, on a GPU."""
    a, b = random(32, 32) + 16 * np.eye(32, dtype=np.float32), random(32, 1)
    return Comparison(tf.linalg.solve(a, b), np.linalg.solve(a.astype(np.float64), b))


CHECKS = (matmul_2x2, matmul_large, function, grad, convolution, solve)


def import_from_venv() -> None:
    global tf, np
    import numpy as np
    import tensorflow as tf

    smoke.np = np
    smoke.require_from_venv(tf)
    tf.config.set_soft_device_placement(False)
    if os.environ["JAXKILN_BACKEND"] == "cpu":
        tf.config.set_visible_devices([], "GPU")
    elif not tf.config.list_physical_devices("GPU"):
        built = "with" if tf.test.is_built_with_cuda() else "without"
        problem = f"all work is on the cpu: TensorFlow, built {built} CUDA, sees no GPU"
        raise smoke.WrongResultError("wrong-device", problem)


def start_checks() -> None:
    import_from_venv()
    allow_tf32(False)


def allow_tf32(allowed: bool) -> None:
    getattr(tf.config.experimental, "enable_tensor_float_32_execution", bool)(allowed)  # from 2.4


def wait(result: Any) -> None:
    """Wait for a GPU result by reading one element, since kernels run asynchronously."""
    if "GPU" in result.backing_device:
        tf.reshape(result, [-1])[0].numpy()


def judge(comparison: Comparison, backend: str) -> str:
    """Raise unless the result is right and on the right device. Returns that device's name."""
    kind, index = comparison.actual.backing_device.split(":")[-2:]
    if kind.lower() != backend:
        problem = f"the result is on the {kind.lower()}, not on the {backend}"
        raise smoke.WrongResultError("wrong-device", problem)
    smoke.judge_value(comparison)
    device = tf.config.list_physical_devices(kind)[int(index)]
    details: Any = getattr(tf.config.experimental, "get_device_details", lambda _: {})(device)
    return str(details.get("device_name", backend))
