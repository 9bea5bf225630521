"""clean: measuring what JAXKILN_HOME holds, and evicting by age and size."""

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
from jaxkiln.util.files import BusyError, format_size, locked, remove, sweep

_TREES = ("jax", "jax-sdist", "xla", "tensorflow", "external-*")
_DOWNLOAD_MARKER = ".downloaded-by-jaxkiln"
_HASH = "[0-9a-f]" * 64
_LOG = re.compile(r"\d{8}-\d{6}-\d+-.*\.log")


@dataclass(frozen=True)
class Item:
    """Something that can be made or fetched again. Its `paths` are removed in order."""

    area: str
    paths: tuple[Path, ...]
    size: int
    used: float
    locks: tuple[Path, ...] = ()  # held by the tasks that may be using it
    is_compiled: bool = False  # takes hours to make again, so it is evicted last


@dataclass(frozen=True)
class Usage:
    """Bytes by area. `in_use` counts the bytes skipped because a running task has locked them."""

    sizes: Counter[str]
    evicted: Counter[str]
    kept: dict[str, int]
    in_use: int


def choose_evictions(
    items: Sequence[Item], *, total: int, now: float, max_age: float | None, max_size: int | None
) -> list[Item]:
    """Pick what is too old, then the least recently used until `total` fits, wheel sets last."""

    def is_old(item: Item) -> bool:
        return max_age is not None and now - item.used >= max_age

    chosen = list(filter(is_old, items))
    total -= sum(item.size for item in chosen)
    for item in sorted(items, key=lambda item: (item.is_compiled, item.used)):
        if max_size is not None and total > max_size and not is_old(item):
            chosen.append(item)
            total -= item.size
    return chosen


def evictable(home: Home, roots: Sequence[Path], stores: dict[str, FolderStore]) -> Iterator[Item]:
    """Everything that `clean` may remove. `roots` are the profiles' work folders."""
    works = [Workdir(root, "source", home.root) for root in roots]
    builds = tuple(work.root for work in works)
    for area, store in stores.items():
        yield from _wheel_set_items(area, store, builds)
    for work in works:
        bazel = (work.output_base, *_other_output_bases(work), work.bazel_install)
        parts = (work.stage, *bazel, work.packer, work.build_python)
        if present := tuple(part for part in parts if part.exists()):
            yield _item("build folders", present, (work.root,))
        if work.fetching.exists():
            yield _item("build folders", (work.fetching,), (work.fetching,))
    for file in home.bazel_actions.glob(f"*/*/{_HASH}"):
        yield _item("Bazel's actions", (file,), builds)
    for folder in home.bazel_downloads.glob("content_addressable/sha*/*"):
        yield _item("Bazel's downloads", (*folder.glob("file"), folder), builds)
    for file in home.audits.glob(f"{_HASH}.json"):
        yield _item("audits", (file,), builds)
    for file, companions in _downloads(home):
        yield _item("downloads", (file, *companions), (file, *builds))
    for mark in home.tools.glob(f"bazel-*/bazel*{_DOWNLOAD_MARKER}"):
        file = mark.with_suffix("")
        yield _item("downloads", (file, mark), (file, *builds))
    for index in home.bundles.glob(f"{'[0-9a-f]' * 16}/bundle.json"):
        yield _item("unpacked bundles", (index, index.parent), (index.parent, *builds))
    for mark in home.venvs.glob("*/made-by-jaxkiln"):
        yield _item("venvs", (mark.parent,), (mark.parent,))
    for file in (f for f in home.logs.glob("*") if _LOG.fullmatch(f.name)):
        yield _item("logs", (file,), builds)


def mark_as_downloaded(bazel: Path) -> Path:
    """Mark a Bazel as downloaded by jaxkiln. `clean` keeps unmarked ones, which are the user's."""
    bazel.with_name(bazel.name + _DOWNLOAD_MARKER).touch()
    return bazel


def kept_sizes(home: Home, roots: Sequence[Path]) -> dict[str, int]:
    """The sizes of what is never evicted: trees that may hold edits, and toolkits (see `purge`)."""
    trees = (tree for root in roots for name in _TREES for tree in root.glob(name))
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


def profile_folders(work_folders: Sequence[Path]) -> list[Path]:
    """The folder of each profile that has had a work tree."""
    files = (f for work in work_folders for tree in _TREES for f in work.glob(f"*/{tree}.json"))
    return sorted({file.parent for file in files if _has_keys(file, "base", "start", "tree")})


def clean(*, max_age: float | None, max_size: int | None, dry_run: bool) -> Usage:
    """Measure JAXKILN_HOME, and evict what exceeds `max_age` (seconds) or `max_size` (bytes)."""
    stores = {"wheel sets": native_store(), "jax wheels": jax_store()}
    roots = profile_folders(paths.work_folders())
    items = list(evictable(paths.home(), roots, stores))
    sizes, evicted, in_use = Counter[str](), Counter[str](), 0
    for item in items:
        sizes[item.area] += item.size
    with ExitStack() as held:

        @cache
        def try_lock(lock: Path) -> bool:
            try:
                held.enter_context(locked(lock, "a `clean`", wait=False))
            except BusyError:
                return False
            return True

        if max_age is not None or max_size is not None:
            if not dry_run:
                for folder in {*_scratch_folders(paths.home()), *roots}:
                    sweep(folder)
            idle = [item for item in items if dry_run or all(map(try_lock, item.locks))]
            in_use = sizes.total() - sum(item.size for item in idle)
            for item in choose_evictions(
                idle, total=sizes.total(), now=time.time(), max_age=max_age, max_size=max_size
            ):
                if not dry_run:
                    for path in item.paths:
                        remove(path)
                evicted[item.area] += item.size
    return Usage(sizes, evicted, kept_sizes(paths.home(), roots), in_use)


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
    sizes, verb = {**usage.sizes, **usage.kept}, "would be evicted" if dry_run else "evicted"
    lines = [f"In {paths.home().root}:"]
    for area, size in sizes.items():
        gone = f"{format_size(usage.evicted[area])} {verb}" if usage.evicted[area] else ""
        remark = "never evicted" if area in usage.kept else gone
        lines.append(f"  {area:<22} {format_size(size):>10}  {remark}".rstrip())
    lines.append(f"  {'total':<22} {format_size(sum(sizes.values())):>10}")
    if usage.in_use:
        lines.append(f"{format_size(usage.in_use)} was kept, since a running task may be using it.")
    return "\n".join(lines)


def _has_keys(file: Path, *keys: str) -> bool:
    with suppress(OSError, ValueError, RecursionError):
        record = json.loads(limits.read_limited(file, limits.PROFILE))
        return isinstance(record, dict) and record.keys() >= set(keys)
    return False


def _other_output_bases(work: Workdir) -> list[Path]:
    """This work folder's Bazel output bases under other roots, named by a hash of its path."""
    with suppress(OSError):
        roots = work.output_base_note.read_text("utf-8").splitlines()
        return [replace(work, output_root=Path(root)).output_base for root in roots]
    return []


def _wheel_set_items(area: str, store: FolderStore, locks: tuple[Path, ...]) -> Iterator[Item]:
    """One item for each set. A shared wheel belongs to its most recently used set, evicted last."""
    unclaimed = set(store.root.glob(f"wheels/{_HASH}"))
    for file, entry in store.entries():
        wheel_folders = unclaimed & {wheel.parent for wheel in Stored(entry, store.root).files}
        unclaimed -= wheel_folders
        yield _item(area, (file, *wheel_folders), locks, is_compiled=bool(entry.inputs))
    yield from (_item(area, (folder,), locks) for folder in unclaimed)


def _downloads(home: Home) -> Iterator[tuple[Path, tuple[Path, ...]]]:
    """Each downloaded file, with its metadata files and its partial download."""
    found: dict[Path, list[Path]] = {}
    for file in (*home.nvidia_downloads.glob(".*"), *home.downloads.glob(f"{'[0-9a-f]' * 12}/*")):
        if match := re.fullmatch(r"\.(.+)\.(?:json|part|from)|(.+)\.sha256", file.name):
            name = match[1] or match[2]
            if name not in (".", ".."):
                found.setdefault(file.with_name(name), []).append(file)
    return ((file, tuple(companions)) for file, companions in found.items() if not file.is_dir())


def _item(
    area: str, paths: tuple[Path, ...], locks: tuple[Path, ...], *, is_compiled: bool = False
) -> Item:
    """Make an item whose time of last use is the mtime of the first of `paths` that exists."""
    used = next((path.lstat().st_mtime for path in paths if os.path.lexists(path)), 0.0)
    size = sum(size_of(path) for path in paths if path.parent not in paths)
    return Item(area, paths, size, used, locks, is_compiled)


def _scratch_folders(home: Home) -> Iterator[Path]:
    """The folders in which a killed run may have left what it was writing or removing."""
    yield from home.root.glob("*/")
    yield from home.root.glob("*/*/")
    yield from home.jax_store.glob("*/")
    yield from home.bazel_downloads.glob("content_addressable/*/")
