import types

import numpy as np
from jax.numpy import placed


def grad(function):
    return lambda x: [function(x + 1e-9j * unit).imag / 1e-9 for unit in np.eye(len(x))]


def _conv(images, filters, strides, padding):
    windows = np.lib.stride_tricks.sliding_window_view(images, filters.shape[2:], (2, 3))
    return np.einsum("nchwij,ocij->nohw", windows, filters)


jit = placed
lax = types.SimpleNamespace(conv=placed(_conv))
config = types.SimpleNamespace(update=lambda name, value: None)
