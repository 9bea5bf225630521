"""A team's store: the local store's layout, in a shared folder or behind HTTP GET and PUT.

A build can do without it, so every failure here is only a warning.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from jaxkiln.model.findings import Finding
from jaxkiln.store.entry import Stored, entry_name, wheel_name
from jaxkiln.store.folder import FolderStore, entry_matches, parse_entry
from jaxkiln.util import http
from jaxkiln.util.download import Expected, download
from jaxkiln.util.errors import KilnError
from jaxkiln.util.files import locked
from jaxkiln.util.secrets import without_credentials

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Lookup:
    outcome: Literal["found", "absent", "unreachable", "damaged"]
    stored: Stored | None = None
    findings: tuple[Finding, ...] = ()


@dataclass(frozen=True)
class SharedStore:
    location: str

    @property
    def folder(self) -> Path | None:
        return http.local_path(self.location)

    def download(self, key: str, names: Sequence[str], local: FolderStore) -> Lookup:
        """Copy the set into the local store, verifying each wheel as it arrives."""
        try:
            if (page := http.read_page(self._url(entry_name(key)))) is None:
                return Lookup("absent")
        except (KilnError, OSError) as error:
            warning = self._warning("store-unreachable", "cannot be read", error)
            return Lookup("unreachable", findings=(warning,))
        try:
            entry = parse_entry(Path(entry_name(key)), page.text)
            if not entry_matches(entry, key, names):
                raise ValueError("its entry is for other wheels")
            with locked(local.root / key):
                for wheel in entry.wheels:
                    name = wheel_name(wheel)
                    download(self._url(name), local.root / name, Expected(wheel.sha256))
                return Lookup("found", local.put_entry(entry))
        except (KilnError, ValueError) as error:
            warning = self._warning("store-entry-damaged", "has a set that cannot be used", error)
            return Lookup("damaged", findings=(warning,))

    def upload(self, stored: Stored, earlier: Lookup | None) -> tuple[Finding, ...]:
        """Upload the set if it is absent, or if this build's `earlier` lookup found it damaged."""
        entry, name = stored.entry, entry_name(stored.entry.key)
        outcome = earlier.outcome if earlier else None
        if outcome == "unreachable":
            return ()
        try:
            if outcome != "damaged" and http.read_page(self._url(name)):
                return ()
            log.info("Adding the set to %s", without_credentials(self.location))
            if self.folder:
                FolderStore(self.folder).put(entry, list(stored.files))
            else:
                for member in (*map(wheel_name, entry.wheels), name):
                    http.put(self._url(member), stored.root / member)
        except (KilnError, OSError) as error:
            return (self._warning("store-unreachable", "did not accept the upload", error),)
        return ()

    def _url(self, name: str) -> str:
        return f"{self.location}/{name}"

    def _warning(self, cause: str, what: str, error: Exception) -> Finding:
        reason = error.message if isinstance(error, KilnError) else f"{error}."
        notice = f"The shared store {without_credentials(self.location)} {what}. {reason}"
        return Finding(cause, "warning", notice, "the build goes on without it.")
