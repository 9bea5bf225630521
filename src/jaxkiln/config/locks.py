"""A profile's lock file. `pin` writes one part and `fetch` another; each keeps the other's."""

from contextlib import suppress
from pathlib import Path

from jaxkiln.config import paths
from jaxkiln.config.formats import Lock, read_downloads, read_lock, write_lock
from jaxkiln.util.errors import InputError
from jaxkiln.util.files import locked


def file_of(profile: str) -> Path:
    """A profile in the current folder never takes the bundled lock of its namesake."""
    own = Path.cwd() / "configs" / f"{profile}.lock"
    return own if own.exists() else paths.find("configs", f"{profile}.toml").with_name(own.name)


def pinned(profile: str) -> Lock | None:
    return read_lock(file_of(profile))


def downloads(profile: str) -> dict[str, str]:
    return read_downloads(file_of(profile))


def save_pin(profile: str, lock: Lock) -> Path:
    with locked(paths.home() / "locks"):
        kept = {}
        with suppress(InputError):  # pinning anew is the remedy for a damaged lock
            kept = downloads(profile)
        write_lock(target := _target(profile), lock, kept)
    return target


def save_download(profile: str, name: str, sha256: str) -> Path:
    with locked(paths.home() / "locks"):
        write_lock(target := _target(profile), pinned(profile), downloads(profile) | {name: sha256})
    return target


def _target(profile: str) -> Path:
    return paths.writable("configs") / f"{profile}.lock"
