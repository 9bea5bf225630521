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
        l4t=l4t_version(root) if jetson else None,
        soc=soc[1] if soc else None,
        model=_device_tree(root, "model").strip("\0 \n") or None if jetson else None,
    )


def os_release(root: Path) -> dict[str, str]:
    # In a chroot, /etc/os-release may be an absolute link that leads to the host's file.
    etc = root / "etc/os-release"
    text = _text(root / "usr/lib/os-release" if etc.is_symlink() or not etc.exists() else etc)
    pairs = re.findall(r"^(\w+)=(.*)$", text or _text(etc), re.MULTILINE)
    return {name: value.strip().strip("\"'") for name, value in pairs}


def is_jetson(root: Path) -> bool:
    is_tegra = "nvidia,tegra" in _device_tree(root, "compatible")
    return is_tegra or (root / "etc/nv_tegra_release").exists()


def glibc() -> str | None:
    if sys.platform == "linux":
        with suppress(ValueError, OSError):
            return (os.confstr("CS_GNU_LIBC_VERSION") or "").removeprefix("glibc ") or None
    return None


def read_traits() -> Traits:
    read_os_traits = _TRAIT_READERS.get(platform.system(), dict)
    return {"bad_proxies": bad_proxies(os.environ), **read_os_traits()}


def bad_proxies(variables: Mapping[str, str]) -> str:
    """The names of malformed proxy variables. Values are left out: they may hold passwords."""

    def is_bad(value: str) -> bool:
        try:
            parts = urlsplit(value)
            is_valid = parts.hostname and parts.port != 0 and parts.netloc.count("@") <= 1
            return not (is_valid and parts.scheme.startswith(("http", "socks")))
        except ValueError:
            return True

    names = ("HTTP_PROXY", "HTTPS_PROXY")
    return ", ".join(n for n, v in variables.items() if n.upper() in names and v and is_bad(v))


def missing_cuda_links(root: Path = Path("/")) -> str | None:
    """The missing symlinks that TensorFlow needs to find CUDA on macOS. None without CUDA."""
    cuda_lib, local_lib = root / "usr/local/cuda/lib", root / "usr/local/lib"
    if not cuda_lib.is_dir():
        return None
    links = [cuda_lib / cudnn.stem for cudnn in cuda_lib.glob("libcudnn.?.dylib")]
    links += [
        local_lib / "libcuda.1.dylib",
        *(local_lib / f.name for f in cuda_lib.glob("lib*.*.dylib")),
    ]
    return ", ".join(
        f"/{link.relative_to(root)}" for link in sorted(set(links)) if not link.exists()
    )


def _device_tree(root: Path, name: str) -> str:
    return _text(root / "proc/device-tree" / name) or _text(
        root / "sys/firmware/devicetree/base" / name
    )


def l4t_version(root: Path) -> str | None:
    """The L4T version, from the release file or, in a container that has none, from dpkg."""
    release = re.match(
        r"# R(\d+) .*?REVISION: (\d+(?:\.\d+)*)", _text(root / "etc/nv_tegra_release")
    )
    if release:
        return f"{release[1]}.{release[2]}"
    pattern = r"^Package: nvidia-l4t-core\n(?:.+\n)*?Version: ([\d.]+)"
    package = re.search(pattern, _text(root / "var/lib/dpkg/status"), re.MULTILINE)
    return package[1] if package else None


def _secure_boot(root: Path) -> bool | None:
    for variable in root.glob("sys/firmware/efi/efivars/SecureBoot-*"):
        with suppress(OSError):
            return variable.read_bytes()[-1:] == b"\1"
    if state := re.search(
        r"SecureBoot (en|dis)abled", process.output_of("mokutil", "--sb-state") or ""
    ):
        return state[1] == "en"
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


def _linux_traits() -> Traits:
    is_root = os.environ.get("USER") == "root"
    return {
        "sbin_on_path": not {"/usr/sbin", "/sbin"}.isdisjoint(os.get_exec_path())
        if is_root
        else None
    }


def _macos_traits() -> Traits:
    folder = process.output_of("xcode-select", "-p")
    return {
        "xcode_tools": bool(folder and Path(folder).is_dir()),
        "missing_cuda_links": missing_cuda_links(),
    }


def _windows_traits() -> Traits:
    from jaxkiln.host import windows

    found = windows.facts()
    page = found.get("code_page")
    return {**found, "legacy_code_page": page if page in _DOUBLE_BYTE_PAGES else ""}


_TRAIT_READERS: Mapping[str, Callable[[], Traits]] = {
    "Linux": _linux_traits,
    "Darwin": _macos_traits,
    "Windows": _windows_traits,
}
