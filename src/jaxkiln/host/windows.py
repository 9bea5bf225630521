"""Probing Windows for what a build needs. Importable anywhere, but callable only on Windows."""

import json
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from jaxkiln.util import process
from jaxkiln.util.command import Command
from jaxkiln.util.errors import HostError

_MSYS2_BASH = Path(r"C:\msys64\usr\bin\bash.exe")
_FOR_JAX = ("patch", "realpath")
_FOR_TENSORFLOW = ("git", "patch", "unzip", "zip", "rsync", "ed")
_BAZEL_VARIABLES = ("BAZEL_VS", "BAZEL_VC", "BAZEL_VC_FULL_VERSION", "BAZEL_WINSDK_FULL_VERSION")
_FILE_SYSTEM = r"SYSTEM\CurrentControlSet\Control\FileSystem"
_CODE_PAGES = r"SYSTEM\CurrentControlSet\Control\Nls\CodePage"
_DEVELOPER_MODE = r"SOFTWARE\Microsoft\Windows\CurrentVersion\AppModelUnlock"
_COMPILER_COMPONENT = "Microsoft.VisualStudio.Component.VC.Tools.x86.x64"
# The first toolset minor version of each Visual Studio major. Toolset 14.25 is Visual Studio 16.5.
_FIRST_TOOLSETS = {50: 18, 30: 17, 20: 16, 10: 15}


def facts() -> dict[str, str | bool | None]:
    """The traits of this Windows host. A value of None means that it could not be determined."""
    bash = _msys2_bash()
    # Bazel runs its shell steps with bash's own folder on PATH.
    folders = [*([bash.parent] if bash else []), *_path_folders()]

    def lacking(programs: tuple[str, ...]) -> str:
        return ",".join(name for name in programs if not any(_find_in(folders, f"{name}.exe")))

    code_page = _registry(_CODE_PAGES, "ACP")
    return {
        "msys2": bash is not None,
        "msys2_lacks_for_jax": lacking(_FOR_JAX),
        "msys2_lacks_for_tensorflow": lacking(_FOR_TENSORFLOW),
        "long_paths": _is_on(_FILE_SYSTEM, "LongPathsEnabled"),
        "symlinks": _can_link() or _is_on(_DEVELOPER_MODE, "AllowDevelopmentWithoutDevLicense"),
        "short_names": _has_short_name(_folder_from_variable("PROGRAMFILES", r"C:\Program Files")),
        "zlibwapi": any(_find_in([*_path_folders(), _system_root() / "System32"], "zlibwapi.dll")),
        "bazel_variables": ",".join(name for name in _BAZEL_VARIABLES if os.environ.get(name)),
        "code_page": str(code_page) if code_page else None,
    }


def msvc() -> tuple[Path, str] | None:
    """The Visual Studio that Bazel would use: its folder, and a version such as 16.11.5.

    If vswhere does not list it, the version is the earliest one that shipped its compiler.
    """
    listed = dict(_listed_installations())
    vc, studio, tools_2015 = map(os.environ.get, ("BAZEL_VC", "BAZEL_VS", "VS140COMNTOOLS"))
    if vc or studio:  # Bazel looks no further, even if they are wrong
        candidates = [Path(vc).parent if vc else Path(studio or "")]
    else:
        candidates = [*listed, *([Path(tools_2015).parent.parent] if tools_2015 else [])]
    for folder in candidates:
        if version := listed.get(folder) or _version_by_compiler(folder):
            return folder, version
    return None


def _listed_installations() -> Iterator[tuple[Path, str]]:
    """The Visual Studios with a C++ compiler that vswhere lists, newest first."""
    programs = _folder_from_variable("PROGRAMFILES(X86)", r"C:\Program Files (x86)")
    vswhere = programs / "Microsoft Visual Studio/Installer/vswhere.exe"
    query = ("-products", "*", "-requires", _COMPILER_COMPONENT, "-sort", "-format", "json")
    with suppress(HostError, ValueError, LookupError, TypeError):
        answer = process.run(Command((str(vswhere), *query, "-utf8"), Path.cwd()), timeout=20)
        for entry in json.loads(answer.stdout):
            shown = entry.get("catalog", {}).get("productDisplayVersion")
            if number := re.match(r"\d+(\.\d+){0,2}", shown or entry["installationVersion"]):
                yield Path(entry["installationPath"]), number[0]


def _version_by_compiler(studio: Path) -> str | None:
    toolsets = (re.match(r"14\.(\d+)", f.name) for f in studio.glob("VC/Tools/MSVC/*"))
    if minor := max((int(toolset[1]) for toolset in toolsets if toolset), default=0):
        first = max((first for first in _FIRST_TOOLSETS if first <= minor), default=10)
        return f"{_FIRST_TOOLSETS[first]}.{max(0, minor - first)}"
    return "14.0" if any(studio.glob("VC/bin/**/cl.exe")) else None


def _msys2_bash() -> Path | None:
    if named := os.environ.get("BAZEL_SH"):  # Bazel looks no further, even if it is wrong
        candidates = [Path(named)]
    else:
        candidates = [_MSYS2_BASH, *_find_in(_path_folders(), "bash.exe")]
    return next((bash for bash in candidates if bash.is_file() and not _starts_wsl(bash)), None)


def _starts_wsl(bash: Path) -> bool:
    return bash.is_relative_to(_system_root()) or bash.parent.name.lower() == "windowsapps"


def _can_link() -> bool:
    with suppress(OSError, NotImplementedError), tempfile.TemporaryDirectory() as folder:
        (link := Path(folder, "link")).symlink_to("target")
        return link.is_symlink()
    return False


def _is_on(key: str, name: str) -> bool | None:
    value = _registry(key, name)
    return None if value is None else value == 1


def _registry(key: str, name: str) -> object:
    """A value of HKEY_LOCAL_MACHINE: 0 if there is none, and None if it cannot be read."""
    value: object = None
    if sys.platform == "win32":
        import winreg

        access = winreg.KEY_READ | winreg.KEY_WOW64_64KEY
        try:
            with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, key, access=access) as opened:
                value = winreg.QueryValueEx(opened, name)[0]
        except OSError as error:
            value = 0 if isinstance(error, FileNotFoundError) else None
    return value


def _has_short_name(folder: Path) -> bool | None:
    short = ""
    if sys.platform == "win32":
        import ctypes

        buffer = ctypes.create_unicode_buffer(1024)
        ctypes.windll.kernel32.GetShortPathNameW(str(folder), buffer, len(buffer))
        short = buffer.value
    return " " not in short if short else None


def _find_in(folders: list[Path], name: str) -> Iterator[Path]:
    # Path.is_file raises for an unreadable folder, and PATH often has one.
    return (folder / name for folder in folders if os.path.isfile(folder / name))  # noqa: PTH113


def _path_folders() -> list[Path]:
    return [Path(folder.strip('"')) for folder in os.get_exec_path() if folder]


def _system_root() -> Path:
    return _folder_from_variable("SYSTEMROOT", r"C:\Windows")


def _folder_from_variable(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or default)
