"""Where the project's files and jaxkiln's own state are kept."""

import hashlib
import os
import re
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import platformdirs

from jaxkiln.config import fallback_workdir
from jaxkiln.model.request import Request
from jaxkiln.model.workdir import HomeLink, Workdir, suits_bazel
from jaxkiln.util.errors import InputError
from jaxkiln.util.files import write_atomically
from jaxkiln.util.secrets import is_system_path
from jaxkiln.util.text import composed

_PACKAGE = Path(__file__).resolve().parents[1]
_ENCODED = "+"  # no profile's name starts with it
_HASHED = re.compile(r"local:([0-9a-f]{16})(?:/.*)?")


def home() -> Path:
    chosen = os.environ.get("JAXKILN_HOME") or platformdirs.user_cache_dir("jaxkiln")
    try:
        return Path(chosen).expanduser().resolve()
    except RuntimeError as error:
        problem = f"JAXKILN_HOME is {chosen!r}, which leads to no folder: {error}"
        raise InputError("bad-setting", problem, remedy="set it to an absolute path.") from error


def workdir(request: Request, base: Path | None = None) -> Workdir:
    """`base` is another machine's JAXKILN_HOME."""
    base, name = base or home(), folder_name(request.profile)
    work = Workdir(base / "work" / name, request.native, base / "cache", request.project)
    if base != home() or request.native == "prebuilt" or sys.platform == "win32":
        return work
    users_own = (Path(platformdirs.user_cache_dir()), Path(os.environ.get("HOME", "/")))
    work = replace(work, installs_bazel=not all(map(suits_bazel, users_own)))
    if folder := fallback_workdir.place(base):
        fallback_workdir.make(folder, base)
        link = HomeLink(base, folder / fallback_workdir.HOME_LINK)
        return replace(work, root=folder / "work" / name, home_link=link)
    return work


def work_folders() -> list[Path]:
    """Those that hold a folder for each profile."""
    folder = fallback_workdir.place(home())
    return [
        home() / "work",
        *([folder / "work"] if folder and fallback_workdir.is_private(folder) else []),
    ]


def folder_name(profile: str) -> str:
    """Without accents, for Bazel's sake."""
    return profile if profile.isascii() else _ENCODED + profile.encode("punycode").decode()


def profile_of(root: Path) -> str:
    with suppress(UnicodeError):
        if root.name.startswith(_ENCODED):
            return root.name.removeprefix(_ENCODED).encode().decode("punycode")
    return root.name


def caches() -> Path:
    return home() / "cache"


def repository_cache() -> Path:
    """Bazel's cache of downloads."""
    return Workdir(home(), "source", caches()).repository_cache


def stamped(folder: str, name: str) -> Path:
    """A path under the home folder that no earlier run has used."""
    return home() / folder / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}-{name}"


def checkout() -> Path | None:
    """jaxkiln's own repository, if we run from one and not from an installed wheel."""
    root = _PACKAGE.parents[1]
    return root if (root / "kiln").is_file() else None


def bundled(*parts: str) -> Path:
    """One of the configs, patches or benchmarks that come with jaxkiln."""
    return (checkout() or _PACKAGE / "_bundled").joinpath(*parts)


def find(*parts: str) -> Path:
    """A project file: the current folder's if it has one, or else the bundled one."""
    for path in (Path.cwd().joinpath(*parts), bundled(*parts)):
        if found := [path] if path.exists() else namesakes(path):
            return found[0]
    return bundled(*parts)


def namesakes(file: Path) -> list[Path]:
    """That file; or else those beside it whose names differ from it only in letter case."""
    name = composed(file.name).casefold()
    found = sorted(f for f in file.parent.glob("*.*") if composed(f.name).casefold() == name)
    found = [each for each in found if each.is_file()]
    return [each for each in found if each.name == file.name] or found


def writable(folder: str) -> Path:
    """Where new files of configs/ or patches/ go: never into an installed package."""
    own = Path.cwd() / folder
    return own if own.is_dir() else (checkout() or Path.cwd()) / folder


def recorded(path: Path | str, *, is_program: bool = False) -> str:
    """A system's path as it is. Any other is noted under JAXKILN_HOME, and named by its hash."""
    if is_system_path(text := str(path)):
        return text
    name = hashlib.sha256(os.fsencode(text)).hexdigest()[:16]
    if not (note := home() / "paths" / name).exists():
        write_atomically(note, os.fsencode(text))
    return f"local:{name}/{Path(text).name}" if is_program else f"local:{name}"


def looked_up(text: str | None) -> str | None:
    """The path that `recorded` was given. None if that was on another machine."""
    if not (text and (match := _HASHED.fullmatch(text))):
        return text
    with suppress(OSError):
        return os.fsdecode((home() / "paths" / match[1]).read_bytes())
    return None
