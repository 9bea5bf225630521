"""Run by a venv's Python: takes the GPU's smoke checks without a GPU, and prints JSON.

Each check's program is lowered for CUDA, which shows the library that it calls. Its value is then
computed on the CPU, with JAX's own references for the two kernels that only a GPU has.
"""

import functools
import json
import re
import sys
import types
from pathlib import Path

package = sys.modules["benchmarks"] = types.ModuleType("benchmarks")
package.__path__ = [str(Path(__file__).parents[2] / "benchmarks")]


def main():
    from unittest import mock

    from benchmarks import smoke

    smoke.start_checks()
    import jax

    from benchmarks import cuda_checks

    plain_jit, calls = jax.jit, {}

    def lower_only(function):
        def call(*arguments):
            lowered = plain_jit(function).trace(*arguments).lower(lowering_platforms=("cuda",))
            raise Lowered(lowered.as_text())

        return call

    def lstm(x, h, c, weights, lengths, size, hidden, layers, dropout, both):
        parts = rnn.unpack_lstm_weights(weights, size, hidden, layers, both)
        return rnn.lstm_ref(x, h, c, *parts, lengths, size, hidden, layers, dropout, both)

    sys.path.append(cuda_checks.PALLAS_PACKAGES)
    gpu = types.SimpleNamespace(compute_capability="9.0", device_kind="NVIDIA H200")
    lacking = cuda_checks.lacking(gpu)
    from jax._src.interpreters import mlir
    from jax.experimental import pallas, rnn
    from jaxlib import gpu_sparse

    # Lowering asks NVIDIA's libraries for the sizes of buffers, and a callback for its backend.
    rnn.gpu_rnn.compute_rnn_workspace_reserve_space_sizes = lambda *_: (64, 64)
    gpu_sparse._cusparse.gtsv2_f32_buffer_size = lambda *_: 64
    mlir.ModuleContext.get_backend = lambda *_, **__: jax.devices()[0].client
    if cuda_checks.release() >= (0, 11):
        from jax._src import gpu_info

        gpu_info.get_device_kind = lambda: gpu.device_kind
    interpreted = functools.partial(pallas.pallas_call, interpret=True)
    for check in (check for check in cuda_checks.CHECKS if check.__name__ not in lacking):
        try:
            with mock.patch.object(cuda_checks, "jax", Overriding(jax, jit=lower_only)):
                check()
        except Lowered as lowered:
            calls[check.__name__] = sorted(
                set(re.findall(r'custom_call @"?([\w$.]+)', str(lowered)))
            )
        with (
            mock.patch.object(rnn, "lstm", lstm),
            mock.patch.object(pallas, "pallas_call", interpreted),
        ):
            smoke.judge(check(), "cpu")
    print(json.dumps({"calls": calls, "lacking": lacking}))


class Lowered(Exception):
    pass


class Overriding:
    def __init__(self, module, **own):
        self.__dict__.update(own, module=module)

    def __getattr__(self, name):
        return getattr(self.module, name)


if __name__ == "__main__":
    main()
