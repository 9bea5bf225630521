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
_Entry = tuple[list[str], list[str], str, str]  # suites, components, contrib file's suffix and text


@dataclass(frozen=True)
class Package:
    """An installed package. Each entry of `needs` lists alternatives, of which one is required."""

    version: str
    ready: bool = True
    needs: tuple[tuple[str, ...], ...] = ()
    provides: tuple[str, ...] = ()


def is_driver(package: str) -> bool:
    return bool(_DRIVER.match(package))


def main_packages(item: Item) -> tuple[str, ...]:
    """The possible package names, best first. Never `cuda` or `cuda-X-Y`: they add a driver."""
    if item.product == "cuda":
        return (f"cuda-toolkit-{item.series.replace('.', '-')}",)
    major, cuda = numbers(item.version)[0], item.cuda_major
    return (f"cudnn{major}-cuda-{cuda}", f"cudnn-cuda-{cuda}", f"libcudnn{major}-dev-cuda-{cuda}")


def pinned_with(item: Item) -> tuple[str, ...]:
    """The cuDNN libraries to pin, so that a newer cuDNN from another repository is not chosen."""
    major, cuda = numbers(item.version)[0], item.cuda_major
    kinds = ("", "-dev", "-devel", "-headers", "-static") if item.product == "cudnn" else ()
    return tuple(f"libcudnn{major}{kind}-cuda-{cuda}" for kind in kinds)


def is_before_turing(system: System, driver: Driver) -> bool:
    """True if a GPU is older than Turing. Without a driver, this goes by the PCI device id."""
    known = [gpu.capability for gpu in driver.all_gpus if gpu.capability]
    if known:
        return min(known) < _FIRST_TURING
    return any(device < _FIRST_TURING_PCI_ID for device in system.pci_gpus)


def driver_packages(branch: int, *, before_turing: bool) -> tuple[str, ...]:
    """The driver's possible packages, best first. Pre-Turing GPUs cannot use the open modules."""
    if before_turing or branch < _OPEN_BY_DEFAULT_FROM:
        return ("cuda-drivers",)
    return ("nvidia-open", "cuda-drivers")


def removable(candidates: Collection[str], installed: Mapping[str, Package]) -> list[str]:
    """The installed `candidates` that no remaining package depends on."""
    to_remove = {name for name in candidates if name in installed}
    while True:
        staying = installed.keys() - to_remove
        offered = staying | {name for other in staying for name in installed[other].provides}
        unmet = {
            name
            for other in staying
            for alternatives in installed[other].needs
            if offered.isdisjoint(alternatives)
            for name in alternatives
        }
        needed = {name for name in to_remove if unmet & {name, *installed[name].provides}}
        if not needed:
            return sorted(to_remove)
        to_remove -= needed


def contrib_source(files: Mapping[str, str], codename: str) -> tuple[str, str] | None:
    """The name and text of an apt source file that enables Debian's contrib.

    None if contrib is already enabled, or Debian's entry is not found. The new entry copies the
    address and options of `main`, since apt rejects two entries that disagree on the key.
    """
    entries = [
        entry
        for name, text in files.items()
        for entry in (
            _deb822_entries(text) if name.endswith(".sources") else _one_line_entries(text)
        )
        if {codename, "stable"} & set(entry[0])
    ]
    if any("contrib" in components for _, components, _, _ in entries):
        return None
    # Other vendors' repositories also call their suite `bookworm`, and have no contrib.
    mains = [entry for entry in entries if "main" in entry[1]]
    mains.sort(key=lambda entry: (codename not in entry[0], "debian" not in entry[3]))
    return (f"jaxkiln-contrib{mains[0][2]}", mains[0][3]) if mains else None


def _one_line_entries(text: str) -> Iterator[_Entry]:
    for options, uri, suite, components in _ONE_LINE.findall(text):
        yield [suite], components.split(), ".list", f"deb {options}{uri} {suite} contrib\n"


def _deb822_entries(text: str) -> Iterator[_Entry]:
    for stanza in re.split(r"\n\s*\n", re.sub(r"(?m)^#.*\n?", "", text)):
        fields = {k.lower(): v.split() for k, v in re.findall(r"(?m)^([\w-]+):(.*)", stanza)}
        if "deb" in fields.get("types", ()) and fields.get("enabled") != ["no"]:
            contrib = re.sub(r"(?im)^components:.*", "Components: contrib", stanza.strip()) + "\n"
            yield fields.get("suites", []), fields.get("components", []), ".sources", contrib
