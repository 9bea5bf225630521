"""Where the project's files and jaxkiln's own state are kept."""

import hashlib
import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

import platformdirs

from jaxkiln.config import fallback_workdir
from jaxkiln.config.request import Request
from jaxkiln.model.home import Home
from jaxkiln.model.workdir import Workdir, suits_bazel
from jaxkiln.util.errors import InputError
from jaxkiln.util.files import locked, write_atomically
from jaxkiln.util.secrets import is_system_path
from jaxkiln.util.text import nfc

_PACKAGE = Path(__file__).resolve().parents[1]
_PUNYCODE_PREFIX = "+"  # no profile's name starts with it
_HASHED_PATH = re.compile(r"local:([0-9a-f]{16})(?:/.*)?")


def home() -> Home:
    chosen = os.environ.get("JAXKILN_HOME") or platformdirs.user_cache_dir("jaxkiln")
    try:
        return Home(Path(chosen).expanduser().resolve())
    except RuntimeError as error:
        problem = f"JAXKILN_HOME is {chosen!r}, which leads to no folder: {error}"
        raise InputError("bad-setting", problem, remedy="set it to an absolute path.") from error


def workdir(request: Request, other_home: Path | None = None) -> Workdir:
    """The profile's work folder. Nothing is created. `other_home` is another machine's home."""
    build_home, name = Home(other_home) if other_home else home(), folder_name(request.profile)
    work = Workdir(build_home.work / name, request.native, build_home.root, request.project)
    if build_home != home() or request.native == "prebuilt" or sys.platform == "win32":
        return work
    user_folders = (Path(platformdirs.user_cache_dir()), Path(os.environ.get("HOME", "/")))
    work = replace(work, installs_bazel=not all(map(suits_bazel, user_folders)))
    if folder := fallback_workdir.folder_for(build_home.root):
        fallback_workdir.require_private(folder, build_home.root)
        link = folder / fallback_workdir.HOME_LINK
        return replace(work, root=Home(folder).work / name, home_link=link)
    return work


def make_workdir(request: Request) -> Workdir:
    """Like `workdir`, but also create the fallback folder if one is needed."""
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
    """The parents of the profiles' work folders: one in the home, and one in any fallback."""
    fallback = fallback_workdir.folder_for(home().root)
    if fallback and fallback_workdir.is_private(fallback):
        return [home().work, Home(fallback).work]
    return [home().work]


def folder_name(profile: str) -> str:
    """The name of the profile's work folder, encoded as ASCII because Bazel needs that."""
    return profile if profile.isascii() else _PUNYCODE_PREFIX + profile.encode("punycode").decode()


def profile_of(root: Path) -> str:
    """The profile that a work folder belongs to. The inverse of `folder_name`."""
    with suppress(UnicodeError):
        if root.name.startswith(_PUNYCODE_PREFIX):
            return root.name.removeprefix(_PUNYCODE_PREFIX).encode().decode("punycode")
    return root.name


def new_log(name: str) -> Path:
    return timestamped_path(home().logs, f"{name}.log")


def timestamped_path(folder: Path, name: str) -> Path:
    """A new path in the folder: `name`, prefixed with the time and the process id."""
    return folder / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}-{name}"


@cache
def own_repository() -> Path | None:
    """jaxkiln's own repository, if we run from one and not from an installed wheel."""
    root = _PACKAGE.parents[1]
    return root if (root / "kiln").is_file() else None


def bundled(*parts: str) -> Path:
    """One of the configs, patches or benchmarks that come with jaxkiln."""
    return (own_repository() or _PACKAGE / "_bundled").joinpath(*parts)


def find(*parts: str) -> Path:
    """A project file: the current folder's if it has one, or else the bundled one."""
    for path in (Path.cwd().joinpath(*parts), bundled(*parts)):
        if found := [path] if path.exists() else matches_ignoring_case(path):
            return found[0]
    return bundled(*parts)


def matches_ignoring_case(file: Path) -> list[Path]:
    """The file itself if it exists, or else those beside it whose names differ only in case."""
    name = nfc(file.name).casefold()
    found = sorted(f for f in file.parent.glob("*.*") if nfc(f.name).casefold() == name)
    found = [each for each in found if each.is_file()]
    return [each for each in found if each.name == file.name] or found


def writable(folder: str) -> Path:
    """Where new files of configs/ or patches/ go: never into an installed package."""
    own = Path.cwd() / folder
    return own if own.is_dir() else (own_repository() or Path.cwd()) / folder


def hide_private_path(path: Path | str, *, is_program: bool = False) -> str:
    """The form of a path to put in a manifest, which does not reveal private folders.

    A system path is kept. Any other becomes `local:HASH`, and is saved under JAXKILN_HOME so that
    `looked_up` can restore it.
    """
    if is_system_path(text := str(path)):
        return text
    name = hashlib.sha256(os.fsencode(text)).hexdigest()[:16]
    if not (note := home().local_paths / name).exists():
        write_atomically(note, os.fsencode(text))
    return f"local:{name}/{Path(text).name}" if is_program else f"local:{name}"


def restore_private_path(text: str | None) -> str | None:
    """The inverse of `recorded`. None if the path was recorded on another machine."""
    if not (text and (match := _HASHED_PATH.fullmatch(text))):
        return text
    with suppress(OSError):
        return os.fsdecode((home().local_paths / match[1]).read_bytes())
    return None
