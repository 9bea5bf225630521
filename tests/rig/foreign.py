"""Installing Wine, qemu and the Pythons that they run. Each is given its empty folder."""

import shlex
import sys

from tests import rig
from tests.rig.sources import install_conda, run, unpack_deb, uv

_PYTHON = "3.11"
# What the tests never import.
_NOT_COMPILED = (
    r"/(tests?|experimental|idlelib|lib2to3|tkinter|distutils|virtualenv|fontTools|lexers)/"
    r"|/scipy/(?!_lib/|linalg/|[^/]*$)"
)


async def wine(folder, packages):
    """Without a screen, sound or 32-bit programs, it needs no library but libunwind."""
    for package in packages:
        await unpack_deb(package, folder)
    # As libwine's postinst does: zlib becomes one of Wine's own by a mark in its header.
    zlib = bytearray((folder / "usr/x86_64-w64-mingw32/lib/zlib1.dll").read_bytes())
    zlib[64:96] = b"Wine builtin DLL".ljust(32, b"\0")
    (rig.WINE_LIBRARIES / "wine/x86_64-windows/zlib1.dll").write_bytes(zlib)
    await run(rig.WINE, "--version", LD_LIBRARY_PATH=str(rig.WINE_LIBRARIES))


async def qemu(folder, packages):
    emulators, libc = packages
    await unpack_deb(emulators, folder, only=rig.QEMU)
    await unpack_deb(libc, folder)


async def windows_python(folder, packages):
    await install_conda(folder, [f"python={_PYTHON}"], "win-64", ("__win", "10"))
    await _add_wheels(folder / "Lib/site-packages", packages, "x86_64-pc-windows-msvc")


async def aarch64_python(folder, packages):
    specs = [f"python={_PYTHON}", "libstdcxx"]
    await install_conda(folder, specs, "linux-aarch64", ("__glibc", "2.36"))
    site = folder / f"lib/python{_PYTHON}/site-packages"
    await _add_wheels(site, packages, "aarch64-manylinux_2_28")
    # With -0 the script is sys.executable, so this Python can start itself without binfmt_misc.
    emulator = shlex.join(map(str, (rig.QEMU, "-L", rig.AARCH64_LIBC, "-cpu", "cortex-a76")))
    python = shlex.quote(str(folder / f"bin/python{_PYTHON}"))
    rig.AARCH64_PYTHON.write_text(f'#!/bin/sh\nexec {emulator} -0 "$0" {python} "$@"\n', "utf-8")
    rig.AARCH64_PYTHON.chmod(0o755)


async def _add_wheels(site, packages, platform):
    target = (f"--target={site}", f"--python-platform={platform}", f"--python-version={_PYTHON}")
    options = (f"--python={sys.executable}", "--no-build", f"--constraint={rig.LOCK}")
    await uv("pip", "install", *options, *target, *packages)
    # Bytecode is the same on all platforms, and making it under emulation takes ten times as long.
    if sys.version.startswith(f"{_PYTHON}."):
        await run(
            sys.executable, "-m", "compileall", "-qq", "-x", _NOT_COMPILED, ".", cwd=site.parent
        )
