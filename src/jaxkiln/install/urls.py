"""The names and addresses of NVIDIA's installers, and what its checksum files say of them."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from jaxkiln.install.releases import WSL, Item, Platform
from jaxkiln.model.knowledge import Installers
from jaxkiln.model.versions import numbers
from jaxkiln.util.errors import StepError

_FIRST_WITHOUT_DRIVER = (13, 4)
_ANY_DRIVER = "DRIVER"


@dataclass(frozen=True)
class Remote:
    url: str
    sha256: str | None = None
    md5: str | None = None
    size: int = 0

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    @property
    def is_guess(self) -> bool:
        """The name holds a driver's version, which only the release's md5sum.txt can tell."""
        return _ANY_DRIVER in self.name


def base_url(installers: Installers, mirror: str | None) -> str:
    """A mirror takes the place of the scheme and host. NVIDIA's path follows any of its own."""
    path = urlsplit(installers.base_url).path
    return mirror.removesuffix(path) + path if mirror else installers.base_url


def repository(base: str, item: Item, platform: Platform) -> Remote:
    name = _cuda_name(item, platform) if item.product == "cuda" else _cudnn_name(item, platform)
    return Remote(f"{base}/{item.product}/{item.version}/local_installers/{name}")


def md5_list(base: str, item: Item) -> str | None:
    return f"{base}/cuda/{item.version}/docs/sidebar/md5sum.txt" if item.product == "cuda" else None


def pin_file(base: str, platform: Platform) -> Remote:
    tag, machine = WSL if platform.wsl else platform.distro, platform.machine
    folder = "arm64" if platform.jetson else "sbsa" if machine == "aarch64" else machine
    return Remote(f"{base}/cuda/repos/{tag}/{folder}/cuda-{tag}.pin")


def manifest(base: str, item: Item) -> Remote:
    label = (item.release and item.release.manifest) or item.version
    return Remote(f"{base}/{item.product}/redist/redistrib_{label}.json")


def md5_entries(text: str) -> dict[str, str]:
    lines = re.findall(r"^\s*([0-9a-fA-F]{32})\s+\*?([\w.+-]+)\s*$", text, re.MULTILINE)
    return {name: md5 for md5, name in lines}


def as_listed(remote: Remote, entries: Mapping[str, str]) -> Remote:
    """With its MD5. The list outranks our tables on the driver's version in the name."""
    any_driver = rf"(?<=[-_])(\d{{3}}(\.\d+)+|{_ANY_DRIVER})(?=-1)"
    shape = re.sub(any_driver, "", remote.name)
    names = [name for name in entries if re.sub(any_driver, "", name) == shape]
    name = remote.name if remote.name in entries or not names else names[0]
    return Remote(remote.url.removesuffix(remote.name) + name, md5=entries.get(name))


def distros_listed(entries: Mapping[str, str]) -> list[str]:
    found = (re.match(r"cuda-repo-(wsl-ubuntu|[a-z]+\d+)-\d+-\d+-local", name) for name in entries)
    return sorted({match[1] for match in found if match})


def archives(
    source: Remote, text: str, item: Item, platform: Platform, installers: Installers
) -> list[Remote]:
    """Those of a manifest that make up the toolkit, or cuDNN."""
    arm = "linux-aarch64" if platform.jetson else "linux-sbsa"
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
    has_driver = numbers(item.version) < _FIRST_WITHOUT_DRIVER
    tag = WSL if platform.wsl and has_driver else platform.distro
    prefix = f"cuda{'-tegra' * platform.jetson}-repo-{tag}-{item.series.replace('.', '-')}-local"
    parts = [item.version]
    if has_driver and not (platform.wsl or platform.jetson):
        parts.append((item.release and item.release.driver) or _ANY_DRIVER)
    if platform.method == "deb":
        return f"{prefix}_{'-'.join(parts)}-1_{_debian_machine(platform)}.deb"
    return f"{prefix}-{'_'.join(parts)}-1.{platform.machine}.rpm"


def _cudnn_name(item: Item, platform: Platform) -> str:
    prefix = f"cudnn-local{'-tegra' * platform.jetson}-repo-{platform.distro}-{item.version}"
    if platform.method == "deb":
        return f"{prefix}_1.0-1_{_debian_machine(platform)}.deb"
    return f"{prefix}-1.0-1.{platform.machine}.rpm"


def _debian_machine(platform: Platform) -> str:
    return {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine, platform.machine)
