"""The smoke checks for the CUDA libraries that the checks in smoke.py do not use.

Whether a set has a feature is decided by its version and the GPU, never by an error, since a patch
may have caused the error. This file must run on the Pythons that the oldest JAX supports.
"""

from __future__ import annotations

import importlib.util
import re
import sys
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import jaxlib.version
import numpy as np

from benchmarks.smoke import Comparison, random

PALLAS_PACKAGES = str(Path(sys.prefix, "for-pallas"))  # absl-py, which older Pallas imports


def release() -> tuple[int, ...]:
    """The version of jaxlib, which is never newer than jax."""
    return tuple(map(int, re.findall(r"\d+", jaxlib.version.__version__)[:3]))


def matmul_complex() -> Comparison:
    """cuBLAS. XLA writes its own kernel for a real product, but not for a complex one."""
    real, imaginary = random(2, 2, 64, 64)
    a, b = (real + 1j * imaginary).astype(np.complex64)
    return Comparison(jax.jit(jnp.matmul)(a, b), a.astype(np.complex128) @ b, tolerance=1e-3)


def rnn() -> Comparison:
    """cuDNN's LSTM, which may compute in TF32."""
    from jax.experimental import rnn

    batch, steps, size = 2, 3, 4
    x, weights = random(batch, steps, size), random(8 * size * (size + 1)) / 2
    state, lengths = np.zeros((1, batch, size), np.float32), np.full(batch, steps, np.int32)

    def run(x: Any, state: Any, weights: Any, lengths: Any) -> Any:
        return rnn.lstm(x, state, state, weights, lengths, size, size, 1, 0.0, False)[0]

    matrices, biases = np.split(weights.astype(np.float64), [8 * size * size])
    from_input, from_output = matrices.reshape(2, 4 * size, size)
    outputs, cell = [np.zeros((batch, size))], np.zeros((batch, size))
    for step in range(steps):
        gates = (
            x[:, step] @ from_input.T + outputs[-1] @ from_output.T + biases.reshape(2, -1).sum(0)
        )
        admit, keep, _, emit = np.split(1 / (1 + np.exp(-gates)), 4, axis=1)
        cell = keep * cell + admit * np.tanh(gates[:, 2 * size : 3 * size])
        outputs.append(emit * np.tanh(cell))
    actual = jax.jit(run)(x, state, weights, lengths)
    return Comparison(actual, np.stack(outputs[1:], axis=1), tolerance=1e-2)


def tridiagonal() -> Comparison:
    """cuSPARSE."""
    below, diagonal, above, b = random(4, 8)
    below[0], above[-1], diagonal = 0, 0, diagonal + 9
    matrix = np.diag(below[1:], -1) + np.diag(diagonal) + np.diag(above[:-1], 1)
    actual = jax.jit(jax.lax.linalg.tridiagonal_solve)(below, diagonal, above, b[:, None])
    return Comparison(actual, np.linalg.solve(matrix.astype(np.float64), b[:, None]))


def hybrid_solver() -> Comparison:
    """The plugin's solver that runs on the host: pivoted QR, or eig in versions without it."""
    a = random(8, 8)
    if release() < (0, 5, 3):
        sizes = jax.jit(lambda a: jnp.sort(jnp.abs(jnp.linalg.eigvals(a))))(a)
        return Comparison(sizes, np.sort(np.abs(np.linalg.eigvals(a.astype(np.float64)))), 1e-3)

    def factor_and_restore(a: Any) -> Any:
        q, r, order = jax.scipy.linalg.qr(a, pivoting=True)
        return (q @ jnp.triu(r))[:, jnp.argsort(order)]

    return Comparison(jax.jit(factor_and_restore)(a), a, tolerance=1e-3)


def callback() -> Comparison:
    """From the GPU to Python and back."""
    x = random(8)

    def through_the_host(v: Any) -> Any:
        result = jax.ShapeDtypeStruct(v.shape, v.dtype)
        return jax.pure_callback(lambda w: np.sin(np.asarray(w)), result, v * 2) + 1

    return Comparison(jax.jit(through_the_host)(x), np.sin(x.astype(np.float64) * 2) + 1)


def pallas() -> Comparison:
    """A kernel that Triton compiles."""
    sys.path.append(PALLAS_PACKAGES)
    from jax.experimental import pallas

    def kernel(source: Any, target: Any) -> None:
        target[...] = source[...] * 2 + 1

    x, options = random(256), {}
    if release() >= (0, 7):  # before that, Triton was the default
        from jax.experimental.pallas import triton

        options["compiler_params"] = triton.CompilerParams()
    call = pallas.pallas_call(kernel, out_shape=jax.ShapeDtypeStruct(x.shape, x.dtype), **options)
    return Comparison(jax.jit(call)(x), x.astype(np.float64) * 2 + 1)


CHECKS = (matmul_complex, rnn, tridiagonal, hybrid_solver, callback, pallas)


def lacking(device: Any) -> dict[str, str]:
    """The checks to skip for this JAX or this GPU, each with the reason."""
    reasons = {}
    if release() < (0, 4, 37):
        reasons["hybrid_solver"] = "it is checked from jaxlib 0.4.37"
    if release() < (0, 4, 35):
        reasons["pallas"] = "it is checked from jaxlib 0.4.35"
    elif float(getattr(device, "compute_capability", 0)) < 8:
        reasons["pallas"] = "Triton needs a GPU of compute capability 8.0"
    elif release() >= (0, 11) and not device.device_kind.startswith("NVIDIA"):
        reasons["pallas"] = f"this JAX's Pallas does not know the GPU {device.device_kind}"
    elif release() < (0, 6, 2) and not (
        importlib.util.find_spec("absl") or Path(PALLAS_PACKAGES, "absl").is_dir()
    ):
        reasons["pallas"] = "this JAX's Pallas needs absl-py, which could not be installed"
    return reasons
