"""clean: the sizes of what JAXKILN_HOME holds, and eviction by age and size."""

import json
import os
import re
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from jaxkiln.config import paths
from jaxkiln.model.home import Home
from jaxkiln.model.workdir import Workdir
from jaxkiln.store.entry import Stored
from jaxkiln.store.folder import FolderStore, jax_store, native_store
from jaxkiln.util import limits
from jaxkiln.util.files import BusyError, in_units, locked, remove, sweep

_TREES = ("jax", "jax-sdist", "xla", "tensorflow")
_DOWNLOADED = ".downloaded-by-jaxkiln"
_HASH = "[0-9a-f]" * 64
_LOG = re.compile(r"\d{8}-\d{6}-\d+-.*\.log")


@dataclass(frozen=True)
class Item:
    """Something that can be made or fetched again. Its `paths` are removed in order."""

    area: str
    paths: tuple[Path, ...]
    size: int
    used: float
    guards: tuple[Path, ...] = ()  # the locks of whatever may be using it
    took_hours: bool = False


def choose(
    items: Sequence[Item], *, total: int, now: float, max_age: float | None, max_size: int | None
) -> list[Item]:
    """What is too old; then the least recently used until `total` fits, the wheel sets last."""

    def is_old(item: Item) -> bool:
        return max_age is not None and now - item.used >= max_age

    chosen = list(filter(is_old, items))
    total -= sum(item.size for item in chosen)
    for item in sorted(items, key=lambda item: (item.took_hours, item.used)):
        if max_size is not None and total > max_size and not is_old(item):
            chosen.append(item)
            total -= item.size
    return chosen


def evictable(home: Home, roots: Sequence[Path], stores: dict[str, FolderStore]) -> Iterator[Item]:
    works = [Workdir(root, "source", home.root) for root in roots]
    builds = tuple(work.root for work in works)
    for area, store in stores.items():
        yield from _sets(area, store, builds)
    for work in works:
        bazel = (work.output_base, *_elsewhere(work), work.bazel_install)
        parts = (work.stage, *bazel, work.packer, work.build_python)
        if present := tuple(part for part in parts if part.exists()):
            yield _item("build folders", present, (work.root,))
    for file in home.bazel_actions.glob(f"*/*/{_HASH}"):
        yield _item("Bazel's actions", (file,), builds)
    for folder in home.bazel_downloads.glob("content_addressable/sha*/*"):
        yield _item("Bazel's downloads", (*folder.glob("file"), folder), builds)
    for file in home.audits.glob(f"{_HASH}.json"):
        yield _item("audits", (file,), builds)
    for file, companions in _downloads(home):
        yield _item("downloads", (file, *companions), (file, *builds))
    for mark in home.tools.glob(f"bazel-*/bazel*{_DOWNLOADED}"):
        file = mark.with_suffix("")
        yield _item("downloads", (file, mark), (file, *builds))
    for index in home.bundles.glob(f"{'[0-9a-f]' * 16}/bundle.json"):
        yield _item("unpacked bundles", (index, index.parent), (index.parent, *builds))
    for mark in home.venvs.glob("*/made-by-jaxkiln"):
        yield _item("venvs", (mark.parent,), (mark.parent,))
    for file in (f for f in home.logs.glob("*") if _LOG.fullmatch(f.name)):
        yield _item("logs", (file,), builds)


def marked_as_ours(bazel: Path) -> Path:
    """A Bazel that the user has put in the same place has no such mark."""
    bazel.with_name(bazel.name + _DOWNLOADED).touch()
    return bazel


def kept(home: Home, roots: Sequence[Path]) -> dict[str, int]:
    """The sizes of what is never evicted: it may hold edits, or is for `purge` to remove."""
    trees = (root / name for root in roots for name in _TREES)
    return {
        "clones and work trees": size_of(home.clones) + sum(map(size_of, trees)),
        "toolkits": size_of(home.toolkits),
    }


def size_of(path: Path) -> int:
    with suppress(OSError):
        if path.is_symlink() or not path.is_dir():
            return path.lstat().st_size
        with os.scandir(path) as entries:
            return sum(size_of(Path(entry)) for entry in entries)
    return 0


def profiles(work_folders: Sequence[Path]) -> list[Path]:
    """The folder of each profile that has had a work tree."""
    files = (f for work in work_folders for tree in _TREES for f in work.glob(f"*/{tree}.json"))
    return sorted({file.parent for file in files if _has_keys(file, "base", "start", "tree")})


def _has_keys(file: Path, *keys: str) -> bool:
    with suppress(OSError, ValueError, RecursionError):
        record = json.loads(limits.read_whole(file, limits.PROFILE))
        return isinstance(record, dict) and record.keys() >= set(keys)
    return False


def _elsewhere(work: Workdir) -> list[Path]:
    """Output bases under other roots. Their names show that they are this work folder's."""
    with suppress(OSError):
        roots = work.output_base_note.read_text("utf-8").splitlines()
        return [replace(work, output_root=Path(root)).output_base for root in roots]
    return []


def _sets(area: str, store: FolderStore, guards: tuple[Path, ...]) -> Iterator[Item]:
    """A wheel goes with the most recently used set that has it, since that is evicted last."""
    unclaimed = set(store.root.glob(f"wheels/{_HASH}"))
    for file, entry in store.entries():
        own = unclaimed & {wheel.parent for wheel in Stored(entry, store.root).files}
        unclaimed -= own
        yield _item(area, (file, *own), guards, took_hours=bool(entry.inputs))
    yield from (_item(area, (folder,), guards) for folder in unclaimed)


def _downloads(home: Home) -> Iterator[tuple[Path, tuple[Path, ...]]]:
    """Each download's name, with whatever records and unfinished parts it has."""
    found: dict[Path, list[Path]] = {}
    for file in (*home.nvidia_downloads.glob(".*"), *home.downloads.glob(f"{'[0-9a-f]' * 12}/*")):
        if match := re.fullmatch(r"\.(.+)\.(?:json|part|from)|(.+)\.sha256", file.name):
            name = match[1] or match[2]
            if name not in (".", ".."):
                found.setdefault(file.with_name(name), []).append(file)
    return ((file, tuple(companions)) for file, companions in found.items() if not file.is_dir())


def _item(
    area: str, paths: tuple[Path, ...], guards: tuple[Path, ...], *, took_hours: bool = False
) -> Item:
    """The first of `paths` that exists tells when it was last used."""
    used = next((path.lstat().st_mtime for path in paths if os.path.lexists(path)), 0.0)
    size = sum(size_of(path) for path in paths if path.parent not in paths)
    return Item(area, paths, size, used, guards, took_hours)


@dataclass(frozen=True)
class Usage:
    """Bytes by area. `in_use` was left alone because another task is running."""

    sizes: Counter[str]
    evicted: Counter[str]
    kept: dict[str, int]
    in_use: int


def clean(*, max_age: float | None, max_size: int | None, dry_run: bool) -> Usage:
    stores = {"wheel sets": native_store(), "jax wheels": jax_store()}
    roots = profiles(paths.work_folders())
    items = list(evictable(paths.home(), roots, stores))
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
            for folder in () if dry_run else {*_scratch_places(paths.home()), *roots}:
                sweep(folder)
            idle = [item for item in items if dry_run or all(map(hold, item.guards))]
            in_use = sizes.total() - sum(item.size for item in idle)
            for item in choose(
                idle, total=sizes.total(), now=time.time(), max_age=max_age, max_size=max_size
            ):
                for path in () if dry_run else item.paths:
                    remove(path)
                evicted[item.area] += item.size
    return Usage(sizes, evicted, kept(paths.home(), roots), in_use)


def usage_data(usage: Usage) -> dict[str, object]:
    sizes = {**usage.sizes, **usage.kept}
    return {
        "home": paths.home().root,
        "areas": [{"name": n, "size": s, "evicted": usage.evicted[n]} for n, s in sizes.items()],
        "total": sum(sizes.values()),
        "evicted": usage.evicted.total(),
        "in_use": usage.in_use,
    }


def usage_text(usage: Usage, *, dry_run: bool) -> str:
    sizes, verb = {**usage.sizes, **usage.kept}, "would go" if dry_run else "evicted"
    lines = [f"In {paths.home().root}:"]
    for area, size in sizes.items():
        gone = f"{in_units(usage.evicted[area])} {verb}" if usage.evicted[area] else ""
        remark = "never evicted" if area in usage.kept else gone
        lines.append(f"  {area:<22} {in_units(size):>10}  {remark}".rstrip())
    lines.append(f"  {'total':<22} {in_units(sum(sizes.values())):>10}")
    if usage.in_use:
        lines.append(f"{in_units(usage.in_use)} was left, since a running task may be using it.")
    return "\n".join(lines)


def _scratch_places(home: Home) -> Iterator[Path]:
    """The folders in which a killed run may have left what it was writing or removing."""
    yield from home.root.glob("*/")
    yield from home.root.glob("*/*/")
    yield from home.jax_store.glob("*/")
    yield from home.bazel_downloads.glob("content_addressable/*/")
