"""From an order to the releases that it means, and the platform that they are for."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from jaxkiln.compat.choose import resolved_notes
from jaxkiln.compat.combinations import check_versions
from jaxkiln.compat.ground import Ground
from jaxkiln.model.common import Cuda, Finding, Method
from jaxkiln.model.knowledge import Family, Installers, Nvidia, NvidiaRelease
from jaxkiln.model.machine import System
from jaxkiln.model.request import Order
from jaxkiln.model.versions import find_release, numbers, resolve, series_of
from jaxkiln.util.errors import HostError, InputError

WSL = "wsl-ubuntu"


@dataclass(frozen=True)
class Item:
    product: Literal["cuda", "cudnn"]
    version: str
    cuda_major: int
    release: NvidiaRelease | None

    @property
    def title(self) -> str:
        return f"{'CUDA' if self.product == 'cuda' else 'cuDNN'} {self.version}"

    @property
    def series(self) -> str:
        return series_of(self.version)


@dataclass(frozen=True)
class Platform:
    method: Method
    distro: str  # NVIDIA's tag; empty for the archives, which fit any
    machine: str
    wsl: bool = False
    jetson: bool = False


def choose_items(order: Order, nvidia: Nvidia) -> tuple[list[Item], list[Finding]]:
    """The versions that were named, or if none was, the profile's."""
    request = order.request
    if request.cuda is None:
        problem = f"The profile {request.profile} has no CUDA."
        raise InputError("bad-setting", problem, remedy="name a version, such as --cuda=12.4.0.")
    wanted = order.named or ("cuda", "cudnn")
    typed = request.cudnn if "cudnn" in wanted else None
    cuda = resolve(nvidia.cuda, request.cuda)
    major = numbers(cuda)[0]
    for_major = [r.version for r in reversed(nvidia.cudnn) if major in r.cuda_majors]
    cudnn = typed and resolve(nvidia.cudnn, typed, for_major if "." not in typed else ())
    findings = resolved_notes(request.cuda if "cuda" in wanted else None, cuda, typed, cudnn)
    findings += check_versions(Cuda(cuda, cudnn), Ground(nvidia))
    items = [Item("cuda", cuda, major, find_release(nvidia.cuda, cuda))] * ("cuda" in wanted)
    if cudnn:
        three_parts = ".".join(cudnn.split(".")[:3])
        items.append(Item("cudnn", three_parts, major, find_release(nvidia.cudnn, cudnn)))
    return items, findings


def choose_platform(order: Order, system: System, installers: Installers) -> Platform:
    """`system` describes the machine or chroot, and counts for what the order leaves open."""
    request, machine = order.request, order.machine or system.machine
    machine = {"amd64": "x86_64", "arm64": "aarch64"}.get(machine, machine)
    is_here = request.distro is None and order.machine is None
    jetson = system.jetson and machine == "aarch64"
    if request.method == "redist":
        return Platform("redist", "", machine, jetson=jetson)
    distro = request.distro or distro_of(system.os_release, installers)
    if distro is None:
        name = system.os_release.get("PRETTY_NAME", "this system")
        raise HostError(
            "distro-unsupported",
            f"NVIDIA has no local repository that jaxkiln knows for {name}.",
            remedy="use --method=redist, which fits any Linux, or name one with --distro.",
        )
    wsl = distro == WSL or (system.wsl and is_here and distro.startswith("ubuntu"))
    if distro == WSL:  # cuDNN has no installer of its own for WSL
        own = distro_of(system.os_release, installers) or ""
        distro = own if own.startswith("ubuntu") else "ubuntu2204"
    family = family_of(distro, installers)
    if request.method not in (None, family.method):
        problem = f"{distro} takes .{family.method} files, not --method={request.method}."
        raise InputError("bad-setting", problem, remedy="drop --method, or name another --distro.")
    return Platform(family.method, distro, machine, wsl, jetson)


def distro_of(os_release: Mapping[str, str], installers: Installers) -> str | None:
    version = os_release.get("VERSION_ID", "").split(".")
    for family in installers.families:
        if os_release.get("ID") in family.ids and version[0].isdecimal():
            return family.name + "".join(version[: family.digits])
    keys = ("UBUNTU_CODENAME", "DEBIAN_CODENAME", "VERSION_CODENAME")
    return next(filter(None, (installers.codenames.get(os_release.get(k, "")) for k in keys)), None)


def family_of(distro: str, installers: Installers) -> Family:
    for family in installers.families:
        if re.fullmatch(family.name + (r"\d{4}" if family.digits == 2 else r"\d+"), distro):
            return family
    raise InputError(
        "bad-setting",
        f"--distro is {distro!r}, which is none of NVIDIA's tags.",
        remedy="give one such as debian12, ubuntu2404, wsl-ubuntu, rhel9 (also for Rocky), "
        "fedora42 or amzn2023; or use --method=redist.",
    )


def check_item(item: Item, platform: Platform) -> Iterator[Finding]:
    """Whether NVIDIA has an installer of that kind, as far as our tables can say."""
    version, archives = numbers(item.version), "use --method=redist."
    if platform.method == "redist":
        first = "11.4.2" if item.product == "cuda" else "8.5.0"
        if version < numbers(first):
            problem = f"NVIDIA's archives begin at {first}, after {item.title}."
            yield Finding("no-installer", "error", problem, "choose a later version.")
    elif item.product == "cuda" and version < (11,):
        problem = f"The installers of {item.title} have names that jaxkiln does not know."
        yield Finding("no-installer", "error", problem, "download it from NVIDIA's CUDA archive.")
    elif item.product == "cudnn" and version < (9,):
        problem = f"The local repository of {item.title} is probably behind a login."
        yield Finding("no-installer", "warning", problem, archives)
    elif platform.method == "deb" and item.release and item.release.distros:
        tag = WSL if platform.wsl else platform.distro
        if tag not in item.release.distros:
            problem = f"No installer of {item.title} for {tag} is on record."
            yield Finding("no-installer", "warning", problem, f"if there is none, {archives}")
