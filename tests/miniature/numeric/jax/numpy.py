"""NumPy, with its results on a device. With this the miniature can take the smoke checks."""

import types

import numpy as np


class Array(np.ndarray):
    def devices(self):
        return [types.SimpleNamespace(platform="cpu", device_kind="miniature")]

    def block_until_ready(self):
        return self


def placed(function):
    def call(*args, **options):
        result = function(*args, **options)
        return result if isinstance(result, tuple) else np.asarray(result).view(Array)

    return call


array, matmul, sin, sum, tanh, vstack = map(
    placed, (np.array, np.matmul, np.sin, np.sum, np.tanh, np.vstack)
)
linalg = types.SimpleNamespace(solve=placed(np.linalg.solve), svd=placed(np.linalg.svd))
fft = types.SimpleNamespace(fft=placed(np.fft.fft))
