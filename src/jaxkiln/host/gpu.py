"""Asking the NVIDIA driver itself whether there is a GPU to run on."""

import json
import sys
from pathlib import Path

from jaxkiln.util import process
from jaxkiln.util.errors import HostError

_PROBE = Path(__file__).with_name("driver_probe.py")
_PROBE_SECONDS = 60
_MISMATCH_STATUSES = (803, 804)  # CUDA_ERROR_SYSTEM_DRIVER_MISMATCH, COMPAT_NOT_SUPPORTED_ON_DEVICE
_CHECK_THE_GPU = (
    "run this on a machine with an NVIDIA GPU. Check that nvidia-smi works there, that a "
    "container is given the GPU, and that CUDA_VISIBLE_DEVICES does not hide it."
)


def require_gpu(cuda_major: int | None) -> None:
    """Ask the driver itself, which answers on a Jetson too. In a child, as it may hang or crash."""
    answer = process.ask(sys.executable, "-I", _PROBE, timeout=_PROBE_SECONDS)
    if answer is None:
        raise _no_gpu("the NVIDIA driver crashed or hung when it was asked for one")
    driver = json.loads(answer)
    if "missing" in driver:
        raise _no_gpu(f"there is no NVIDIA driver ({driver['missing']})")
    if driver["status"] in _MISMATCH_STATUSES:
        raise HostError(
            "driver-library-mismatch",
            "No usable GPU: the NVIDIA kernel module and libcuda are of different versions.",
            remedy="reboot after a driver update, and keep a single driver version installed.",
        )
    if driver["status"]:
        raise _no_gpu(f"cuInit failed with {driver['error']} ({driver['status']})")
    if not driver["devices"]:
        raise _no_gpu("the NVIDIA driver sees no device")
    if cuda_major and driver["version"] // 1000 < cuda_major:
        raise HostError(
            "driver-too-old",
            f"No usable GPU: the driver supports CUDA {driver['version'] // 1000}, and the "
            f"wheels are for CUDA {cuda_major}.",
            remedy="upgrade the NVIDIA driver, or build with an older --cuda.",
        )


def _no_gpu(reason: str) -> HostError:
    return HostError("cuinit-failed", f"No usable GPU: {reason}.", remedy=_CHECK_THE_GPU)
