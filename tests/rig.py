"""The real tools that the tests run. `python -m tests.rig` installs them from conda-forge.

They go into .rig/ (or $JAXKILN_RIG), which takes no root and nothing from the system.
"""

import asyncio
import os
import platform
import shlex
import shutil
import sys
import time
from pathlib import Path

ROOT = Path(os.environ.get("JAXKILN_RIG") or Path(__file__).parents[1] / ".rig").resolve()
BAZELS = ("6.5.0", "7.7.1")
TOOLS = {
    **{f"bazel-{version}": [f"bazel={version}"] for version in BAZELS},
    # Clang 14, because from 16 on a missing `typename` is only a warning.
    "compilers": ["clangxx=14", "gxx=12", "binutils", "cuda-nvcc=12.4", "cuda-cuobjdump=12.4"],
    "python": ["python=3.13"],  # the newest JAX needs a newer Python than jaxkiln does
}
COMPILERS = ROOT / "compilers"
LAUNCHERS = ROOT / "bin"
PYTHON = ROOT / "python/bin/python3.13"
STUB_DRIVER = COMPILERS / "targets/x86_64-linux/lib/stubs/libcuda.so"


def missing(*names):
    return [name for name in names if not _is_installed(name)]


def _stamp(name):
    return ROOT / name / "installed"


def _is_installed(name):
    return _stamp(name).exists() and _stamp(name).read_text() == f"{ROOT} {TOOLS[name]}"


async def _install(name):
    import rattler

    prefix = ROOT / name
    shutil.rmtree(prefix, ignore_errors=True)
    records = await rattler.solve(
        ["conda-forge"],
        TOOLS[name],
        gateway=rattler.Gateway(cache_dir=ROOT / "cache"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=ROOT / "cache", show_progress=False)
    if name.startswith("bazel"):
        _finish_bazel(name)
    _stamp(name).write_text(f"{ROOT} {TOOLS[name]}")


def _finish_bazel(name):
    prefix = ROOT / name
    # Bazel takes its install for corrupt unless the files' dates lie years ahead.
    future = time.time() + 9.9 * 365 * 86400
    for file in (prefix / "share/bazel/install").rglob("*"):
        if file.is_file():
            os.utime(file, (future, future))
    # conda-forge's own launcher splits arguments at spaces.
    real, user_root, java = (
        shlex.quote(str(prefix / part)) for part in ("bin/bazel-real", "share/bazel", "lib/jvm")
    )
    LAUNCHERS.mkdir(exist_ok=True)
    launcher = LAUNCHERS / name
    launcher.write_text(
        f"#!/bin/sh\nexport JAVA_HOME={java}\n"
        f'[ "$1" = --version ] && exec {real} --version\n'
        f'exec {real} --output_user_root={user_root} "$@"\n'
    )
    launcher.chmod(0o755)


def main():
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        print("The test tools are for x86-64 Linux; the tests that need them will be left out.")
        return
    for name in missing(*TOOLS):
        print(f"Installing {', '.join(TOOLS[name])} into {ROOT / name}", flush=True)
        try:
            asyncio.run(_install(name))
        except Exception as error:  # the tests that need it say so, and fail in CI
            print(f"Could not install {name}: {error}", file=sys.stderr)
    shutil.rmtree(ROOT / "cache", ignore_errors=True)


if __name__ == "__main__":
    main()
