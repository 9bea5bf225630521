"""Where the project's files and jaxkiln's own state are kept."""

import hashlib
import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import platformdirs

from jaxkiln.config import fallback_workdir
from jaxkiln.config.request import Request
from jaxkiln.model.home import Home
from jaxkiln.model.workdir import Workdir, suits_bazel
from jaxkiln.util.errors import InputError
from jaxkiln.util.files import locked, write_atomically
from jaxkiln.util.secrets import is_system_path
from jaxkiln.util.text import composed

_PACKAGE = Path(__file__).resolve().parents[1]
_ENCODED = "+"  # no profile's name starts with it
_HASHED = re.compile(r"local:([0-9a-f]{16})(?:/.*)?")


def home() -> Home:
    chosen = os.environ.get("JAXKILN_HOME") or platformdirs.user_cache_dir("jaxkiln")
    try:
        return Home(Path(chosen).expanduser().resolve())
    except RuntimeError as error:
        problem = f"JAXKILN_HOME is {chosen!r}, which leads to no folder: {error}"
        raise InputError("bad-setting", problem, remedy="set it to an absolute path.") from error


def workdir(request: Request, other_home: Path | None = None) -> Workdir:
    """Where the profile's build works. Nothing is made. `other_home` is another machine's."""
    its_home, name = Home(other_home) if other_home else home(), folder_name(request.profile)
    work = Workdir(its_home.work / name, request.native, its_home.root, request.project)
    if its_home != home() or request.native == "prebuilt" or sys.platform == "win32":
        return work
    users_own = (Path(platformdirs.user_cache_dir()), Path(os.environ.get("HOME", "/")))
    work = replace(work, installs_bazel=not all(map(suits_bazel, users_own)))
    if folder := fallback_workdir.place(its_home.root):
        fallback_workdir.refuse_if_foreign(folder, its_home.root)
        link = folder / fallback_workdir.HOME_LINK
        return replace(work, root=Home(folder).work / name, home_link=link)
    return work


def make_workdir(request: Request) -> Workdir:
    """The same, ready to be written to."""
    work = workdir(request)
    if work.home_link:
        fallback_workdir.make(work.home_link.parent, work.home)
    return work


@contextmanager
def locked_workdir(request: Request, purpose: str) -> Iterator[Workdir]:
    work = make_workdir(request)
    with locked(work.root, purpose):
        yield work


def work_folders() -> list[Path]:
    """The folders that hold a folder for each profile: the home's, and any fallback's."""
    fallback = fallback_workdir.place(home().root)
    if fallback and fallback_workdir.is_private(fallback):
        return [home().work, Home(fallback).work]
    return [home().work]


def folder_name(profile: str) -> str:
    """Without accents, for Bazel's sake."""
    return profile if profile.isascii() else _ENCODED + profile.encode("punycode").decode()


def profile_of(root: Path) -> str:
    with suppress(UnicodeError):
        if root.name.startswith(_ENCODED):
            return root.name.removeprefix(_ENCODED).encode().decode("punycode")
    return root.name


def new_log(name: str) -> Path:
    return stamped(home().logs, f"{name}.log")


def stamped(folder: Path, name: str) -> Path:
    """A path in that folder which no earlier run has used."""
    return folder / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}-{name}"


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
    if not (note := home().local_paths / name).exists():
        write_atomically(note, os.fsencode(text))
    return f"local:{name}/{Path(text).name}" if is_program else f"local:{name}"


def looked_up(text: str | None) -> str | None:
    """The path that `recorded` was given. None if that was on another machine."""
    if not (text and (match := _HASHED.fullmatch(text))):
        return text
    with suppress(OSError):
        return os.fsdecode((home().local_paths / match[1]).read_bytes())
    return None
