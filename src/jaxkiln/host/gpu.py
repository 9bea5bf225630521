"""Querying nvidia-smi and the NVIDIA driver about the GPUs."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

from jaxkiln.model.findings import Finding
from jaxkiln.model.machine import Driver, Gpu
from jaxkiln.util import process
from jaxkiln.util.command import Command
from jaxkiln.util.errors import HostError

_SMI_SECONDS = 10
_WSL_FOLDER = "/usr/lib/wsl/lib"  # not on PATH under sudo or ssh
_FIELDS = "name,driver_version,memory.total"
_NOT_LOADED = (
    "reboot if the driver is new. If that does not help, check that its kernel module is built for "
    "the running kernel, that Secure Boot accepts it, and that nouveau is not loaded."
)
_REMEDIES = {
    4: "give your user access to /dev/nvidia*, and a container the GPU (`--gpus all`).",
    6: "give a container the GPU (`--gpus all`). A Blackwell GPU needs the open kernel modules.",
    8: "connect the GPU's power cables.",
    12: "install the driver's libraries; libnvidia-ml is missing.",
    15: "the GPU has fallen off the bus: power the machine off and on.",
}
_PROBE = Path(__file__).with_name("driver_probe.py")
_PROBE_SECONDS = 60
_MISMATCH_STATUSES = (803, 804)  # CUDA_ERROR_SYSTEM_DRIVER_MISMATCH, COMPAT_NOT_SUPPORTED_ON_DEVICE
_CHECK_THE_GPU = (
    "run this on a machine with an NVIDIA GPU. Check that nvidia-smi works there, that a "
    "container is given the GPU, and that CUDA_VISIBLE_DEVICES does not hide it."
)


def read_driver() -> Driver:
    program = _find_smi()
    if program is None:
        return Driver()
    result = _query(program, f"{_FIELDS},compute_cap")
    if "not a valid field" in result.text + result.stderr_text:  # drivers of about 470 and older
        result = _query(program, _FIELDS)
    rows = [row for row in map(_parse_row, result.text.splitlines()) if row]
    if not result.ok or not rows:
        return Driver(trouble=_smi_failure(result))
    return Driver(rows[0][0], tuple(gpu for _, gpu in rows))


def free_memory() -> list[int]:
    """The free MiB on each GPU that CUDA would use. Empty if nvidia-smi does not report it."""
    program = _find_smi()
    text = _query(program, "index,uuid,memory.free").text if program else ""
    rows = re.findall(r"(?m)^(\d+), (\S+), (\d+) MiB", text)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return [
        int(free)
        for name in (visible.replace(" ", "").split(",") if visible else [row[0] for row in rows])
        for index, uuid, free in rows
        if name == index or (name.startswith("GPU-") and uuid.startswith(name))
    ]


def require_gpu(cuda_major: int | None) -> None:
    """Raise unless there is a usable GPU.

    This calls the driver directly, which also works on a Jetson. It does so in a child process,
    since the driver may hang or crash.
    """
    answer = process.output_of(sys.executable, "-I", _PROBE, timeout=_PROBE_SECONDS)
    if answer is None:
        raise _no_gpu("the NVIDIA driver crashed or hung when it was queried")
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


def _find_smi() -> str | None:
    return shutil.which("nvidia-smi") or shutil.which("nvidia-smi", path=_WSL_FOLDER)


def _query(program: str, fields: str) -> process.Result:
    argv = (program, f"--query-gpu={fields}", "--format=csv,noheader")
    try:
        return process.run(Command(argv, Path.cwd()), timeout=_SMI_SECONDS)
    except HostError as error:
        return process.Result(1, stderr=error.message.encode())


def _parse_row(line: str) -> tuple[str | None, Gpu] | None:
    """Recognise each field by its format, since any can be [N/A] and a name can hold a comma."""
    fields = [field.strip() for field in line.split(",")]

    def first(pattern: str) -> str | None:
        return next((m[1] for field in fields if (m := re.fullmatch(pattern, field))), None)

    version, memory = first(r"(\d{3,}(?:\.\d+)+)"), first(r"(\d+) MiB")
    capability = first(r"(\d\d?\.\d)")
    if not (version or capability) and len(fields) < 3:
        return None
    number = int(capability.replace(".", "")) if capability else None
    return version, Gpu(fields[0], number, int(memory) if memory else None)


def _smi_failure(result: process.Result) -> Finding:
    if result.code is None:
        remedy = "the driver is stuck: look at `dmesg`, and reboot."
        return Finding("cuinit-failed", "warning", f"nvidia-smi hangs ({_SMI_SECONDS} s).", remedy)
    output = " ".join(f"{result.text} {result.stderr_text}".split())[:300] or "nothing"
    evidence = f"nvidia-smi ended with {process.describe_exit(result.code)}, and said: {output}"
    if "version mismatch" in output.lower():
        remedy = "reboot, so that the new kernel module is loaded; keep one driver installed."
        return Finding("driver-library-mismatch", "warning", evidence, remedy)
    code = 6 if "No devices" in output else result.code
    return Finding("cuinit-failed", "warning", evidence, _REMEDIES.get(code, _NOT_LOADED))


def _no_gpu(reason: str) -> HostError:
    return HostError("cuinit-failed", f"No usable GPU: {reason}.", remedy=_CHECK_THE_GPU)
