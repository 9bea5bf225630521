"""A store of wheel sets in a folder. Wheels are kept by hash."""

import json
import logging
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from jaxkiln.config import paths
from jaxkiln.config.formats import read_stored
from jaxkiln.store.entry import STORE_FORMAT, Entry, Stored, entry_name, wheel_name
from jaxkiln.util.errors import InputError
from jaxkiln.util.files import replacing, sha256_of, write_atomically

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FolderStore:
    root: Path

    def get(self, key: str, names: Sequence[str]) -> Stored | None:
        """The set with this key, or None if it is absent or damaged. `put` repairs damage."""
        file = self.root / entry_name(key)
        if not file.exists():
            return None
        try:
            stored = Stored(parse_entry(file), self.root)
        except InputError as error:
            log.warning("Skipping a stored set. %s", error.message)
            return None
        damaged = (f for f, sha256 in stored.files.items() if not _has_hash(f, sha256))
        culprit = next(damaged, None) if entry_matches(stored.entry, key, names) else file
        if culprit:
            log.warning("Skipping a stored set: %s is damaged or missing.", culprit)
            return None
        return stored

    def put(self, entry: Entry, files: Sequence[Path]) -> Stored:
        for wheel, file in zip(entry.wheels, files, strict=True):
            if not _has_hash(target := self.root / wheel_name(wheel), wheel.sha256):
                # Put the scratch file in the root, where any later `put` sweeps up after a kill.
                # This hash's folder may never be written to again.
                with replacing(target, within=self.root) as scratch:
                    shutil.copyfile(file, scratch)
        return self.put_entry(entry)

    def put_entry(self, entry: Entry) -> Stored:
        write_atomically(self.root / entry_name(entry.key), json.dumps(asdict(entry), indent=2))
        return Stored(entry, self.root)

    def mark_used(self, key: str) -> None:
        with suppress(OSError):
            (self.root / entry_name(key)).touch()

    def entries(self) -> Iterator[tuple[Path, Entry]]:
        """Each readable entry with its file, the most recently used first."""
        used = {}
        for file in self.root.glob(entry_name("*")):
            with suppress(FileNotFoundError):  # a `clean` has just removed it
                used[file] = file.stat().st_mtime_ns
        for file in sorted(used, key=used.__getitem__, reverse=True):
            with suppress(InputError):
                yield file, parse_entry(file)


def parse_entry(name: Path, text: str | None = None) -> Entry:
    return read_stored(name, Entry, json.loads, STORE_FORMAT, "bad-store-entry", "", text)


def entry_matches(entry: Entry, key: str, names: Sequence[str]) -> bool:
    """Whether the entry has this key and exactly these packages, with matching file names."""
    patterns = (f"{wheel.name.replace('-', '_')}-*-*-*-*.whl" for wheel in entry.wheels)
    is_named_well = all(Path(w.file).match(s) for w, s in zip(entry.wheels, patterns, strict=True))
    return entry.key == key and [wheel.name for wheel in entry.wheels] == names and is_named_well


def native_store() -> FolderStore:
    return FolderStore(paths.home().native_store)


def jax_store() -> FolderStore:
    return FolderStore(paths.home().jax_store)


def _has_hash(file: Path, sha256: str) -> bool:
    return file.is_file() and sha256_of(file) == sha256
