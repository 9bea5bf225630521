"""Which NVIDIA libraries the checks have loaded, and whether they were the set's own."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from jaxkiln.smoke.checks import Computed
from jaxkiln.smoke.installed import records
from jaxkiln.smoke.venv import site_packages

# The start of each library's name, and a word in the name of the package that has it.
_PACKAGES = {
    "cublas": "cublas",
    "cudart": "cuda-runtime",
    "cudnn": "cudnn",
    "cufft": "cufft",
    "cupti": "cupti",
    "curand": "curand",
    "cusolver": "cusolver",
    "cusparse": "cusparse",
    "nccl": "nccl",
    "nvJitLink": "nvjitlink",
    "nvrtc": "nvrtc",
    "nvshmem": "nvshmem",
    "nvvm": "nvvm",
}
_NAME = re.compile(rf"(lib(?:({'|'.join(_PACKAGES)})[\w-]*|cuda|nvidia-[\w-]+))\.so\.?([\d.]*)")


@dataclass(frozen=True)
class NvidiaLibrary:
    name: str
    path: str
    version: str | None  # of its package; for the system's, from the file's name
    origin: str  # venv, system or driver


def loaded_libraries(mapped: Sequence[str], venv: Path) -> list[NvidiaLibrary]:
    site = site_packages(venv).resolve()
    versions = {
        site / path: info.stem.partition("-")[2] for info, path, _ in records(site, "nvidia*")
    }
    return [
        NvidiaLibrary(
            name[1],
            str(file),
            versions.get(file) or name[3] or None,
            "venv" if file.is_relative_to(site) else "system" if name[2] else "driver",
        )
        for file in map(Path, mapped)
        if (name := _NAME.fullmatch(file.name))
    ]


def substitutes(computed: Computed, venv: Path, runtime: Sequence[str]) -> list[str]:
    """What came from the system although the set has its own, which `runtime` requires."""
    site, libraries = site_packages(venv).resolve(), loaded_libraries(computed.mapped, venv)
    installed = [folder.name for folder in site.glob("nvidia*.dist-info")]
    packages = " ".join([*runtime, *installed]).lower().replace("_", "-")
    own = {library.name for library in libraries if library.origin == "venv"}
    found = [
        f"{library.name} {library.version or ''}".strip() + f" came from {library.path}"
        for library in libraries
        if library.origin == "system"
        and library.name not in own
        and any(
            library.name.startswith(f"lib{start}") and word in packages
            for start, word in _PACKAGES.items()
        )
    ]
    # These two are not mapped into the process. XLA takes the system's if it finds no others.
    if re.search(r"cuda-nvcc(?!-cu11)", packages):
        for name in ("ptxas", "libdevice.10.bc"):
            if not any(site.glob(f"nvidia/**/{name}")):
                found.append(f"{name} is not in the venv")
        folder = Path(computed.compiler_folder or site).resolve()
        if folder.is_dir() and not folder.is_relative_to(site):
            found.append(f"ptxas and libdevice came from {folder}")
    return found
