"""The user's paths in files that leave the machine: a hash, which only this machine can look up."""

import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path

from jaxkiln.config import paths
from jaxkiln.util.files import write_atomically
from jaxkiln.util.secrets import is_system_path

_HASHED = re.compile(r"local:([0-9a-f]{16})(?:/.*)?")


def recorded(path: Path | str, *, is_program: bool = False) -> str:
    """A system's path as it is. Any other is noted under JAXKILN_HOME, and named by its hash."""
    if is_system_path(text := str(path)):
        return text
    name = hashlib.sha256(os.fsencode(text)).hexdigest()[:16]
    if not (note := paths.home() / "paths" / name).exists():
        write_atomically(note, os.fsencode(text))
    return f"local:{name}/{Path(text).name}" if is_program else f"local:{name}"


def looked_up(text: str | None) -> str | None:
    """The path that `recorded` was given. None if that was on another machine."""
    if not (text and (match := _HASHED.fullmatch(text))):
        return text
    with suppress(OSError):
        return os.fsdecode((paths.home() / "paths" / match[1]).read_bytes())
    return None
