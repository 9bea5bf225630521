"""What jit costs and what it saves: its stages, its dispatch, and eager against jitted."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.harness import TF32, Case, saved, variants
from benchmarks.smoke import random


def layers(xp: Any, weights: Any, x: Any) -> Any:
    for matrix in weights:
        x = xp.tanh(x @ matrix) + x
    return x


def network() -> Any:
    """A maker of functions that JAX has never seen, their arguments, and their result."""
    weights, x = list(random(4, 128, 128) / 12), random(64, 128)

    def fresh() -> Any:
        return jax.jit(lambda weights, x: layers(jnp, weights, x))

    return fresh, jax.device_put((weights, x)), layers(np, weights, x.astype(np.float64))


def bench_jit__trace() -> Case:
    """From Python to StableHLO."""
    fresh, arguments, expected = network()
    return Case(
        lambda function: function.lower(*arguments),
        expected,
        TF32,
        prepare=fresh,
        value=lambda lowered: lowered.compile()(*arguments),
    )


def bench_jit__compile() -> Case:
    """From StableHLO to an executable."""
    fresh, arguments, expected = network()
    return Case(
        lambda lowered: lowered.compile(),
        expected,
        TF32,
        prepare=lambda: fresh().lower(*arguments),
        value=lambda compiled: compiled(*arguments),
    )


def bench_jit__first_call() -> Case:
    """Tracing, compiling and running, as a user meets them."""
    fresh, arguments, expected = network()
    return Case(lambda function: function(*arguments), expected, TF32, prepare=fresh)


def bench_jit__steady() -> Case:
    fresh, arguments, expected = network()
    function = fresh()
    return Case(lambda: function(*arguments), expected, TF32)


@variants(mode=["eager", "jitted"])
def bench_dispatch(mode: str) -> Case:
    """One operation on one number: all of the time is overhead."""

    def add_one(x: Any) -> Any:
        return x + 1

    function, x = jax.jit(add_one) if mode == "jitted" else add_one, jax.device_put(np.float32(2))
    return Case(lambda: function(x), 3, tolerance=0)


@variants(on="cpu", mode=["eager", "jitted"], size=[100_000])
@variants(on="gpu", mode=["eager", "jitted"], size=[10_000_000])
def bench_gelu(mode: str, size: int) -> Case:
    """Eight elementwise operations, which jit fuses into one."""

    def gelu(x: Any, xp: Any = jnp) -> Any:
        return 0.5 * x * (1 + xp.tanh(0.79788456 * (x + 0.044715 * x**3)))

    function = jax.jit(gelu) if mode == "jitted" else gelu
    x = saved("x", lambda: random(size))
    expected = saved("expected", lambda: gelu(x.astype(np.float64), np).astype(np.float32))
    on_device = jax.device_put(x)
    return Case(lambda: function(on_device), expected, queued=True)
