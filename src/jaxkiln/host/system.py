"""The operating system, and the traits that the checks in configs/data/platforms.toml read."""

import os
import platform
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from jaxkiln.model.machine import System
from jaxkiln.util import process

_NVIDIA, _DISPLAY_CONTROLLER = "0x10de", "0x03"
Traits = dict[str, str | bool | None]
_DOUBLE_BYTE_PAGES = ("932", "936", "949", "950")


def read_system(root: Path = Path("/")) -> System:
    kernel = _text(root / "proc/sys/kernel/osrelease").strip() or platform.release()
    jetson = is_jetson(root)
    soc = re.search(r"nvidia,(tegra\d+)", _device_tree(root, "compatible"))
    return System(
        os_release=os_release(root),
        machine=platform.machine().lower(),
        kernel=kernel,
        glibc=glibc(),
        wsl="microsoft" in kernel.lower()
        or (root / "dev/dxg").exists()
        or bool(os.environ.get("WSL_DISTRO_NAME")),
        jetson=jetson,
        secure_boot=_secure_boot(root),
        nouveau=bool(re.search(r"^nouveau ", _text(root / "proc/modules"), re.MULTILINE)),
        pci_gpus=tuple(_pci_gpus(root)),
        l4t=_l4t(root) if jetson else None,
        soc=soc[1] if soc else None,
        model=_device_tree(root, "model").strip("\0 \n") or None if jetson else None,
    )


def os_release(root: Path) -> dict[str, str]:
    # In a chroot, /etc/os-release may be an absolute link that leads to the host's file.
    own = root / "etc/os-release"
    text = _text(root / "usr/lib/os-release" if own.is_symlink() or not own.exists() else own)
    pairs = re.findall(r"^(\w+)=(.*)$", text or _text(own), re.MULTILINE)
    return {name: value.strip().strip("\"'") for name, value in pairs}


def is_jetson(root: Path) -> bool:
    is_tegra = "nvidia,tegra" in _device_tree(root, "compatible")
    return is_tegra or (root / "etc/nv_tegra_release").exists()


def _device_tree(root: Path, name: str) -> str:
    return _text(root / "proc/device-tree" / name) or _text(
        root / "sys/firmware/devicetree/base" / name
    )


def _l4t(root: Path) -> str | None:
    """A container has no release file, and may have the package."""
    release = re.match(
        r"# R(\d+) .*?REVISION: (\d+(?:\.\d+)*)", _text(root / "etc/nv_tegra_release")
    )
    if release:
        return f"{release[1]}.{release[2]}"
    pattern = r"^Package: nvidia-l4t-core\n(?:.+\n)*?Version: ([\d.]+)"
    package = re.search(pattern, _text(root / "var/lib/dpkg/status"), re.MULTILINE)
    return package[1] if package else None


def glibc() -> str | None:
    if sys.platform == "linux":
        with suppress(ValueError, OSError):
            return (os.confstr("CS_GNU_LIBC_VERSION") or "").removeprefix("glibc ") or None
    return None


def _secure_boot(root: Path) -> bool | None:
    for variable in root.glob("sys/firmware/efi/efivars/SecureBoot-*"):
        with suppress(OSError):
            return variable.read_bytes()[-1:] == b"\1"
    if said := re.search(r"SecureBoot (en|dis)abled", process.ask("mokutil", "--sb-state") or ""):
        return said[1] == "en"
    return None


def _pci_gpus(root: Path) -> Iterator[int]:
    for device in sorted(root.glob("sys/bus/pci/devices/*")):
        vendor, kind, number = (_text(device / f).strip() for f in ("vendor", "class", "device"))
        if vendor == _NVIDIA and kind.startswith(_DISPLAY_CONTROLLER) and number:
            yield int(number, 16)


def _text(file: Path) -> str:
    with suppress(OSError):
        return file.read_text("utf-8", "replace")
    return ""


def read_traits() -> Traits:
    own = _READERS.get(platform.system(), dict)
    return {"bad_proxies": bad_proxies(os.environ), **own()}


def bad_proxies(variables: Mapping[str, str]) -> str:
    """Only the names: the values may hold passwords."""

    def is_bad(value: str) -> bool:
        try:
            parts = urlsplit(value)
            is_whole = parts.hostname and parts.port != 0 and parts.netloc.count("@") <= 1
            return not (is_whole and parts.scheme.startswith(("http", "socks")))
        except ValueError:
            return True

    names = ("HTTP_PROXY", "HTTPS_PROXY")
    return ", ".join(n for n, v in variables.items() if n.upper() in names and v and is_bad(v))


def missing_cuda_links(root: Path = Path("/")) -> str | None:
    """Those by which TensorFlow finds CUDA on macOS. None if there is no CUDA."""
    own, common = root / "usr/local/cuda/lib", root / "usr/local/lib"
    if not own.is_dir():
        return None
    links = [own / cudnn.stem for cudnn in own.glob("libcudnn.?.dylib")]
    links += [common / "libcuda.1.dylib", *(common / f.name for f in own.glob("lib*.*.dylib"))]
    return ", ".join(
        f"/{link.relative_to(root)}" for link in sorted(set(links)) if not link.exists()
    )


def _linux() -> Traits:
    is_root = os.environ.get("USER") == "root"
    return {
        "sbin_on_path": not {"/usr/sbin", "/sbin"}.isdisjoint(os.get_exec_path())
        if is_root
        else None
    }


def _macos() -> Traits:
    folder = process.ask("xcode-select", "-p")
    return {
        "xcode_tools": bool(folder and Path(folder).is_dir()),
        "missing_cuda_links": missing_cuda_links(),
    }


def _windows() -> Traits:
    from jaxkiln.host import windows

    found = windows.facts()
    page = found.get("code_page")
    return {**found, "legacy_code_page": page if page in _DOUBLE_BYTE_PAGES else ""}


_READERS: Mapping[str, Callable[[], Traits]] = {
    "Linux": _linux,
    "Darwin": _macos,
    "Windows": _windows,
}
