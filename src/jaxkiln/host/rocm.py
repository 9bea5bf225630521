"""The installed ROCm, and the AMD GPUs that the kernel offers it."""

import os
import re
from contextlib import suppress
from pathlib import Path

from jaxkiln.model.machine import InstalledRocm
from jaxkiln.model.versions import starts_with
from jaxkiln.util.errors import HostError


def find_rocm(
    version: str | None, named: Path | None, root: Path = Path("/")
) -> InstalledRocm | None:
    """One of that version, or else any."""
    from_variable = [Path(value) for value in [os.environ.get("ROCM_PATH")] if value]
    folders = [named] if named else [*from_variable, *sorted(root.glob("opt/rocm*"))]
    found = []
    for folder in folders:
        with suppress(OSError):
            if number := re.match(r"\d+(\.\d+)+", (folder / ".info/version").read_text("utf-8")):
                found.append(InstalledRocm(folder, number[0], gpu_targets(root)))
    return next(
        (r for r in found if version and starts_with(r.version, version)), next(iter(found), None)
    )


def gpu_targets(root: Path = Path("/")) -> tuple[str, ...]:
    """The kernel writes gfx90a as 90010: a decimal major, and two digits for each hex one."""
    targets = []
    for file in sorted(root.glob("sys/class/kfd/kfd/topology/nodes/*/properties")):
        with suppress(OSError):
            found = re.search(r"^gfx_target_version (\d+)", file.read_text("utf-8"), re.MULTILINE)
            if number := int(found[1]) if found else 0:  # 0 is a CPU
                targets.append(f"gfx{number // 10000}{number // 100 % 100:x}{number % 100:x}")
    return tuple(dict.fromkeys(targets))


def require_gpu(root: Path = Path("/")) -> None:
    device = root / "dev/kfd"
    if not device.exists():
        reason, remedy = (
            "there is no /dev/kfd",
            "load amdgpu; give a container /dev/kfd and /dev/dri.",
        )
    elif not os.access(device, os.R_OK | os.W_OK):
        reason, remedy = "this user may not open /dev/kfd", "join the groups render and video."
    else:
        return
    raise HostError("amd-gpu-missing", f"No usable AMD GPU: {reason}.", remedy=remedy)
