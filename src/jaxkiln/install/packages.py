"""Which packages and apt sources an install needs, and which can be removed again. No I/O."""

import re
from collections.abc import Collection, Iterator, Mapping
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
_ONE_LINE = re.compile(r"^\s*deb\s+(\[[^\]]*\]\s+)?(\S+)\s+(\S+)\s+([^#\n]*)", re.MULTILINE)
_Entry = tuple[list[str], list[str], str, str]  # suites, components, our file's ending and text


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


def contrib_source(files: Mapping[str, str], codename: str) -> tuple[str, str] | None:
    """A file name and its text. None if contrib is on already, or Debian's own entry is not found.

    The entry keeps the address and options of `main`: apt refuses two that disagree on a key.
    """
    entries = [
        entry
        for name, text in files.items()
        for entry in (_stanzas(text) if name.endswith(".sources") else _lines(text))
        if {codename, "stable"} & set(entry[0])
    ]
    if any("contrib" in components for _, components, _, _ in entries):
        return None
    # Other vendors' repositories also call their suite `bookworm`, and have no contrib.
    mains = [entry for entry in entries if "main" in entry[1]]
    mains.sort(key=lambda entry: (codename not in entry[0], "debian" not in entry[3]))
    return (f"jaxkiln-contrib{mains[0][2]}", mains[0][3]) if mains else None


def _lines(text: str) -> Iterator[_Entry]:
    for options, uri, suite, components in _ONE_LINE.findall(text):
        yield [suite], components.split(), ".list", f"deb {options}{uri} {suite} contrib\n"


def _stanzas(text: str) -> Iterator[_Entry]:
    for stanza in re.split(r"\n\s*\n", re.sub(r"(?m)^#.*\n?", "", text)):
        fields = {k.lower(): v.split() for k, v in re.findall(r"(?m)^([\w-]+):(.*)", stanza)}
        if "deb" in fields.get("types", ()) and fields.get("enabled") != ["no"]:
            ours = re.sub(r"(?im)^components:.*", "Components: contrib", stanza.strip()) + "\n"
            yield fields.get("suites", []), fields.get("components", []), ".sources", ours
