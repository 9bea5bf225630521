"""File operations that leave nothing half done."""

import hashlib
import itertools
import logging
import os
import re
import shutil
import socket
import stat
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

from jaxkiln.util import process_group
from jaxkiln.util.errors import HostError
from jaxkiln.util.process_group import is_running

log = logging.getLogger(__name__)

_SHAPE = re.compile(r"\.jaxkiln-([0-9a-f]{8})-(\d{1,9})-\d+\.part")
_FOREIGN_SECONDS = 7 * 24 * 3600  # nobody here can ask whether another host's process still runs
_numbers = itertools.count()
_JUNCTION = 0xA0000003
_IN_USE = (5, 32)  # Windows's codes for "access is denied" and "used by another process"
_IN_USE_PAUSES = (0.01, 0.05, 0.2, 0.5, 1, 2)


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


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def existing_parent(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if folder.exists())


def require_space(path: Path, size: int, purpose: str, remedy: str = "") -> None:
    folder = existing_parent(path)
    if (free := shutil.disk_usage(folder).free) < size:
        raise HostError(
            "disk-full",
            f"{purpose} needs {in_units(size)} of space in {folder}, and {in_units(free)} is free.",
            remedy=remedy or "free some space, or set JAXKILN_HOME to a folder on a larger disk.",
        )


def in_units(size: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if size < 1000:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.3g} TB"


def move_over(source: Path, target: Path) -> None:
    """An atomic rename. Windows refuses it while a reader or a virus scanner has either open."""
    for pause in (*_IN_USE_PAUSES, None):
        try:
            source.replace(target)
            return
        except PermissionError as error:
            if pause is None or getattr(error, "winerror", None) not in _IN_USE:
                raise
            time.sleep(pause)


def scratch_name(folder: Path) -> Path:
    """If we are killed before it is gone, the next run that asks for one there removes it."""
    _sweep_once(folder, os.getpid())
    return folder / new_name()


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """By default among the system's temporary files."""
    folder = scratch_name(parent or Path(tempfile.gettempdir()))
    folder.mkdir(mode=0o700)
    try:
        yield folder
    finally:
        _delete(folder)


def sweep(folder: Path) -> None:
    """Remove the scratch files and folders that dead runs have left there."""
    for path in abandoned_in(folder):
        with suppress(OSError):  # another run may be at it too
            _delete(path.rename(folder / new_name()))


@cache
def _sweep_once(folder: Path, process: int) -> None:
    sweep(folder)


@contextmanager
def replacing(path: Path, *, within: Path | None = None) -> Iterator[Path]:
    """Yield a scratch name that becomes `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = scratch_name(within or path.parent)
    try:
        yield scratch
        move_over(scratch, path)
    finally:
        scratch.unlink(missing_ok=True)


def write_atomically(path: Path, content: str | bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)


def link_or_copy(source: Path, target: Path) -> None:
    """For files that are never changed in place."""
    with replacing(target) as scratch:
        try:
            scratch.hardlink_to(source)
        except OSError:
            shutil.copy(source, scratch)


def remove(path: Path) -> None:
    """A file or a folder of ours. A folder loses its name first, so none is seen half empty."""
    aside = scratch_name(path.parent)
    if path.is_dir():
        with suppress(OSError):  # a mount point, or on Windows a folder that is in use
            path = path.rename(aside)
    _delete(path)


def _delete(path: Path) -> None:
    """Bazel makes its folders read-only, and git its files."""
    try:
        _remove(path)
    except PermissionError:
        _unprotect(path)
        _remove(path)


def _remove(path: Path) -> None:
    if path.is_dir() and not _is_link(path.lstat()):
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _unprotect(path: Path) -> None:
    status = path.lstat()
    if _is_link(status):
        return
    if stat.S_ISDIR(status.st_mode):
        path.chmod(0o700)
        for entry in path.iterdir():
            _unprotect(entry)
    elif getattr(status, "st_file_attributes", 0) & stat.FILE_ATTRIBUTE_READONLY:
        path.chmod(stat.S_IWRITE)  # only on Windows does a file's own mode keep it there


def _is_link(status: os.stat_result) -> bool:
    """A symbolic link, or a junction, which is what Bazel makes on Windows."""
    return stat.S_ISLNK(status.st_mode) or getattr(status, "st_reparse_tag", 0) == _JUNCTION


def empty_folder(path: Path) -> None:
    """Make `path` an empty folder. Only for folders that are ours."""
    remove(path)
    path.mkdir(parents=True)


class BusyError(Exception):
    """Another process holds a lock that we were not to wait for."""


def has_holder(path: Path) -> bool:
    """Whether a run has taken the lock and not given it back. It may be dead."""
    return _holder_file(path).exists()


@contextmanager
def locked(
    path: Path,
    purpose: str = "",
    *,
    wait: bool = True,
    stop_orphans: bool = True,
    repair: Callable[[], None] | None = None,
) -> Iterator[None]:
    """Keep other jaxkiln processes away from `path`. One that must wait is told our `purpose`.

    If the last holder was killed, its programs and scratch files go, and then `repair` runs.
    """
    import filelock  # slow to import, and a dry run has no use for it

    path.parent.mkdir(parents=True, exist_ok=True)
    lock, holder = filelock.FileLock(path.with_name(f"{path.name}.busy")), _holder_file(path)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        if not wait:
            raise BusyError from None
        who = _read_holder(holder)[1] or "another jaxkiln run"
        log.info("Waiting for %s, which is using %s", who, path)
        lock.acquire()
    with ExitStack() as afterwards:
        afterwards.callback(lock.release)
        if holder.exists():
            if stop_orphans and process_group.stop_orphans_of(_read_holder(holder)[0]):
                log.info("Stopped what an earlier run had left running")
            for folder in (path, path.parent):
                sweep(folder)
            if repair:
                repair()
        afterwards.callback(_drop_holder, holder)
        with suppress(OSError):
            who = purpose or "another jaxkiln run"
            who += f" (process {os.getpid()}, since {time.strftime('%X')})"
            holder.write_text(f"{process_group.this_run()}\n{who}", "utf-8", "replace")
        yield


def _holder_file(path: Path) -> Path:
    return path.with_name(f"{path.name}.busy-by")


def _read_holder(file: Path) -> tuple[str, str]:
    """The run's name, and words for whoever waits for it."""
    with suppress(OSError):
        run, _, who = file.read_text("utf-8", "replace").partition("\n")
        return run, who
    return "", ""


def _drop_holder(file: Path) -> None:
    """On Windows, one who waits may be reading it. Left whole, it would pass for a dead run's."""
    try:
        file.unlink(missing_ok=True)
    except OSError:
        with suppress(OSError):
            file.write_bytes(b"")
