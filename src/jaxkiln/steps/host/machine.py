"""The platform, its cores and its memory."""

import os
import platform
import sys
from collections.abc import Iterator
from pathlib import Path

import uv

from jaxkiln.base.model import Host
from jaxkiln.steps.host.python import running_python


def probe_host() -> Host:
    return Host(
        platform=f"{platform.system()}-{platform.machine()}".lower(),
        python=running_python(),
        uv=Path(uv.find_uv_bin()),
        search_path=os.environ.get("PATH", os.defpath),
    )


def cores() -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def available_gib(root: Path = Path("/")) -> float:
    """The memory that is free on the machine, or the container's limit if that is less."""
    import psutil  # only a build from source asks

    return min([int(psutil.virtual_memory().available), *_cgroup_limits(root)]) / 2**30


def _cgroup_limits(root: Path) -> Iterator[int]:
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, name = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents):
            file = root / "sys/fs/cgroup" / mount / folder / name
            if file.exists() and (limit := file.read_text().strip()).isdigit():
                yield int(limit)
