"""clean: the sizes of what JAXKILN_HOME holds, and eviction by age or size."""

import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from jaxkiln.build.wheel_cache import jax_store, native_store
from jaxkiln.config import paths
from jaxkiln.store import inventory
from jaxkiln.store.eviction import choose
from jaxkiln.util.files import BusyError, locked, remove, sweep

# Where a killed run, such as a `clean`, may have left what it was writing or removing.
_HOLD_LITTER = ("*/", "*/*/", "cache/jax/*/", "cache/repository/content_addressable/*/")


@dataclass(frozen=True)
class Usage:
    """Bytes by area. `in_use` was left alone because another task is running."""

    sizes: Counter[str]
    evicted: Counter[str]
    kept: dict[str, int]
    in_use: int


def clean(*, max_age: float | None, max_size: int | None, dry_run: bool) -> Usage:
    stores = {"wheel sets": native_store(), "jax wheels": jax_store()}
    roots = inventory.profiles(paths.work_folders())
    items = list(inventory.evictable(paths.home(), paths.caches(), roots, stores))
    sizes, evicted, in_use = Counter[str](), Counter[str](), 0
    for item in items:
        sizes[item.area] += item.size
    with ExitStack() as held:

        @cache
        def hold(guard: Path) -> bool:
            try:
                held.enter_context(locked(guard, "a `clean`", wait=False))
            except BusyError:
                return False
            return True

        if max_age is not None or max_size is not None:
            places = [folder for pattern in _HOLD_LITTER for folder in paths.home().glob(pattern)]
            for folder in () if dry_run else {*places, *roots}:
                sweep(folder)
            idle = [item for item in items if dry_run or all(map(hold, item.guards))]
            in_use = sizes.total() - sum(item.size for item in idle)
            for item in choose(
                idle, total=sizes.total(), now=time.time(), max_age=max_age, max_size=max_size
            ):
                for path in () if dry_run else item.paths:
                    remove(path)
                evicted[item.area] += item.size
    return Usage(sizes, evicted, inventory.kept(paths.home(), roots), in_use)
