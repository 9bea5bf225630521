"""A fallback work folder, for when Bazel cannot handle the path of JAXKILN_HOME.

A symlink is not enough: Bazel resolves the links to its workspace and its output base.
"""

import hashlib
import os
import stat
import sys
from contextlib import suppress
from pathlib import Path

import platformdirs

from jaxkiln.model.workdir import suits_bazel
from jaxkiln.util.errors import HostError, InputError

VARIABLE = "JAXKILN_WORK_ROOT"
HOME_LINK = "home"
_SYSTEM_TEMP = Path("/var/tmp")


def folder_for(home: Path) -> Path | None:
    """The fallback folder for this home, or None if it needs none. Nothing is created."""
    if sys.platform == "win32" or suits_bazel(home):
        return None
    name = f"jaxkiln-{os.getuid()}-{hashlib.sha256(bytes(home)).hexdigest()[:12]}"
    if chosen := os.environ.get(VARIABLE):
        if not suits_bazel(root := Path(os.path.realpath(os.path.expanduser(chosen)))):  # noqa: PTH111
            raise InputError(
                "unsafe-path",
                f"{VARIABLE} is {root}, and Bazel cannot work there either.",
                remedy="set it to a path without spaces, accents, quotes or $.",
            )
        return root / name
    cache = Path(platformdirs.user_cache_dir()).resolve()
    return (cache if suits_bazel(cache) else _SYSTEM_TEMP.resolve()) / name


def is_private(folder: Path) -> bool:
    """Whether this is a real folder that the user owns and no one else can write to.

    Anyone can create a folder in /var/tmp, and could then change what we compile.
    """
    with suppress(OSError):
        found = folder.lstat()
        is_own = sys.platform == "win32" or found.st_uid == os.getuid()
        return is_own and stat.S_ISDIR(found.st_mode) and not found.st_mode & 0o022
    return False


def require_private(folder: Path, home: Path) -> None:
    """Raise if the folder exists and is not private."""
    if os.path.lexists(folder) and not is_private(folder):
        raise HostError(
            "unsafe-path",
            f"Bazel cannot work in {home}, and the fallback {folder} is not yours alone.",
            remedy=f"set {VARIABLE} to a folder of your own that has a plain path.",
        )


def make(folder: Path, home: Path) -> None:
    """Make the folder, with a link through which Bazel reaches the caches in the home."""
    with suppress(FileExistsError):
        folder.mkdir(mode=0o700, parents=True)
    require_private(folder, home)
    with suppress(FileExistsError):
        (folder / HOME_LINK).symlink_to(home)
