"""A folder with a plain path, for the work of a JAXKILN_HOME in which Bazel cannot run.

Bazel resolves the links to its workspace and output base, so those two must really lie there.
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
_SHARED = Path("/var/tmp")


def place(home: Path) -> Path | None:
    """None if that home needs none. Nothing is made."""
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
    return (cache if suits_bazel(cache) else _SHARED.resolve()) / name


def is_private(folder: Path) -> bool:
    """Anyone may take a name in /var/tmp, and could then change what we compile."""
    with suppress(OSError):
        found = folder.lstat()
        is_own = sys.platform == "win32" or found.st_uid == os.getuid()
        return is_own and stat.S_ISDIR(found.st_mode) and not found.st_mode & 0o022
    return False


def refuse_if_foreign(folder: Path, home: Path) -> None:
    if os.path.lexists(folder) and not is_private(folder):
        raise HostError(
            "unsafe-path",
            f"Bazel cannot work in {home}, and {folder}, which stands in, is not yours alone.",
            remedy=f"set {VARIABLE} to a folder of your own that has a plain path.",
        )


def make(folder: Path, home: Path) -> None:
    """Make the folder, with a link through which Bazel reaches the caches in the home."""
    with suppress(FileExistsError):
        folder.mkdir(mode=0o700, parents=True)
    refuse_if_foreign(folder, home)
    with suppress(FileExistsError):
        (folder / HOME_LINK).symlink_to(home)
