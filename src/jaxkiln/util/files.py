"""Atomic file operations, scratch files and locks, all of which recover from a killed run."""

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

_SCRATCH_NAME = re.compile(r"\.jaxkiln-([0-9a-f]{8})-(\d{1,9})-\d+\.part")
# We cannot tell whether another host's process is alive, so its scratch files expire by age.
_OTHER_HOST_MAX_AGE = 7 * 24 * 3600
_scratch_counter = itertools.count()
_JUNCTION = 0xA0000003
_IN_USE = (5, 32)  # Windows's codes for "access is denied" and "used by another process"
_IN_USE_PAUSES = (0.01, 0.05, 0.2, 0.5, 1, 2)


class BusyError(Exception):
    """Another process holds the lock, and the caller chose not to wait."""


def abandoned_in(folder: Path) -> list[Path]:
    """The scratch files and folders that dead runs have left in `folder`."""
    with suppress(OSError), os.scandir(folder) as entries:
        return [Path(entry) for entry in entries if _is_abandoned(entry)]
    return []


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def existing_parent(path: Path) -> Path:
    """`path` if it exists, or else its nearest ancestor that does."""
    return next(folder for folder in (path, *path.parents) if folder.exists())


def require_space(path: Path, size: int, purpose: str, remedy: str = "") -> None:
    folder = existing_parent(path)
    if (free := shutil.disk_usage(folder).free) < size:
        raise HostError(
            "disk-full",
            f"{purpose} needs {format_size(size)} of space in {folder}, "
            f"and {format_size(free)} is free.",
            remedy=remedy or "free some space, or set JAXKILN_HOME to a folder on a larger disk.",
        )


def format_size(size: float) -> str:
    """A number of bytes as text, such as "1.5 GB"."""
    for unit in ("bytes", "kB", "MB", "GB"):
        if size < 1000:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.3g} TB"


def move_over(source: Path, target: Path) -> None:
    """Rename atomically. Retries on Windows while a reader or virus scanner has a file open."""
    for pause in (*_IN_USE_PAUSES, None):
        try:
            source.replace(target)
            return
        except PermissionError as error:
            if pause is None or getattr(error, "winerror", None) not in _IN_USE:
                raise
            time.sleep(pause)


def scratch_name(folder: Path) -> Path:
    """A unique temporary path in `folder`. Also removes those that killed runs left there."""
    _sweep_once(folder, os.getpid())
    return folder / _new_scratch_name()


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """Yield a temporary folder in `parent`, by default in the system's temporary folder."""
    folder = scratch_name(parent or Path(tempfile.gettempdir()))
    folder.mkdir(mode=0o700)
    try:
        yield folder
    finally:
        _force_remove(folder)


def sweep(folder: Path) -> None:
    """Remove the scratch files and folders that dead runs have left there."""
    for path in abandoned_in(folder):
        with suppress(OSError):  # another run may be removing it too
            _force_remove(path.rename(folder / _new_scratch_name()))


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
    """Hard-link a file, or else copy it. Only for files that are never changed in place."""
    with replacing(target) as scratch:
        try:
            scratch.hardlink_to(source)
        except OSError:
            shutil.copy(source, scratch)


def remove(path: Path) -> None:
    """Remove a file or folder that jaxkiln made.

    A folder is renamed first, so that nobody sees it half empty.
    """
    aside = scratch_name(path.parent)
    if path.is_dir():
        with suppress(OSError):  # a mount point, or on Windows a folder that is in use
            path = path.rename(aside)
    _force_remove(path)


def empty_folder(path: Path) -> None:
    """Make `path` an empty folder. Only for folders that jaxkiln owns."""
    remove(path)
    path.mkdir(parents=True)


def has_holder(path: Path) -> bool:
    """Whether a run has taken the lock and not released it. That run may be dead."""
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
    """Lock `path` against other jaxkiln processes. A process that must wait prints `purpose`.

    If the last holder was killed, its programs are stopped, its scratch files are removed, and then
    `repair` runs.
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
    with ExitStack() as cleanup:
        cleanup.callback(lock.release)
        if holder.exists():
            if stop_orphans and process_group.stop_orphans_of(_read_holder(holder)[0]):
                log.info("Stopped what an earlier run had left running")
            for folder in (path, path.parent):
                sweep(folder)
            if repair:
                repair()
        cleanup.callback(_drop_holder, holder)
        with suppress(OSError):
            who = purpose or "another jaxkiln run"
            who += f" (process {os.getpid()}, since {time.strftime('%X')})"
            holder.write_text(f"{process_group.this_run()}\n{who}", "utf-8", "replace")
        yield


def _new_scratch_name() -> str:
    return f".jaxkiln-{_pid_namespace()}-{os.getpid()}-{next(_scratch_counter)}.part"


def _is_abandoned(entry: os.DirEntry[str]) -> bool:
    if (name := _SCRATCH_NAME.fullmatch(entry.name)) is None:
        return False
    if name[1] == _pid_namespace():
        return int(name[2]) != os.getpid() and not is_running(int(name[2]))
    with suppress(OSError):
        # ctime, because a hard link or a renamed folder keeps its old mtime.
        return time.time() - entry.stat(follow_symlinks=False).st_ctime > _OTHER_HOST_MAX_AGE
    return False


@cache
def _pid_namespace() -> str:
    """A hash of the user, host and container, within which a process id is unique."""
    parts = [socket.gethostname(), str(os.getuid()) if hasattr(os, "getuid") else ""]
    with suppress(OSError):
        parts.append(str(Path("/proc/self/ns/pid").readlink()))
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:8]


@cache
def _sweep_once(folder: Path, process: int) -> None:
    sweep(folder)


def _force_remove(path: Path) -> None:
    """Remove a path even if it is read-only, as Bazel's folders and git's files are."""
    try:
        _remove(path)
    except PermissionError:
        _make_writable(path)
        _remove(path)


def _remove(path: Path) -> None:
    if path.is_dir() and not _is_link(path.lstat()):
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _make_writable(path: Path) -> None:
    status = path.lstat()
    if _is_link(status):
        return
    if stat.S_ISDIR(status.st_mode):
        path.chmod(0o700)
        for entry in path.iterdir():
            _make_writable(entry)
    elif getattr(status, "st_file_attributes", 0) & stat.FILE_ATTRIBUTE_READONLY:
        path.chmod(stat.S_IWRITE)  # only Windows refuses to delete a read-only file


def _is_link(status: os.stat_result) -> bool:
    """A symbolic link, or a junction, which is what Bazel makes on Windows."""
    return stat.S_ISLNK(status.st_mode) or getattr(status, "st_reparse_tag", 0) == _JUNCTION


def _holder_file(path: Path) -> Path:
    return path.with_name(f"{path.name}.busy-by")


def _read_holder(file: Path) -> tuple[str, str]:
    """The holder's run id, and its description for a process that waits."""
    with suppress(OSError):
        run, _, who = file.read_text("utf-8", "replace").partition("\n")
        return run, who
    return "", ""


def _drop_holder(file: Path) -> None:
    """Delete the holder file, or else empty it so that it is not taken for a dead run's.

    On Windows, it cannot be deleted while a waiting process reads it.
    """
    try:
        file.unlink(missing_ok=True)
    except OSError:
        with suppress(OSError):
            file.write_bytes(b"")
