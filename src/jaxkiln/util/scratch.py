"""Names for what is unfinished. Each shows whose it is, so a later run can tell what is litter."""

import hashlib
import itertools
import os
import re
import socket
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

from jaxkiln.util.orphans import is_running

_SHAPE = re.compile(r"\.jaxkiln-([0-9a-f]{8})-(\d{1,9})-\d+\.part")
_FOREIGN_SECONDS = 7 * 24 * 3600  # nobody here can ask whether another host's process still runs
_numbers = itertools.count()


def new_name() -> str:
    return f".jaxkiln-{_place()}-{os.getpid()}-{next(_numbers)}.part"


def abandoned_in(folder: Path) -> list[Path]:
    with suppress(OSError), os.scandir(folder) as entries:
        return [Path(entry) for entry in entries if _is_abandoned(entry)]
    return []


def _is_abandoned(entry: os.DirEntry[str]) -> bool:
    if (name := _SHAPE.fullmatch(entry.name)) is None:
        return False
    if name[1] == _place():
        return int(name[2]) != os.getpid() and not is_running(int(name[2]))
    with suppress(OSError):
        # Not the time of its content, which a hard link or a renamed folder brings along.
        return time.time() - entry.stat(follow_symlinks=False).st_ctime > _FOREIGN_SECONDS
    return False


@cache
def _place() -> str:
    """Within which a process id means one process: a user, on a host, in a container."""
    parts = [socket.gethostname(), str(os.getuid()) if hasattr(os, "getuid") else ""]
    with suppress(OSError):
        parts.append(str(Path("/proc/self/ns/pid").readlink()))
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:8]
