"""Keeping the last venv's unchanged packages, so that they are not copied and hashed again.

A package is kept if uv would install the very same file again, and none of its installed files has
been touched since they were checked. All else in the folder is deleted, so the new venv has the
same files as one made from nothing.
"""

import csv
import os
import sys
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from jaxkiln.smoke.venv import MARKER, package_id, site_packages
from jaxkiln.util.files import remove, scratch_folder, write_atomically

_STAMP = "checked-files.json"
# A file's inode, size, mtime and ctime. Any write or new link changes ctime, which cannot be reset.
_State = tuple[int, int, int, int]


class Installed(msgspec.Struct):
    """One package, as it was when its files were checked."""

    origin: str  # identifies the file that it came from, and the Python that it is for
    files: dict[str, _State | None]  # by absolute path; None if the file is missing


class LastVenv:
    """What the venv's folder holds of the packages that the last install checked."""

    def __init__(self, venv: Path) -> None:
        self._before = _read_stamp(venv)
        found = dict(_walk(str(venv))) if self._before else {}
        self._untouched = {
            n: p for n, p in self._before.items() if p.files.items() <= found.items()
        }

    def unchanged(self, origins: Mapping[str, str]) -> dict[str, Installed]:
        """The packages that can be kept. `origins` has those of the new venv, by `package_id`."""
        kept = {n: p for n, p in self._untouched.items() if p.origin == origins.get(n)}
        # A file that two packages share has the content of only one, so they stay or go together.
        while True:
            going = {file for n, p in self._before.items() if n not in kept for file in p.files}
            if not (sharing := [n for n, p in kept.items() if not going.isdisjoint(p.files)]):
                return kept
            del kept[sharing[0]]


@contextmanager
def clearing(venv: Path, kept: Mapping[str, Installed]) -> Iterator[None]:
    """Take all but the `kept` packages out of the folder, and delete it while the block runs."""
    files = {file for package in kept.values() for file in package.files}
    others = _all_but(str(venv), files | {str(venv / name) for name in (MARKER, _STAMP)})
    with scratch_folder(venv.parent) as trash, ThreadPoolExecutor(1) as pool:
        for number, path in enumerate(others):
            try:
                path.rename(trash / str(number))
            except OSError:  # as when the venv is a mount point
                remove(path)
        pool.submit(remove, trash)
        yield


def list_installed(
    venv: Path, origins: Mapping[str, str], kept: Mapping[str, Installed]
) -> dict[str, Installed]:
    """The venv's packages by `package_id`. Those in `kept` that uv has left alone are not read."""
    site, packages = site_packages(venv), {}
    for record in site.glob("*.dist-info/RECORD"):
        name, _, version = record.parent.stem.partition("-")
        package = package_id(name, version)
        if package in kept and kept[package].files.get(str(record)) == _state(str(record)):
            packages[package] = kept[package]
        else:
            rows = filter(None, csv.reader(record.read_text("utf-8").splitlines()))
            paths = (os.path.normpath(f"{site}/{row[0]}") for row in rows)
            packages[package] = Installed(origins.get(package, ""), {p: _state(p) for p in paths})
    return packages


def write_stamp(venv: Path, checked: Mapping[str, Installed]) -> None:
    """Record packages whose files have been checked, for the next `LastVenv`."""
    write_atomically(venv / _STAMP, msgspec.json.encode(checked))


def _read_stamp(venv: Path) -> dict[str, Installed]:
    if sys.platform != "win32":  # there, ctime is the time of creation, and shows no write
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode((venv / _STAMP).read_bytes(), type=dict[str, Installed])
    return {}


def _state(path: str) -> _State | None:
    with suppress(OSError):
        status = os.lstat(path)
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return None


def _walk(folder: str) -> Iterator[tuple[str, _State | None]]:
    """Each file under `folder`. Links are not followed."""
    with suppress(PermissionError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                yield from _walk(entry.path)
            else:
                yield entry.path, _state(entry.path)


def _all_but(venv: str, files: set[str]) -> list[Path]:
    """All else in the venv. That includes empty folders, since Python would import them."""
    folders = {venv}
    for path in files:
        while (path := path.rpartition(os.sep)[0]) not in folders:
            folders.add(path)
    paths = (f"{folder}{os.sep}{name}" for folder in folders for name in os.listdir(folder))  # noqa: PTH208
    return [Path(path) for path in paths if path not in files and path not in folders]
