"""Finding Python interpreters."""

import os
import shutil
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from jaxkiln.model.machine import Python
from jaxkiln.util import process
from jaxkiln.util.errors import HostError

_ASK_VERSION = (
    "import sys, sysconfig; free = sysconfig.get_config_var('Py_GIL_DISABLED');"
    "print('%d.%d' % sys.version_info[:2] + ('-ft' if free else ''))"
)
_ASK_PLATFORM = "import platform as p; print((p.system() + '-' + p.machine()).lower())"


def running_python() -> Python:
    free_threaded = "-ft" if sysconfig.get_config_var("Py_GIL_DISABLED") else ""
    return Python("{}.{}{}".format(*sys.version_info[:2], free_threaded), Path(sys.executable))


def identify(setting: str) -> Python:
    """Parse a `python` setting. A path is run to get its version; a version is taken as is."""
    path = Path(setting)
    if not path.is_absolute():
        return Python(setting)
    if (python := _inspect(path)) is None:
        raise HostError(
            "python-missing",
            f"{path} is not a Python interpreter that runs.",
            remedy="give --python the path of one, or a version such as 3.12.",
        )
    return python


def find_interpreter(python: Python, uv: Path, hint: str | None = None) -> Path:
    """Find an interpreter of that version. `hint` is a path to try first."""
    if python.executable:
        return python.executable
    if python.version == running_python().version and not hint:
        return Path(sys.executable)
    name = python.version.replace("-ft", "t")
    for candidate in _candidates(name, uv, hint):
        if (found := _inspect(candidate)) and found.version == python.version:
            return candidate
    raise HostError(
        "python-missing",
        f"Python {python.version} is needed, and it is not on this machine.",
        remedy=f"install it (`{uv} python install {name}` needs no root), or name it with "
        "--python=PATH.",
    )


def require_platform(wanted: str, host: str, interpreter: str | Path | None) -> None:
    """Raise unless wheels for the platform `wanted` can run on this host.

    An `interpreter` that the user named may be of that platform, under an emulator or Rosetta.
    """
    is_path = interpreter and Path(interpreter).is_absolute()
    if wanted == host or (
        is_path and process.output_of(str(interpreter), "-I", "-c", _ASK_PLATFORM) == wanted
    ):
        return
    raise HostError(
        "wrong-platform",
        f"The wheels are for {wanted}, and this machine is {host}.",
        remedy=f"run this on a {wanted} machine, or give --python an emulated Python of that "
        "platform.",
    )


def _candidates(name: str, uv: Path, hint: str | None) -> Iterator[Path]:
    if hint:
        yield Path(hint)
    yield Path(sys.executable)
    if on_path := shutil.which(f"python{name}"):
        yield Path(on_path)
    if known := process.output_of(
        uv, "python", "find", "--no-project", "--no-python-downloads", name
    ):
        yield Path(known)
    # pyenv's shims are on PATH for every version, but run only the active ones.
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    yield from sorted(pyenv.glob(f"versions/*/bin/python{name}"), reverse=True)


def _inspect(executable: Path) -> Python | None:
    version = process.output_of(executable, "-I", "-c", _ASK_VERSION)
    return Python(version, executable) if version and version.startswith("3.") else None
