"""A team's store: the same layout in a shared folder, or behind HTTP's GET and PUT.

It only saves time, so whatever goes wrong with it is a warning.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from jaxkiln.model.findings import Finding
from jaxkiln.store.entry import Stored, entry_name, wheel_name
from jaxkiln.store.folder import FolderStore, fits, parse_entry
from jaxkiln.util import http
from jaxkiln.util.download import Expected, download
from jaxkiln.util.errors import KilnError
from jaxkiln.util.files import locked
from jaxkiln.util.secrets import without_credentials

log = logging.getLogger(__name__)


@dataclass
class SharedStore:
    location: str
    findings: list[Finding]
    _is_down: bool = False
    _is_damaged: bool = False

    @property
    def folder(self) -> Path | None:
        return http.local_path(self.location)

    def bring(self, key: str, names: Sequence[str], local: FolderStore) -> Stored | None:
        """Copy the set into the local store, verifying each wheel as it arrives."""
        try:
            if (page := http.read_page(self._url(entry_name(key)))) is None:
                return None
        except (KilnError, OSError) as error:
            self._is_down = True
            self._warn("store-unreachable", "cannot be read", error)
            return None
        try:
            entry = parse_entry(Path(entry_name(key)), page.text)
            if not fits(entry, key, names):
                raise ValueError("its entry is for other wheels")
            with locked(local.root / key):
                for wheel in entry.wheels:
                    name = wheel_name(wheel)
                    download(self._url(name), local.root / name, Expected(wheel.sha256))
                return local.put_entry(entry)
        except (KilnError, ValueError) as error:
            self._is_damaged = True
            self._warn("store-entry-damaged", "has a set that cannot be used", error)
            return None

    def offer(self, stored: Stored) -> None:
        """Add the set, unless the store has it."""
        entry, name = stored.entry, entry_name(stored.entry.key)
        try:
            if self._is_down or (not self._is_damaged and http.read_page(self._url(name))):
                return
            log.info("Adding the set to %s", without_credentials(self.location))
            if self.folder:
                FolderStore(self.folder).put(entry, list(stored.files))
                return
            for member in (*map(wheel_name, entry.wheels), name):
                http.put(self._url(member), stored.root / member)
        except (KilnError, OSError) as error:
            self._warn("store-unreachable", "did not take the set", error)

    def _url(self, name: str) -> str:
        return f"{self.location}/{name}"

    def _warn(self, cause: str, what: str, error: Exception) -> None:
        reason = error.message if isinstance(error, KilnError) else f"{error}."
        notice = f"The shared store {without_credentials(self.location)} {what}. {reason}"
        self.findings.append(Finding(cause, "warning", notice, "the build goes on without it."))
