"""Choosing NVIDIA's releases for a request, and the names and URLs of their installers. No I/O."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

from jaxkiln.compat.choose import resolved_notes
from jaxkiln.compat.combinations import check_versions
from jaxkiln.compat.rules import CompatContext
from jaxkiln.config.request import Request
from jaxkiln.model.findings import Finding
from jaxkiln.model.kinds import Method
from jaxkiln.model.machine import Cuda, System
from jaxkiln.model.table_rows import Family, Installers, Jetsons, Nvidia, NvidiaRelease
from jaxkiln.model.versions import find_release, numbers, resolve, series_of
from jaxkiln.util.errors import HostError, InputError, StepError

WSL = "wsl-ubuntu"
FIRST_WITHOUT_DRIVER = (13, 4)
_FIRST_MAJOR_WITHOUT_TEGRA = 13
_ANY_DRIVER = "DRIVER"


@dataclass(frozen=True)
class InstallRequest:
    """What `fetch`, `install` or `purge` is asked to do."""

    request: Request
    named: tuple[Literal["cuda", "cudnn"], ...]  # the versions given by a flag or a variable
    machine: str | None = None
    root: Path | None = None
    driver: str | None = None  # a package, a .run file, or "" to choose a package automatically


@dataclass(frozen=True)
class Item:
    """One CUDA or cuDNN version to install."""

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
    distro: str  # NVIDIA's tag; empty for redist archives, which work on any distribution
    machine: str
    wsl: bool = False
    tegra: bool = False  # NVIDIA's builds for Jetsons, in place of those for ARM servers (SBSA)


@dataclass(frozen=True)
class Remote:
    """A file on NVIDIA's server or a mirror."""

    url: str
    sha256: str | None = None
    md5: str | None = None
    size: int = 0

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    @property
    def is_guess(self) -> bool:
        """True if the name has a placeholder for the driver version, to be read from md5sum.txt."""
        return _ANY_DRIVER in self.name


def choose_items(
    install_request: InstallRequest, nvidia: Nvidia
) -> tuple[list[Item], list[Finding]]:
    """Resolve the versions named by a flag or variable, or the profile's if none was named."""
    request = install_request.request
    if request.gpu.cuda is None:
        problem = f"The profile {request.profile} has no CUDA."
        raise InputError("bad-setting", problem, remedy="name a version, such as --cuda=12.4.0.")
    wanted = install_request.named or ("cuda", "cudnn")
    typed = request.gpu.cudnn if "cudnn" in wanted else None
    cuda = resolve(nvidia.cuda, request.gpu.cuda)
    major = numbers(cuda)[0]
    for_major = [r.version for r in reversed(nvidia.cudnn) if major in r.cuda_majors]
    cudnn = typed and resolve(nvidia.cudnn, typed, for_major if "." not in typed else ())
    findings = resolved_notes(request.gpu.cuda if "cuda" in wanted else None, cuda, typed, cudnn)
    origins = request.where_set(["cuda", "cudnn"] if cudnn else ["cuda"])
    for finding in check_versions(Cuda(cuda, cudnn), CompatContext(nvidia)):
        findings.append(replace(finding, evidence=f"{finding.evidence} {origins}".strip()))
    items = []
    if "cuda" in wanted:
        items.append(Item("cuda", cuda, major, find_release(nvidia.cuda, cuda)))
    if cudnn:
        three_parts = ".".join(cudnn.split(".")[:3])
        items.append(Item("cudnn", three_parts, major, find_release(nvidia.cudnn, cudnn)))
    return items, findings


def choose_platform(
    install_request: InstallRequest, system: System, installers: Installers, jetsons: Jetsons
) -> Platform:
    """Choose the method, distribution and architecture. `system` supplies the defaults."""
    request, machine = install_request.request, install_request.machine or system.machine
    machine = {"amd64": "x86_64", "arm64": "aarch64"}.get(machine, machine)
    is_here = request.installers.distro is None and install_request.machine is None
    tegra = machine == "aarch64" and _takes_tegra_builds(system, request, jetsons)
    if request.installers.method == "redist":
        return Platform("redist", "", machine, tegra=tegra)
    distro = request.installers.distro or distro_of(system.os_release, installers)
    if distro is None:
        name = system.os_release.get("PRETTY_NAME", "this system")
        raise HostError(
            "distro-unsupported",
            f"NVIDIA has no local repository that jaxkiln knows for {name}.",
            remedy="use --method=redist, which works on any Linux, or name one with --distro.",
        )
    wsl = distro == WSL or (system.wsl and is_here and distro.startswith("ubuntu"))
    if distro == WSL:  # cuDNN has no installer of its own for WSL
        host_distro = distro_of(system.os_release, installers) or ""
        distro = host_distro if host_distro.startswith("ubuntu") else "ubuntu2204"
    family = family_of(distro, installers)
    if request.installers.method not in (None, family.method):
        problem = (
            f"{distro} takes .{family.method} files, not --method={request.installers.method}."
        )
        raise InputError("bad-setting", problem, remedy="drop --method, or name another --distro.")
    return Platform(family.method, distro, machine, wsl, tegra)


def distro_of(os_release: Mapping[str, str], installers: Installers) -> str | None:
    """NVIDIA's tag for a distribution, such as ubuntu2404. None if it is unknown."""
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
        f"--distro is {distro!r}, which is not one of NVIDIA's tags.",
        remedy="give one such as debian12, ubuntu2404, wsl-ubuntu, rhel9 (also for Rocky), "
        "fedora42 or amzn2023; or use --method=redist.",
    )


def check_item(item: Item, platform: Platform) -> Iterator[Finding]:
    """Check against our tables that NVIDIA has an installer of the item for the platform."""
    version, archives = numbers(item.version), "use --method=redist."
    if platform.tegra and item.cuda_major >= _FIRST_MAJOR_WITHOUT_TEGRA:
        problem = f"On a Jetson, CUDA {item.cuda_major} needs JetPack 7, and this one is older."
        remedy = "pass the --cuda that `doctor` names for this JetPack, or upgrade JetPack."
        yield Finding("no-installer", "error", problem, remedy)
    elif platform.method == "redist":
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


def base_url(installers: Installers, mirror: str | None) -> str:
    """NVIDIA's base URL, with the scheme and host replaced by `mirror` if there is one."""
    path = urlsplit(installers.base_url).path
    return mirror.removesuffix(path) + path if mirror else installers.base_url


def repository(base: str, item: Item, platform: Platform) -> Remote:
    """The .deb or .rpm file of the item's local repository."""
    name = _cuda_name(item, platform) if item.product == "cuda" else _cudnn_name(item, platform)
    return Remote(f"{base}/{item.product}/{item.version}/local_installers/{name}")


def md5_list(base: str, item: Item) -> str | None:
    return f"{base}/cuda/{item.version}/docs/sidebar/md5sum.txt" if item.product == "cuda" else None


def pin_file(base: str, platform: Platform) -> Remote:
    tag, machine = WSL if platform.wsl else platform.distro, platform.machine
    folder = "arm64" if platform.tegra else "sbsa" if machine == "aarch64" else machine
    return Remote(f"{base}/cuda/repos/{tag}/{folder}/cuda-{tag}.pin")


def manifest(base: str, item: Item) -> Remote:
    """The JSON file that lists the item's redistributable archives."""
    label = (item.release and item.release.manifest) or item.version
    return Remote(f"{base}/{item.product}/redist/redistrib_{label}.json")


def md5_entries(text: str) -> dict[str, str]:
    """Parse md5sum.txt into a map from file name to MD5."""
    lines = re.findall(r"^\s*([0-9a-fA-F]{32})\s+\*?([\w.+-]+)\s*$", text, re.MULTILINE)
    return {name: md5 for md5, name in lines}


def as_listed(remote: Remote, entries: Mapping[str, str]) -> Remote:
    """Add the MD5 from md5sum.txt, and correct the driver version in the name to the listed one."""
    any_driver = rf"(?<=[-_])(\d{{3}}(\.\d+)+|{_ANY_DRIVER})(?=-1)"
    shape = re.sub(any_driver, "", remote.name)
    names = [name for name in entries if re.sub(any_driver, "", name) == shape]
    name = remote.name if remote.name in entries or not names else names[0]
    return Remote(remote.url.removesuffix(remote.name) + name, md5=entries.get(name))


def distros_listed(entries: Mapping[str, str]) -> list[str]:
    """The distributions that md5sum.txt has an installer for."""
    found = (re.match(r"cuda-repo-(wsl-ubuntu|[a-z]+\d+)-\d+-\d+-local", name) for name in entries)
    return sorted({match[1] for match in found if match})


def archives(
    source: Remote, text: str, item: Item, platform: Platform, installers: Installers
) -> list[Remote]:
    """Parse a manifest's `text` into the archives that make up the toolkit or cuDNN."""
    arm = "linux-aarch64" if platform.tegra else "linux-sbsa"
    key = arm if platform.machine == "aarch64" else f"linux-{platform.machine}"
    names = installers.components if item.product == "cuda" else ("cudnn",)
    essential = "cuda_nvcc" if item.product == "cuda" else "cudnn"
    try:
        table = json.loads(text)
        entries = {name: _entry(table.get(name, {}), key, item.cuda_major) for name in names}
        if not entries[essential]:
            raise LookupError(f"it has no {essential} for {key} and CUDA {item.cuda_major}")
        folder = source.url.removesuffix(source.name)
        return [_archive(folder, entry) for entry in entries.values() if entry]
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise StepError(
            "bad-download",
            f"The manifest {source.name} cannot be used: {error}.",
            remedy="choose another version or --arch, or check that the mirror has NVIDIA's file.",
        ) from error


def _takes_tegra_builds(system: System, request: Request, jetsons: Jetsons) -> bool:
    """True on a Jetson before JetPack 7. If L4T's version is unknown, CUDA's decides."""
    if not system.jetson:
        return False
    if system.l4t:
        first_sbsa = min(numbers(row.l4t)[0] for row in jetsons.jetpacks if row.sbsa)
        return numbers(system.l4t)[0] < first_sbsa
    return numbers(request.gpu.cuda or "") < (_FIRST_MAJOR_WITHOUT_TEGRA,)


def _entry(component: Mapping[str, Any], key: str, cuda_major: int) -> Mapping[str, Any] | None:
    entry: Mapping[str, Any] = component.get(key) or component.get("linux-all") or {}
    return entry if "relative_path" in entry else entry.get(f"cuda{cuda_major}")


def _archive(folder: str, entry: Mapping[str, Any]) -> Remote:
    path = entry["relative_path"]
    if not re.fullmatch(r"(\w[\w.+-]*/)*\w[\w.+-]*", path):
        raise ValueError(f"the path {path!r} leaves its folder")
    if not re.fullmatch(r"[0-9a-fA-F]{64}", entry["sha256"]):
        raise ValueError(f"{path} has no sha256")
    return Remote(folder + path, entry["sha256"].lower(), size=int(entry.get("size", 0)))


def _cuda_name(item: Item, platform: Platform) -> str:
    has_driver = numbers(item.version) < FIRST_WITHOUT_DRIVER
    tag = WSL if platform.wsl and has_driver else platform.distro
    tegra = "-tegra" if platform.tegra else ""
    prefix = f"cuda{tegra}-repo-{tag}-{item.series.replace('.', '-')}-local"
    parts = [item.version]
    if has_driver and not (platform.wsl or platform.tegra):
        parts.append((item.release and item.release.driver) or _ANY_DRIVER)
    if platform.method == "deb":
        return f"{prefix}_{'-'.join(parts)}-1_{_debian_machine(platform)}.deb"
    return f"{prefix}-{'_'.join(parts)}-1.{platform.machine}.rpm"


def _cudnn_name(item: Item, platform: Platform) -> str:
    tegra = "-tegra" if platform.tegra else ""
    prefix = f"cudnn-local{tegra}-repo-{platform.distro}-{item.version}"
    if platform.method == "deb":
        return f"{prefix}_1.0-1_{_debian_machine(platform)}.deb"
    return f"{prefix}-1.0-1.{platform.machine}.rpm"


def _debian_machine(platform: Platform) -> str:
    return {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine, platform.machine)
