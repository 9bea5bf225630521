"""Which packages to ask for, and which of ours can go again."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from jaxkiln.install.releases import Item
from jaxkiln.model.machine import Driver, System
from jaxkiln.model.versions import numbers

_DRIVER = re.compile(
    r"cuda-drivers|kmod-nvidia|libcuda1$|libnvidia-(compute|gl|ml)|linux-modules-nvidia"
    r"|nvidia-(dkms|driver|headless|kernel|kmod|open|utils)"
)
_FIRST_TURING = 75
_FIRST_TURING_PCI_ID = 0x1E00
_OPEN_BY_DEFAULT_FROM = 560


@dataclass(frozen=True)
class Package:
    """Each entry of `needs` holds alternatives, of which one must be installed."""

    version: str
    ready: bool = True
    needs: tuple[tuple[str, ...], ...] = ()
    provides: tuple[str, ...] = ()


def is_driver(package: str) -> bool:
    return bool(_DRIVER.match(package))


def main_packages(item: Item) -> tuple[str, ...]:
    """Alternatives, the best first. Never `cuda` or `cuda-X-Y`, which bring a driver."""
    if item.product == "cuda":
        return (f"cuda-toolkit-{item.series.replace('.', '-')}",)
    major, cuda = numbers(item.version)[0], item.cuda_major
    return (f"cudnn{major}-cuda-{cuda}", f"cudnn-cuda-{cuda}", f"libcudnn{major}-dev-cuda-{cuda}")


def pinned_with(item: Item) -> tuple[str, ...]:
    """Without these, another repository's newer cuDNN would be taken."""
    major, cuda = numbers(item.version)[0], item.cuda_major
    kinds = ("", "-dev", "-devel", "-headers", "-static") if item.product == "cudnn" else ()
    return tuple(f"libcudnn{major}{kind}-cuda-{cuda}" for kind in kinds)


def is_before_turing(system: System, driver: Driver) -> bool:
    """Without a driver, only the PCI device id tells."""
    known = [gpu.capability for gpu in driver.gpus if gpu.capability]
    if known:
        return min(known) < _FIRST_TURING
    return any(device < _FIRST_TURING_PCI_ID for device in system.pci_gpus)


def driver_packages(branch: int, *, before_turing: bool) -> tuple[str, ...]:
    """Alternatives, the best first. GPUs before Turing cannot use the open kernel modules."""
    if before_turing or branch < _OPEN_BY_DEFAULT_FROM:
        return ("cuda-drivers",)
    return ("nvidia-open", "cuda-drivers")


def removable(ours: Collection[str], installed: Mapping[str, Package]) -> list[str]:
    """Those of `ours` that are installed, less what any package that stays has come to need."""
    going = {name for name in ours if name in installed}
    while True:
        staying = installed.keys() - going
        offered = staying | {name for other in staying for name in installed[other].provides}
        unmet = {
            name
            for other in staying
            for alternatives in installed[other].needs
            if offered.isdisjoint(alternatives)
            for name in alternatives
        }
        needed = {name for name in going if unmet & {name, *installed[name].provides}}
        if not needed:
            return sorted(going)
        going -= needed
