"""The real tools that the tests run, and where they are. `python -m tests.rig` installs them.

They go into .rig/ (or $JAXKILN_RIG), and nothing goes into the system. Those from conda-forge take
no root. nginx, Wine and qemu take a host with apt, and the Debian chroot takes that and root.
"""

import os
import tomllib
from pathlib import Path

_REPOSITORY = Path(__file__).parents[2]
_PROJECT = tomllib.loads((_REPOSITORY / "pyproject.toml").read_text("utf-8"))["project"]

ROOT = Path(os.environ.get("JAXKILN_RIG") or _REPOSITORY / ".rig").resolve()
LOCK = _REPOSITORY / "kiln.lock"
BAZELS = ("6.5.0", "7.7.1")
TOOLS = {
    **{f"bazel-{version}": [f"bazel={version}"] for version in BAZELS},
    # Clang 14, because from 16 on a missing `typename` is only a warning.
    "compilers": ["clangxx=14", "gxx=12", "binutils", "cuda-nvcc=12.4", "cuda-cuobjdump=12.4"],
    "actionlint": ["actionlint", "shellcheck"],
    "python": ["python=3.13"],  # the newest JAX needs a newer Python than jaxkiln does
    "oldest": ["python=3.8", "git=2.25"],  # as on JetPack 5
}
# Beside dpkg and apt: what makes and signs the stand-in repositories, and rpm's side of the tests.
CHROOTS = {"debian": ["apt-utils", "gnupg", "sudo", "rpm", "dnf", "createrepo-c"]}
# What tests/support/remote/ starts.
SERVERS = {
    "nginx": ["nginx"],  # from apt, as conda-forge's has no WebDAV module
    "postgresql": ["postgresql=18"],
    "buildgrid": ["buildgrid==0.9.1"],  # exactly, as the tests' worker uses its private modules
}
# What tests/ports/ starts: from apt what runs a platform's programs, and a Python with libraries.
WINDOWS = {
    "wine": ["wine64", "libwine", "libz-mingw-w64", "libunwind8"],
    "python-windows": [*_PROJECT["dependencies"], "pytest", "pip", "setuptools"],
}
AARCH64 = {
    "qemu": ["qemu-user-static", "libc6-arm64-cross"],
    "python-aarch64": [*_PROJECT["dependencies"], "jax==0.10.2"],
}
PACKAGES = CHROOTS | TOOLS | SERVERS | WINDOWS | AARCH64

CACHE = ROOT / "cache"  # only while installing
DEBIAN = ROOT / "debian/root"
COMPILERS = ROOT / "compilers"
LAUNCHERS = ROOT / "bin"
SEARCH_PATH = [LAUNCHERS, COMPILERS / "bin"]
PYTHON = ROOT / "python/bin/python3.13"
OLDEST = ROOT / "oldest/bin"
STUB_DRIVER = COMPILERS / "targets/x86_64-linux/lib/stubs/libcuda.so"
NGINX = ROOT / "nginx/usr/sbin/nginx"
POSTGRESQL = ROOT / "postgresql"
BUILDGRID = ROOT / "buildgrid"
WINE = ROOT / "wine/usr/lib/wine/wine64"
WINESERVER = WINE.with_name("wineserver64")
WINE_LIBRARIES = ROOT / "wine/usr/lib/x86_64-linux-gnu"
WINDOWS_PYTHON = ROOT / "python-windows/python.exe"
QEMU = ROOT / "qemu/usr/bin/qemu-aarch64-static"
AARCH64_LIBC = ROOT / "qemu/usr/aarch64-linux-gnu"
AARCH64_PYTHON = ROOT / "python-aarch64/bin/emulated-python"


def missing(*names):
    return [name for name in names if not _is_installed(name)]


def require(names):
    """Leave the running test out unless these are installed."""
    import pytest  # which the installer's venv lacks

    if absent := missing(*names):
        pytest.skip(f"left out for want of {', '.join(absent)}; `./kiln test --rig` installs them")


def mark_installed(name):
    _stamp(name).write_text(_recipe(name), "utf-8")


def _stamp(name):
    return ROOT / name / "installed"


def _is_installed(name):
    return _stamp(name).exists() and _stamp(name).read_text("utf-8") == _recipe(name)


def _recipe(name):
    has_our_dependencies = name in ("python-windows", "python-aarch64")
    return f"{ROOT} {PACKAGES[name]}" + (LOCK.read_text("utf-8") if has_our_dependencies else "")
