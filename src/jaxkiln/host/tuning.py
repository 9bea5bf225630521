"""Remembering the jobs and the heap with which a build finished on this host."""

import json
import platform
import time
from contextlib import suppress
from pathlib import Path

from jaxkiln.config import paths
from jaxkiln.host.jobs import Tuning
from jaxkiln.model.machine import Resources
from jaxkiln.upstream.native import digest
from jaxkiln.util.files import write_atomically

_KEPT_SECONDS = 30 * 86400  # another program may have been to blame


def recall(has: Resources) -> Tuning:
    with suppress(OSError, ValueError, LookupError, TypeError):
        if time.time() - _file(has).stat().st_mtime < _KEPT_SECONDS:
            known = json.loads(_file(has).read_text("utf-8"))
            return Tuning(*(known[name] and int(known[name]) for name in ("jobs", "heap_mib")))
    return Tuning()


def remember(has: Resources, tuning: Tuning) -> None:
    write_atomically(_file(has), json.dumps({"jobs": tuning.jobs, "heap_mib": tuning.heap_mib}))


def _file(has: Resources) -> Path:
    """By its size rather than its name, which changes with each container."""
    machine = [platform.machine(), has.cores, round(has.limit_gib or has.memory_gib)]
    return paths.caches() / "tuning" / f"{digest(machine)[:16]}.json"
