"""The smoke checks. They run inside the venv under test: smoke.py cpu|gpu EVENTS_FILE

Each check compares JAX's result with a known value or with NumPy's in float64, and asserts the
device that the result is on. Each outcome is written at once, so that a crash loses none.
This file must run on the Pythons that the oldest JAX supports.
"""

from __future__ import annotations

import gc
import importlib
import json
import os
import re
import sys
import time
import traceback
import types
from pathlib import Path
from typing import Any, NamedTuple

NO_NCCL = re.compile(r"NCCL support is not available|without (NCCL|GPU collectives) support")

jax: Any = None  # imported by the first check, so that a failure to import is an outcome too
jnp: Any = None
np: Any = None


class WrongResultError(AssertionError):
    """`fault` tells jaxkiln what is wrong: wrong-device or wrong-value."""

    def __init__(self, fault: str, message: str) -> None:
        super().__init__(message)
        self.fault = fault


def fault_of(error: Exception) -> str | None:
    """Classify an error as python-error, wrong-device or wrong-value, if it is one of these."""
    if isinstance(error, (AttributeError, ImportError, NameError, TypeError)):
        return "python-error"
    return getattr(error, "fault", None) if isinstance(error, AssertionError) else None


class Comparison(NamedTuple):
    actual: Any
    expected: Any
    tolerance: float = 1e-4  # relative to the largest expected value


def random(*shape: int) -> Any:
    return np.random.RandomState(sum(shape)).standard_normal(shape).astype(np.float32)


def matmul_2x2() -> Comparison:
    product = jnp.array([[1.0, 2.0], [3.0, 4.0]]) @ jnp.array([[5.0, 6.0], [7.0, 8.0]])
    return Comparison(product, [[19, 22], [43, 50]], tolerance=0)


def matmul_large() -> Comparison:
    """On a GPU, XLA chooses between a Triton kernel of its own and cuBLAS."""
    a, b = random(512, 384), random(384, 256)
    return Comparison(jnp.matmul(a, b), a.astype(np.float64) @ b.astype(np.float64))


def jit() -> Comparison:
    x = random(1000)
    return Comparison(jax.jit(lambda v: jnp.tanh(v) * 2 + v**2)(x), np.tanh(x) * 2 + x**2)


def grad() -> Comparison:
    x = random(100)
    gradient = jax.jit(jax.grad(lambda v: jnp.sum(v * jnp.sin(v))))(x)
    return Comparison(gradient, np.sin(x) + x * np.cos(x))


def convolution() -> Comparison:
    """cuDNN, on a GPU."""
    images, filters = random(2, 8, 16, 16), random(4, 8, 3, 3)
    expected = sum(
        np.einsum(
            "nchw,oc->nohw",
            images[:, :, row : row + 14, column : column + 14].astype(np.float64),
            filters[:, :, row, column],
        )
        for row in range(3)
        for column in range(3)
    )
    return Comparison(jax.lax.conv(images, filters, (1, 1), "VALID"), expected, tolerance=1e-3)


def solve() -> Comparison:
    """cuSOLVER, on a GPU."""
    a, b = random(32, 32) + 16 * np.eye(32, dtype=np.float32), random(32)
    return Comparison(jnp.linalg.solve(a, b), np.linalg.solve(a.astype(np.float64), b))


def svd() -> Comparison:
    """On a GPU, a matrix this small goes to GesvdjImpl, which the `typename` patch changes."""

    def values_and_product(matrix: Any) -> Any:
        u, s, vt = jnp.linalg.svd(matrix, full_matrices=False)
        return jnp.vstack([s, (u * s) @ vt])

    a = random(24, 16)
    expected = np.vstack([np.linalg.svd(a.astype(np.float64), compute_uv=False), a])
    return Comparison(jax.jit(values_and_product)(a), expected)


def fft() -> Comparison:
    x = random(1024)
    return Comparison(jnp.fft.fft(x), np.fft.fft(x.astype(np.float64)))


def collective() -> Comparison:
    """NCCL, on GPUs. Every device must get the sum of all their rows."""
    devices = same_kind_devices()
    rows = random(len(devices), 64)
    sums = jax.pmap(lambda row: jax.lax.psum(row, "i"), "i", devices=devices)(rows)
    expected = np.tile(rows.astype(np.float64).sum(0), (len(devices), 1))
    return Comparison(jax.device_put(np.asarray(sums), devices[0]), expected)


def same_kind_devices() -> Any:
    """The devices of the same kind as the first, since one program cannot mix kinds."""
    devices = jax.local_devices()
    return [device for device in devices if device.device_kind == devices[0].device_kind]


CHECKS = (matmul_2x2, matmul_large, jit, grad, convolution, solve, svd, fft)


def further_checks(backend: str) -> tuple[list[Any], dict[str, str]]:
    """The device-dependent checks to run, and those to skip, each with the reason."""
    if backend == "cpu":
        is_split = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
        return [collective] if is_split and len(same_kind_devices()) > 1 else [], {}
    cuda = sibling("cuda_checks")
    checks = [*cuda.CHECKS, collective]
    if "cuda" not in os.environ["JAX_PLATFORMS"]:
        return [], {check.__name__: "it is checked only with CUDA" for check in checks}
    lacking = cuda.lacking(same_kind_devices()[0])
    if len(same_kind_devices()) == 1:
        lacking["collective"] = "it needs several GPUs of one kind"
    return [check for check in checks if check.__name__ not in lacking], lacking


def mapped_files() -> list[str]:
    """The shared libraries of this process, on Linux."""
    maps = Path("/proc/self/maps")
    rows = os.fsdecode(maps.read_bytes()).splitlines() if maps.exists() else []
    return sorted({row.split(None, 5)[-1] for row in rows if ".so" in row})


def import_from_venv() -> None:
    global jax, np
    import jax
    import jaxlib
    import numpy as np

    require_from_venv(jax, jaxlib)


def require_from_venv(*modules: Any) -> None:
    for module in modules:
        if Path(sys.prefix).resolve() not in Path(module.__file__).resolve().parents:
            raise AssertionError(f"{module.__name__} came from outside the venv: {module.__file__}")


def start_checks() -> None:
    global jnp
    import_from_venv()
    import jax.numpy as jnp

    jax.config.update("jax_default_matmul_precision", "float32")  # not TF32


def wait(result: Any) -> None:
    if hasattr(result, "block_until_ready"):  # skip the pytree walk, which slows short calls
        result.block_until_ready()
    else:
        jax.block_until_ready(result)


def judge(comparison: Comparison, backend: str) -> str:
    """Raise unless the result is right and on the right device. Returns that device's name."""
    actual = comparison.actual
    if not hasattr(actual, "devices") and not callable(getattr(actual, "device", None)):
        raise TypeError(
            f"the result is of type {type(actual).__name__}, not a JAX array; give the Case "
            "a `value` that picks one, or `reference=True`"
        )
    (device,) = actual.devices() if hasattr(actual, "devices") else [actual.device()]
    if {"cuda": "gpu", "rocm": "gpu"}.get(device.platform, device.platform) != backend:
        problem = f"the result is on the {device.platform}, not on the {backend}"
        raise WrongResultError("wrong-device", problem)
    judge_value(comparison)
    return str(device.device_kind)


def judge_value(comparison: Comparison) -> None:
    values, expected = np.asarray(comparison.actual), np.asarray(comparison.expected)
    if values.shape != expected.shape:
        problem = f"the result has the shape {values.shape}, not {expected.shape}"
        raise WrongResultError("wrong-value", problem)
    error = np.max(np.abs(values - expected)) / (np.max(np.abs(expected)) or 1)
    if not error <= comparison.tolerance:  # also true for NaN
        problem = f"the result is off by {error:.3g}; {comparison.tolerance} is allowed"
        raise WrongResultError("wrong-value", problem)


def sibling(name: str) -> Any:
    """Import another module of this folder, which `python -I` leaves off sys.path."""
    if "benchmarks" not in sys.modules:  # this file is the script
        package = sys.modules["benchmarks"] = types.ModuleType("benchmarks")
        package.__path__ = [str(Path(__file__).parent)]
        sys.modules["benchmarks.smoke"] = sys.modules[__name__]
    return importlib.import_module(f"benchmarks.{name}")


def framework() -> Any:
    """The module that has the checks and judges results: this one, or TensorFlow's."""
    is_tensorflow = os.environ.get("JAXKILN_PROJECT") == "tensorflow"
    return sibling("tensorflow.checks") if is_tensorflow else sys.modules[__name__]


def main(backend: str, events_file: str) -> None:
    def record(**event: object) -> None:
        with Path(events_file).open("a", encoding="utf-8") as events:
            events.write(json.dumps(event) + "\n")

    def attempt(name: str, action: Any) -> bool:
        start, device, message, fault = time.perf_counter(), None, "", None
        try:
            device = action()
        except Exception as error:
            if name == "collective" and NO_NCCL.search(str(error)):
                lacking[name] = "the set was built without NCCL"
                record(lacking=lacking)
                return False
            traceback.print_exc()
            message, fault = f"{type(error).__name__}: {error}"[:2000], fault_of(error)
            frames = traceback.extract_tb(error.__traceback__)
            places[name] = [f"{frame.filename}:{frame.lineno}" for frame in frames]
            record(places=places)
        seconds = round(time.perf_counter() - start, 3)
        status = "failed" if message else "passed"
        record(
            name=name, status=status, seconds=seconds, device=device, message=message, fault=fault
        )
        return not message

    def run_all(checks: Any) -> list[bool]:
        planned.extend(check.__name__ for check in checks)
        record(planned=planned, lacking=lacking)
        return [
            attempt(check.__name__, lambda check=check: tested.judge(check(), backend))
            for check in checks
        ]

    tested, planned = framework(), ["import"]
    lacking: dict[str, str] = {}
    places: dict[str, list[str]] = {}
    record(planned=[*planned, *(check.__name__ for check in tested.CHECKS)])
    if not attempt("import", tested.start_checks):
        return
    if any(run_all(tested.CHECKS)) and tested is sys.modules[__name__]:
        further, lacking = further_checks(backend)
        run_all(further)
    compiler_folder = getattr(sys.modules.get("jax._src.lib"), "cuda_path", None)
    record(mapped=mapped_files(), compiler_folder=compiler_folder)


if __name__ == "__main__":
    gc.set_threshold(100_000)  # importing JAX leaves little garbage, and looking for it is slow
    main(*sys.argv[1:])
