"""Querying nvidia-smi and the NVIDIA driver about the GPUs."""

import json
import os
import re
import shutil
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from jaxkiln.compat.driver_rules import WITHOUT_COMPAT, compat_advice
from jaxkiln.config import tables
from jaxkiln.host import jetson, visible_gpus
from jaxkiln.host.system import is_jetson
from jaxkiln.model.findings import Finding
from jaxkiln.model.machine import Driver, ForwardCompat, Gpu, System
from jaxkiln.util import process
from jaxkiln.util.command import Command
from jaxkiln.util.errors import HostError

_SMI_SECONDS = 10
_WSL_FOLDER = "/usr/lib/wsl/lib"  # not on PATH under sudo or ssh
_FIELDS = "name,driver_version,memory.total,uuid"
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
_MISMATCH = 803  # CUDA_ERROR_SYSTEM_DRIVER_MISMATCH
_NO_COMPAT = 804  # CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE
_CHECK_THE_GPU = (
    "run this on a machine with an NVIDIA GPU. Check that nvidia-smi works there, that a "
    "container is given the GPU, and that CUDA_VISIBLE_DEVICES does not hide it."
)


def read_driver() -> Driver:
    """The driver, with the GPUs and the libcuda that a program started from here would get."""
    program = _find_smi()
    if program is None:
        return Driver()
    result = _query(program, f"{_FIELDS},compute_cap")
    if "not a valid field" in result.text + result.stderr_text:  # drivers of about 470 and older
        result = _query(program, _FIELDS)
    rows = [row for row in map(_parse_row, result.text.splitlines()) if row]
    if not result.ok or not rows:
        return Driver(trouble=_smi_failure(result))
    versions, uuids, gpus = zip(*rows, strict=True)
    return _as_seen_from_here(Driver(versions[0], gpus), uuids)


def read_jetson_driver(system: System) -> Driver:
    reported = read_driver()
    known = jetson.driver_of(system, tables.jetsons(), reported)
    if known is reported:
        return reported
    if reported.all_gpus:  # only nvidia-smi knows the GPU's UUID
        gpus, hidden = (known.gpus, ()) if reported.gpus else ((), known.gpus)
        return replace(reported, version=None, gpus=gpus, hidden_gpus=hidden)
    return _as_seen_from_here(known, [""])


def free_memory() -> list[int]:
    """The free MiB on each GPU that CUDA would use. Empty if nvidia-smi does not report it."""
    program = _find_smi()
    text = _query(program, "name,uuid,memory.free").text if program else ""
    rows = [row for row in map(_parse_row, text.splitlines()) if row]
    gpus = [gpu for _, _, gpu in rows]
    free = (gpus[place].memory_mib for place in _visible(gpus, [uuid for _, uuid, _ in rows]))
    return [mib for mib in free if mib is not None]


def require_gpu(cuda_major: int | None) -> None:
    """Raise unless there is a usable GPU.

    This asks the libcuda that JAX would load, so it also holds on a Jetson and with forward
    compatibility.
    """
    driver = _ask_libcuda()
    if driver is None:
        raise _no_gpu("the NVIDIA driver crashed or hung when it was queried")
    if "missing" in driver:
        raise _no_gpu(f"there is no NVIDIA driver ({driver['missing']})")
    if driver["status"] in (_MISMATCH, _NO_COMPAT):
        raise _mismatch_error(driver["status"])
    if driver["status"] or not driver["devices"]:
        reason = f"cuInit failed with {driver['error']} ({driver['status']})"
        reason = reason if driver["status"] else "the NVIDIA driver sees no device"
        if (setting := os.environ.get(visible_gpus.VARIABLE)) is not None:
            reason += f", and {visible_gpus.VARIABLE} is {setting!r}"
        raise _no_gpu(reason)
    if cuda_major and driver["version"] // 1000 < cuda_major:
        gpus, remedy = (
            read_driver().gpus,
            "upgrade the NVIDIA driver, or build with an older --cuda.",
        )
        if is_jetson(Path("/")) or (gpus and all(gpu.is_data_centre for gpu in gpus)):
            remedy += f" {compat_advice(f'{cuda_major}.0')}"
        raise HostError(
            "driver-too-old",
            f"No usable GPU: the driver supports CUDA {driver['version'] // 1000}, and the "
            f"wheels are for CUDA {cuda_major}.",
            remedy=remedy,
        )


def _ask_libcuda(*options: str) -> dict[str, Any] | None:
    """Call the driver in a child process, since it may hang or crash. None if it does."""
    answer = process.output_of(sys.executable, "-I", _PROBE, *options, timeout=_PROBE_SECONDS)
    return None if answer is None else dict(json.loads(answer))


def _as_seen_from_here(driver: Driver, uuids: Sequence[str]) -> Driver:
    visible = _visible(driver.gpus, uuids)
    return replace(
        driver,
        gpus=tuple(driver.gpus[place] for place in visible),
        hidden_gpus=tuple(gpu for place, gpu in enumerate(driver.gpus) if place not in visible),
        visible_devices=os.environ.get(visible_gpus.VARIABLE),
        forward_compat=_forward_compat(driver.version),
    )


def _visible(gpus: Sequence[Gpu], uuids: Sequence[str]) -> list[int]:
    """The positions, in nvidia-smi's list, of the GPUs that CUDA would use."""
    if (setting := os.environ.get(visible_gpus.VARIABLE)) is None:
        return list(range(len(gpus)))
    # CUDA numbers GPUs from the fastest, and nvidia-smi by PCI address. Only CUDA knows its order.
    is_mixed = len({gpu.name for gpu in gpus}) > 1
    is_reordered = is_mixed and os.environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID"
    if is_reordered and setting.strip()[:1].isdecimal():
        seen = (_ask_libcuda("--uuids") or {}).get("uuids")
        if seen and set(seen) <= set(uuids):
            return list(dict.fromkeys(map(uuids.index, seen)))
    program = _find_smi() if "MIG-" in setting else None
    listing = process.output_of(program, "-L", timeout=_SMI_SECONDS) if program else None
    return visible_gpus.select(setting, uuids, visible_gpus.mig_parents(listing or ""))


def _forward_compat(kernel_version: str | None) -> ForwardCompat | None:
    """The libcuda that would be loaded, if it is not the kernel driver's own."""
    if (file := _find_libcuda()) is None:
        return None
    named = re.fullmatch(r"libcuda\.so\.(\d{3,}(?:\.\d+)+)", file.name)
    version = named[1] if named else None
    is_other = version != kernel_version if version and kernel_version else "compat" in file.parts
    if not is_other:
        return None
    answer = _ask_libcuda() or {}
    status, number = answer.get("status"), answer.get("version")
    return ForwardCompat(
        path=file.parent,
        driver=version,
        cuda=f"{number // 1000}.{number % 1000 // 10}" if number else None,
        works=status == 0 if status in (0, _MISMATCH, _NO_COMPAT) else None,
    )


def _find_libcuda() -> Path | None:
    """Follow the loader: LD_LIBRARY_PATH, then its cache, which a container's runtime changes."""
    folders = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep))
    files = [Path(folder, "libcuda.so.1") for folder in folders]
    files = [file for file in files if os.access(file, os.R_OK)]
    if not files and sys.platform == "linux":
        cache = process.output_of("/sbin/ldconfig", "-p") or ""
        files = list(map(Path, re.findall(r"(?m)^\s*libcuda\.so\.1 \(.*64.*\) => (.+)$", cache)))
    return files[0].resolve() if files else None


def _mismatch_error(status: int) -> HostError:
    file = _find_libcuda()
    if status == _NO_COMPAT or (file and "compat" in file.parts):
        which = "this GPU" if status == _NO_COMPAT else "this kernel driver"
        return HostError(
            "driver-library-mismatch",
            f"No usable GPU: {file or 'libcuda'} is not the kernel driver's own library, and "
            f"forward compatibility does not support {which}.",
            remedy=f"{WITHOUT_COMPAT} If the driver was just updated, reboot.",
        )
    return HostError(
        "driver-library-mismatch",
        "No usable GPU: the NVIDIA kernel module and libcuda are of different versions.",
        remedy="reboot after a driver update, and keep a single driver version installed.",
    )


def _find_smi() -> str | None:
    return shutil.which("nvidia-smi") or shutil.which("nvidia-smi", path=_WSL_FOLDER)


def _query(program: str, fields: str) -> process.Result:
    argv = (program, f"--query-gpu={fields}", "--format=csv,noheader")
    try:
        return process.run(Command(argv, Path.cwd()), timeout=_SMI_SECONDS)
    except HostError as error:
        return process.Result(1, stderr=error.message.encode())


def _parse_row(line: str) -> tuple[str | None, str, Gpu] | None:
    """Parse the driver's version, the UUID and the GPU.

    Each field is recognised by its format, since any can be [N/A] and a name can hold a comma.
    """
    fields = [field.strip() for field in line.split(",")]

    def first(pattern: str) -> str | None:
        return next((m[1] for field in fields if (m := re.fullmatch(pattern, field))), None)

    version, memory = first(r"(\d{3,}(?:\.\d+)+)"), first(r"(\d+) MiB")
    capability = first(r"(\d\d?\.\d)")
    if not (version or capability) and len(fields) < 3:
        return None
    number = int(capability.replace(".", "")) if capability else None
    return (
        version,
        first(r"(GPU-\S+)") or "",
        Gpu(fields[0], number, int(memory) if memory else None),
    )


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
