"""Pieces of real models: a training step, and attention."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.harness import TF32, Case, saved, variants
from benchmarks.smoke import random

RATE = 0.1


@variants(on="cpu", width=[256])
@variants(on="gpu", width=[2048])
def bench_mlp_step(width: int) -> Case:
    """One step of gradient descent on three tanh layers, with a batch of half the width."""
    batch = width // 2
    weights = list(saved("weights", lambda: random(3, width, width) / width**0.5))
    x, y = saved("batch", lambda: random(2, batch, width))

    def loss(weights: Any, x: Any, y: Any) -> Any:
        for matrix in weights:
            x = jnp.tanh(x @ matrix)
        return jnp.sum((x - y) ** 2) / (2 * batch)

    def mlp_step(weights: Any, x: Any, y: Any) -> Any:
        gradients = jax.grad(loss)(weights, x, y)
        return jax.tree_util.tree_map(lambda w, g: w - RATE * g, weights, gradients)

    def first_layer_change() -> Any:
        """What is checked, since every other layer's gradient goes into it."""
        outputs = [x.astype(np.float64)]
        for matrix in weights:
            outputs.append(np.tanh(outputs[-1] @ matrix))
        slope = (outputs[3] - y) / batch * (1 - outputs[3] ** 2)
        for layer in (2, 1):
            slope = slope @ weights[layer].T * (1 - outputs[layer] ** 2)
        return -RATE * outputs[0].T @ slope

    step, arguments = jax.jit(mlp_step), jax.device_put((weights, x, y))
    return Case(
        lambda: step(*arguments),
        saved("expected", first_layer_change),
        TF32,
        flops=8 * 2 * batch * width**2,  # three products forward, and five backward
        value=lambda updated: updated[0] - weights[0],
        queued=True,
    )


@variants(on="cpu", length=[256])
@variants(on="gpu", length=[4096])
def bench_attention(length: int) -> Case:
    """Causal attention with eight heads of 64."""
    heads, depth = 8, 64

    def attend(xp: Any, q: Any, k: Any, v: Any) -> Any:
        scores = q @ xp.swapaxes(k, -1, -2) / depth**0.5
        scores = xp.where(xp.tri(length, dtype=bool), scores, -xp.inf)
        shares = xp.exp(scores - scores.max(axis=-1, keepdims=True))
        return shares / shares.sum(axis=-1, keepdims=True) @ v

    def attention(q: Any, k: Any, v: Any) -> Any:
        return attend(jnp, q, k, v)

    qkv = saved("qkv", lambda: random(3, heads, length, depth))
    jitted, arguments = jax.jit(attention), jax.device_put(list(qkv))
    return Case(
        lambda: jitted(*arguments),
        saved("expected", lambda: attend(np, *qkv[:, -1].astype(np.float64))),
        TF32,
        flops=2 * 2 * heads * length**2 * depth,
        value=lambda result: result[-1],
        queued=True,
    )
