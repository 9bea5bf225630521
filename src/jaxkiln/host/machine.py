"""The platform, its CPU, its memory and its disk."""

import os
import platform
import re
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import psutil
import uv

from jaxkiln.config import tables
from jaxkiln.host.jobs import DISK_GIB
from jaxkiln.host.python import running_python
from jaxkiln.host.system import glibc
from jaxkiln.model.machine import Host, Resources
from jaxkiln.util import process
from jaxkiln.util.files import existing_parent

_GIB = 2**30
_BUILD_TOOLS = ("ar", "as", "bash", "g++", "gcc", "ld", "ld.lld")  # run by compilers and actions
_REPOSITORY_TOOLS = ("git", "patch", "xxd")  # run by upstream's rules, as is python3
_CPU_FIELDS = re.compile(
    r"^(?:vendor_id|cpu family|model|flags|Features|CPU (?:implementer|part)|cpu|isa)\s*:.*",
    re.MULTILINE,
)


def host_platform() -> str:
    return f"{platform.system()}-{platform.machine()}".lower()


def probe_host() -> Host:
    name = host_platform()
    conventions = tables.platforms().os(name)
    return Host(
        platform=name,
        python=running_python(),
        uv=Path(uv.find_uv_bin()),
        search_path=os.environ.get("PATH", os.defpath),
        glibc=glibc(),
        tool_folders=_tool_folders(conventions.action_folders),
        python_folder=_python_folder("python", conventions.action_folders),
        fallback_folders=_fallback_folders(conventions.action_folders),
        library_folders=_library_folders(),
        os=conventions,
    )


def resources(disk: Path, root: Path = Path("/")) -> Resources:
    """Measure the cores, memory, swap and free space at `disk`. `root` holds /proc and /sys."""
    memory, groups = psutil.virtual_memory(), list(_cgroups(root))
    limit = min((limit for limit, _ in groups if limit < memory.total), default=None)
    available = min([memory.available, *(max(0, limit - used) for limit, used in groups)])
    free = shutil.disk_usage(existing_parent(disk)).free / _GIB
    # Do not count zram as swap: it is compressed memory, and adds no room for a compiler.
    rows = (line.split() for line in _text(root / "proc/swaps").splitlines())
    zram = sum(int(row[2]) - int(row[3]) for row in rows if row[0].startswith("/dev/zram")) * 1024
    return Resources(
        cores=_cores(),
        memory_gib=memory.total / _GIB,
        available_gib=available / _GIB,
        limit_gib=limit and limit / _GIB,
        swap_gib=max(0, _free_swap() - zram) / _GIB,
        disk_free_gib=free,
        zram_gib=zram / _GIB,
        roomier_disk=_roomier_disk() if free < DISK_GIB else None,
    )


def describe_cpu() -> list[str]:
    """The model and features of each kind of core."""
    if sys.platform == "linux":
        return sorted(set(_CPU_FIELDS.findall(Path("/proc/cpuinfo").read_text("utf-8", "replace"))))
    if sys.platform == "darwin":
        return [process.output_of("/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string") or ""]
    return [platform.processor()]


def _tool_folders(system_folders: Sequence[str]) -> tuple[str, ...]:
    found = {str(Path(path).parent) for tool in _BUILD_TOOLS if (path := shutil.which(tool))}
    folders = (str(Path(folder)) for folder in os.get_exec_path())
    return tuple(f for f in folders if f in found and f not in system_folders)


def _python_folder(name: str, system_folders: Sequence[str]) -> Path | None:
    """The folder that has the Python `name`, or None if the system's folders have it.

    The base interpreter's folder is preferred, since it is the same for all its venvs.
    """
    if _system_has(name, system_folders):
        return None
    folders = (Path(sys.base_prefix, "bin"), Path(sys.executable).parent)
    return next((folder for folder in folders if (folder / name).exists()), None)


def _fallback_folders(system_folders: Sequence[str]) -> tuple[str, ...]:
    """The folders of the programs that upstream's rules run and the system's folders lack."""
    if not system_folders:  # Bazel then gets the user's own PATH
        return ()
    found = (
        shutil.which(name) for name in _REPOSITORY_TOOLS if not _system_has(name, system_folders)
    )
    folders = [
        _python_folder("python3", system_folders),
        *(Path(path).parent for path in found if path),
    ]
    return tuple(dict.fromkeys(str(folder) for folder in folders if folder))


def _system_has(program: str, system_folders: Sequence[str]) -> bool:
    return shutil.which(program, path=os.pathsep.join(system_folders)) is not None


def _library_folders() -> tuple[str, ...]:
    entries = map(Path, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep))
    return tuple(
        dict.fromkeys(str(e) for e in entries if e.is_absolute() and os.access(e, os.X_OK))
    )


def _cores() -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _free_swap() -> int:
    with suppress(OSError, RuntimeError):  # Windows' performance counters may be off
        return psutil.swap_memory().free
    return 0


def _roomier_disk() -> str | None:
    free = {}
    for disk in psutil.disk_partitions():
        with suppress(OSError):
            if "ro" not in disk.opts.split(",") and Path(disk.mountpoint).is_dir():
                free[disk.mountpoint] = shutil.disk_usage(disk.mountpoint).free / _GIB
    return max(
        (place for place in free if free[place] >= DISK_GIB), key=free.__getitem__, default=None
    )


def _cgroups(root: Path) -> Iterator[tuple[int, int]]:
    """For each enclosing cgroup, its memory limit and the bytes in use that cannot be reclaimed."""
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, name = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")
        own = Path(group.lstrip("/"))
        for folder in (root / "sys/fs/cgroup" / mount / f for f in (own, *own.parents)):
            if (limit := _text(folder / name).strip()).isdigit():
                used = re.search(r"^(?:anon|total_rss) (\d+)", _text(folder / "memory.stat"), re.M)
                yield int(limit), int(used[1]) if used else 0


def _text(file: Path) -> str:
    return file.read_text("utf-8") if file.exists() else ""
