"""Keeping the last venv's unchanged packages, so that they are not copied and hashed again.

A package is kept if uv would install the very same file again, and none of its installed files has
been touched since they were checked. All else in the folder is deleted, so the new venv has the
same files as one made from nothing.
"""

import csv
import os
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from jaxkiln.smoke.venv import MARKER, package_id, site_packages
from jaxkiln.util.files import remove, write_atomically

_STAMP = "checked-files.json"
# A file's inode, size, mtime and ctime. Any write or new link changes ctime, which cannot be reset.
_State = tuple[int, int, int, int]


class Installed(msgspec.Struct):
    """One package, as it was when its files were checked."""

    origin: str  # identifies the file that it came from, and the Python that it is for
    files: dict[str, _State | None]  # by absolute path; None if the file is missing


def clear_except_unchanged(venv: Path, origins: Mapping[str, str]) -> dict[str, Installed]:
    """Empty the venv's folder, except for the packages that can be kept. Returns those.

    `origins` has the origin of each package that the new venv needs, by `package_id`.
    """
    before = _read_stamp(venv)
    found = dict(_walk(str(venv))) if before else {}
    kept = {
        name: package
        for name, package in before.items()
        if package.origin == origins.get(name) and package.files.items() <= found.items()
    }
    # A file that two packages share has the content of only one, so they stay or go together.
    owners = Counter(path for package in before.values() for path in package.files)
    while True:
        staying = Counter(path for package in kept.values() for path in package.files)
        whole = {n: p for n, p in kept.items() if all(staying[f] == owners[f] for f in p.files)}
        if len(whole) == len(kept):
            break
        kept = whole
    _delete_others(str(venv), {*staying, str(venv / MARKER), str(venv / _STAMP)})
    return kept


def list_installed(venv: Path, origins: Mapping[str, str]) -> dict[str, Installed]:
    """The venv's packages with their files as they are now, by `package_id`."""
    site, packages = site_packages(venv), {}
    for record in site.glob("*.dist-info/RECORD"):
        name, _, version = record.parent.stem.partition("-")
        rows = filter(None, csv.reader(record.read_text("utf-8").splitlines()))
        paths = (os.path.normpath(f"{site}/{row[0]}") for row in rows)
        package = package_id(name, version)
        packages[package] = Installed(origins.get(package, ""), {p: _state(p) for p in paths})
    return packages


def write_stamp(venv: Path, checked: Mapping[str, Installed]) -> None:
    """Record packages whose files have been checked, for the next `clear_except_unchanged`."""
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


def _delete_others(venv: str, files: set[str]) -> None:
    """Delete all but these files. Empty folders go too, since Python would import them."""
    folders = {venv}
    for path in files:
        while (path := path.rpartition(os.sep)[0]) not in folders:
            folders.add(path)
    for folder in folders:
        with os.scandir(folder) as entries:
            others = [e.path for e in entries if e.path not in files and e.path not in folders]
        for path in others:
            remove(Path(path))
