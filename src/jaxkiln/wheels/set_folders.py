"""An output folder with several wheel sets: one subfolder for each Python."""

import re
import shlex
from pathlib import Path

from jaxkiln.config.formats import MANIFEST
from jaxkiln.util.errors import InputError, StepError
from jaxkiln.wheels.output_folder import publish, require_not_stale


def folder_for(out: Path, python: str) -> Path:
    return out / f"python{python}"


def sets_in(out: Path) -> list[Path]:
    """The subfolders that are named for a Python and hold a set."""
    folders = sorted(file.parent for file in out.glob(f"python3.*/{MANIFEST}"))
    return [folder for folder in folders if re.fullmatch(r"python3\.\d+(-ft)?", folder.name)]


def remove_single_set(out: Path) -> None:
    """Delete the set that an earlier build for one Python left in `out` itself."""
    if (out / MANIFEST).exists():
        publish(out, {}, {})


def require_one_set(folder: Path, flag: str) -> None:
    """Raise if the folder's wheels are all in subfolders, and name those of the last build."""
    if (folder / MANIFEST).exists() or any(folder.glob("*.whl")):
        return
    current, stale = [], None
    for subfolder in sets_in(folder):
        try:
            require_not_stale(subfolder)
            current.append(f"{flag}={shlex.quote(str(subfolder))}")
        except StepError as error:
            stale = error
    if current:
        raise InputError(
            "several-sets",
            f"{folder} holds one wheel set for each Python, and this task takes one set.",
            remedy=f"run it with {', and again with '.join(current)}.",
        )
    if stale:
        raise stale
