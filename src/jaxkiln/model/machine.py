"""What has been found on a machine, as values."""

from dataclasses import dataclass
from pathlib import Path

from jaxkiln.model.common import Finding


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: int | None  # 86 for 8.6
    memory_mib: int | None


@dataclass(frozen=True)
class Driver:
    """What nvidia-smi says. `trouble` is why it said nothing, if it is there at all."""

    version: str | None = None
    gpus: tuple[Gpu, ...] = ()
    trouble: Finding | None = None

    @property
    def capabilities(self) -> tuple[str, ...]:
        numbers = {gpu.capability for gpu in self.gpus if gpu.capability}
        return tuple(f"sm_{number}" for number in sorted(numbers))


@dataclass(frozen=True)
class InstalledCuda:
    path: Path
    nvcc: str  # such as 12.4.99: the last part is a build number, not CUDA's own
    on_path: bool

    @property
    def series(self) -> str:
        return ".".join(self.nvcc.split(".")[:2])


@dataclass(frozen=True)
class InstalledCudnn:
    path: Path
    version: str | None
    has_headers: bool
    loaded_first: bool = False  # on LD_LIBRARY_PATH, which outranks NVIDIA's Python packages


@dataclass(frozen=True)
class InstalledRocm:
    path: Path
    version: str
    gpus: tuple[str, ...]  # such as gfx90a


@dataclass(frozen=True)
class System:
    """The operating system. None stands for what could not be read."""

    os_release: dict[str, str]
    machine: str
    kernel: str
    glibc: str | None
    wsl: bool
    jetson: bool
    secure_boot: bool | None
    nouveau: bool
    pci_gpus: tuple[int, ...]  # the device ids of NVIDIA's display controllers
    l4t: str | None = None  # these three are a Jetson's
    soc: str | None = None
    model: str | None = None


@dataclass(frozen=True)
class Resources:
    cores: int
    memory_gib: float
    available_gib: float  # within the container's limit
    limit_gib: float | None
    swap_gib: float  # free, and on a disk
    disk_free_gib: float
    zram_gib: float = 0
    roomier_disk: str | None = None  # looked for only if ours is short of space
