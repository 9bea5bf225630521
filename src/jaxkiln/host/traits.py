"""The facts about a host that the checks in configs/data/platforms.toml ask for."""

import os
import platform
from collections.abc import Callable, Mapping
from pathlib import Path
from urllib.parse import urlsplit

from jaxkiln.util import process

Traits = dict[str, str | bool | None]
_DOUBLE_BYTE_PAGES = ("932", "936", "949", "950")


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
