"""A machine and its tools: what was found there, and what a build will use."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from jaxkiln.model.findings import Finding
from jaxkiln.model.kinds import (
    AmdTarget,
    AnyPythonVersion,
    CompilerFamily,
    Count,
    Gib,
    ToolkitKind,
    ToolVersion,
)


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: int | None  # 86 for 8.6
    memory_mib: int | None

    @property
    def is_data_centre(self) -> bool:
        """True for a Tesla, A100, L4, GB200 and so on; not for a GB10, a T1000 or an RTX A6000."""
        is_model = re.search(r"\b(Tesla|GRID|T4G?|[ABHLV]\d+[A-Z]?|G[BH]\d{3})\b", self.name)
        return bool(is_model) and "RTX" not in self.name


@dataclass(frozen=True)
class ForwardCompat:
    """A libcuda that is loaded in place of the kernel driver's own, as cuda-compat's is."""

    path: Path
    driver: ToolVersion | None = None  # the driver that it comes from; a Jetson's does not say
    cuda: ToolVersion | None = None  # the newest CUDA that it supports
    works: bool | None = None  # whether the kernel driver and the GPU accept it; None if unknown


@dataclass(frozen=True)
class Driver:
    """The kernel driver and its GPUs. `trouble` says why nvidia-smi failed, if it is installed."""

    version: str | None = None
    gpus: tuple[Gpu, ...] = ()  # only those that CUDA_VISIBLE_DEVICES selects
    trouble: Finding | None = None
    hidden_gpus: tuple[Gpu, ...] = ()
    visible_devices: str | None = None  # that variable's value
    forward_compat: ForwardCompat | None = None

    @property
    def all_gpus(self) -> tuple[Gpu, ...]:
        return (*self.gpus, *self.hidden_gpus)

    @property
    def capabilities(self) -> tuple[str, ...]:
        numbers = {gpu.capability for gpu in self.gpus if gpu.capability}
        return tuple(f"sm_{number}" for number in sorted(numbers))


@dataclass(frozen=True)
class InstalledCuda:
    path: Path
    nvcc: ToolVersion  # such as 12.4.99: the last part is a build number, not CUDA's own
    on_path: bool

    @property
    def series(self) -> str:
        return ".".join(self.nvcc.split(".")[:2])


@dataclass(frozen=True)
class InstalledCudnn:
    path: Path
    version: ToolVersion | None
    has_headers: bool
    loaded_first: bool = False  # on LD_LIBRARY_PATH, which wins over NVIDIA's Python packages


@dataclass(frozen=True)
class InstalledRocm:
    path: Path
    version: ToolVersion
    gpus: tuple[AmdTarget, ...]


@dataclass(frozen=True)
class System:
    """The operating system. A field is None if it could not be read."""

    os_release: dict[str, str]
    machine: str
    kernel: str
    glibc: str | None
    wsl: bool
    jetson: bool
    secure_boot: bool | None
    nouveau: bool
    pci_gpus: tuple[int, ...]  # the device ids of NVIDIA's display controllers
    l4t: str | None = None  # this and the next two are set only on a Jetson
    soc: str | None = None
    model: str | None = None


@dataclass(frozen=True)
class Resources:
    cores: Count
    memory_gib: Gib
    available_gib: Gib  # within the container's limit
    limit_gib: Gib | None
    swap_gib: Gib  # free, and on a disk
    disk_free_gib: Gib
    zram_gib: Gib = 0
    roomier_disk: str | None = None  # a disk with more space; set only if the current one is low


@dataclass(frozen=True)
class Os:
    """How building differs on one operating system. The values are in platforms.toml."""

    title: str = "this system"
    system_compiler: CompilerFamily = "gcc"  # for a project that asks for no clang
    program_suffix: str = ""
    script_suffix: str = ""
    venv_python: str = "bin/python"
    path_separator: str = ":"
    quote: str = "'"
    bash: tuple[str, ...] = ()  # the command that runs shell scripts, if they need one
    output_root: str | None = None
    action_folders: tuple[str, ...] = ()  # the PATH of Bazel's actions; if empty, the user's
    cuda_place: str = "/usr/local/cuda"
    cuda_places: tuple[str, ...] = ()  # patterns, below the root of the file system
    clang_places: tuple[str, ...] = ()
    runtime_packages: bool = False  # whether CUDA comes from NVIDIA's Python packages
    environment: Mapping[str, str] = field(default_factory=dict)
    answers: Mapping[str, str] = field(default_factory=dict)  # to TensorFlow's configure
    tensorflow_options: tuple[str, ...] = ()
    tensorflow_clang_options: tuple[str, ...] = ()

    def quoted(self, word: str) -> str:
        """Quote a word for this system's shell. Bazel reads the same quotes in an rc file."""
        if self.quote == "'":
            return shlex.quote(word)
        return word if re.fullmatch(r"[\w@+=:,./~-]+", word) else f'"{word}"'


@dataclass(frozen=True)
class Python:
    """The Python that the wheels are for. `version` is like 3.12, or 3.13-ft if free-threaded."""

    version: AnyPythonVersion
    executable: Path | None = None

    @property
    def numbers(self) -> tuple[int, int]:
        major, minor = self.version.removesuffix("-ft").split(".")
        return int(major), int(minor)

    @property
    def abi(self) -> str:
        suffix = "t" if self.version.endswith("-ft") else "m" if self.numbers < (3, 8) else ""
        return "cp{}{}{}".format(*self.numbers, suffix)


@dataclass(frozen=True)
class Host:
    """What every plan needs to know of the machine."""

    platform: str  # such as linux-x86_64
    python: Python  # the one that runs jaxkiln
    uv: Path
    search_path: str
    glibc: str | None = None
    tool_folders: tuple[str, ...] = ()  # non-system folders on PATH with a linker or similar
    python_folder: Path | None = None  # has a `python`; None if the system's own folders have one
    fallback_folders: tuple[str, ...] = ()  # for python3, git or patch, if the system has none
    library_folders: tuple[str, ...] = ()  # those of LD_LIBRARY_PATH
    os: Os = field(default_factory=Os)
    cpu: str | None = None  # a digest, and only for a build that is tuned to this CPU


@dataclass(frozen=True)
class Compiler:
    family: CompilerFamily
    path: Path
    version: str


@dataclass(frozen=True)
class LocalToolkit:
    """An installed CUDA toolkit. `cudnn` is None if no cuDNN was found."""

    cuda: Path
    cudnn: Path | None
    nvcc: str | None = None


@dataclass(frozen=True)
class Cuda:
    """The CUDA side of a build, with versions in the form that upstream expects."""

    version: str
    cudnn: str | None = None
    compute: tuple[str, ...] = ()
    compute_is_default: bool = False
    toolkit: ToolkitKind | None = None

    @property
    def major(self) -> int:
        return int(self.version.partition(".")[0])

    @property
    def series(self) -> str:
        """The version as X.Y."""
        return ".".join(self.version.split(".")[:2])


@dataclass(frozen=True)
class Rocm:
    version: str
    path: str
    targets: tuple[str, ...] = ()  # if empty, upstream's default list

    @property
    def major(self) -> str:
        return self.version.partition(".")[0]

    @property
    def tag(self) -> str:
        """The version as it appears in the published wheels' names. Every ROCm 6.x is 60."""
        return f"{self.major}0" if int(self.major) < 7 else self.major
