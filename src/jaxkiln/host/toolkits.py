"""The installed CUDA toolkits, cuDNNs and ROCm."""

import os
import platform
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from jaxkiln.config import tables
from jaxkiln.model.machine import InstalledCuda, InstalledCudnn, InstalledRocm, Os
from jaxkiln.model.versions import starts_with
from jaxkiln.util import process
from jaxkiln.util.command import Command
from jaxkiln.util.errors import HostError

CUDNN_HEADER = "cudnn*.h"
_CUDA_VARIABLES = ("LOCAL_CUDA_PATH", "CUDA_HOME", "CUDA_PATH", "CUDA_ROOT")
_CUDNN_VARIABLES = ("LOCAL_CUDNN_PATH", "CUDNN_PATH", "CUDNN_HOME")


def usual_place(series: str) -> Path:
    """The folder where NVIDIA's Linux packages install that CUDA series."""
    return Path(tables.platforms().os("linux").cuda_place.format(series=series))


def toolkits(assembled: Sequence[Path], root: Path = Path("/")) -> Iterator[InstalledCuda]:
    """The installed CUDA toolkits, best first. `assembled` lists the folders made by `install`."""
    folders = [*_from_variables(_CUDA_VARIABLES), *assembled]
    if nvcc := _nvcc_on_path():
        folders.append(nvcc.parents[1])
    folders += [f for pattern in _this_os().cuda_places for f in sorted(root.glob(pattern))]
    return filter(None, (inspect_cuda(folder, nvcc) for folder in _distinct(folders)))


def inspect_cuda(folder: Path, on_path: Path | None = None) -> InstalledCuda | None:
    nvcc = folder / f"bin/nvcc{_this_os().program_suffix}"
    version = nvcc_version(process.output_of(nvcc, "--version") or "")
    return InstalledCuda(folder, version, on_path == nvcc.resolve()) if version else None


def nvcc_version(banner: str) -> str | None:
    match = re.search(r"release (\d+\.\d+)(?:, V\1(\.\d+))?", banner)
    return match[1] + (match[2] or "") if match else None


def cudnns(others: Sequence[Path], root: Path = Path("/")) -> list[InstalledCudnn]:
    """The installed cuDNNs, best first. `others` adds folders to search, such as CUDA toolkits."""
    loaded = [
        InstalledCudnn(folder, version, has_headers=False, loaded_first=True)
        for entry in os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)
        if entry and (version := _library_version(folder := Path(entry)))
    ]
    folders = [*_from_variables(_CUDNN_VARIABLES), *others, root / "usr", root / "usr/local"]
    return loaded + list(filter(None, map(inspect_cudnn, _distinct(folders))))


def inspect_cudnn(folder: Path) -> InstalledCudnn | None:
    headers, libraries = (
        folder_with(folder, "include", CUDNN_HEADER),
        folder_with(folder, "lib", "libcudnn*"),
    )
    if not headers and not libraries:
        return None
    version = _header_version(folder) or (_library_version(libraries) if libraries else None)
    return InstalledCudnn(folder, version, has_headers=headers is not None)


def folder_with(root: Path, kind: str, pattern: str) -> Path | None:
    """The include or lib folder with a file that matches `pattern`, in any of NVIDIA's layouts."""
    return next((file.parent for file in _files(root, kind, pattern)), None)


def find_rocm(
    version: str | None, named: Path | None, root: Path = Path("/")
) -> InstalledRocm | None:
    """Find an installed ROCm, preferring that version."""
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
    """The gfx names of this machine's AMD GPUs.

    The kernel writes gfx90a as 90010: the major version, then two decimal digits for each hex
    digit.
    """
    targets = []
    for file in sorted(root.glob("sys/class/kfd/kfd/topology/nodes/*/properties")):
        with suppress(OSError):
            found = re.search(r"^gfx_target_version (\d+)", file.read_text("utf-8"), re.MULTILINE)
            if number := int(found[1]) if found else 0:  # 0 is a CPU
                targets.append(f"gfx{number // 10000}{number // 100 % 100:x}{number % 100:x}")
    return tuple(dict.fromkeys(targets))


def require_amd_gpu(root: Path = Path("/")) -> None:
    """Raise unless this user can open an AMD GPU."""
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


def _files(root: Path, kind: str, pattern: str) -> Iterator[Path]:
    for layout in (f"{kind}64", kind, f"targets/*/{kind}", f"{kind}/*-linux-gnu"):
        with suppress(OSError):
            yield from sorted(root.glob(f"{layout}/{pattern}"))


def _header_version(folder: Path) -> str | None:
    for pattern in ("cudnn_version*.h", "cudnn.h", "cudnn_v?.h"):
        for header in _files(folder, "include", pattern):
            with suppress(OSError, KeyError):
                text = header.read_text(errors="replace")
                macros = dict(re.findall(r"#\s*define\s+CUDNN_(\w+)\s+(\d+)\b", text))
                return ".".join(macros[name] for name in ("MAJOR", "MINOR", "PATCHLEVEL"))
    return None


def _library_version(folder: Path) -> str | None:
    with suppress(OSError):
        # Shortest name first: if there are several versions, that is the link a loader follows.
        for file in sorted(folder.glob("libcudnn.so.*"), key=lambda f: len(f.name)):
            if match := re.fullmatch(r"libcudnn\.so\.(\d+\.\d+\.\d+)", file.resolve().name):
                return match[1]
    return None


def _this_os() -> Os:
    return tables.platforms().os(platform.system().lower())


def _nvcc_on_path() -> Path | None:
    found = shutil.which("nvcc")
    return _real_nvcc(Path(found).resolve()) if found else None


def _real_nvcc(nvcc: Path) -> Path:
    """Resolve a distribution's wrapper script to the real nvcc, by running it with --dryrun."""
    with suppress(HostError):
        if not nvcc.with_name("nvcc.profile").exists():
            argv = (str(nvcc), "--dryrun", "-E", "-x", "cu", os.devnull)
            output = process.run(Command(argv, Path.cwd()), timeout=20).stderr_text
            if here := re.search(r"^#\$ _HERE_=(/.*/bin)$", output, re.MULTILINE):
                return Path(here[1], "nvcc").resolve()
    return nvcc


def _from_variables(names: Iterable[str]) -> list[Path]:
    return [Path(value).absolute() for value in map(os.environ.get, names) if value]


def _distinct(folders: Iterable[Path]) -> Iterable[Path]:
    return dict.fromkeys(Path(os.path.realpath(folder)) for folder in folders)
