"""An archive that a JAX tree pins, kept where Bazel finds it and need not download it again."""

import tarfile
import zlib
from contextlib import suppress
from pathlib import Path

from jaxkiln.config import paths
from jaxkiln.model.checkout import XlaArchive
from jaxkiln.util import limits
from jaxkiln.util.download import Expected, download
from jaxkiln.util.errors import HostError
from jaxkiln.util.files import locked, sha256_of
from jaxkiln.util.http import local_path

_LONGEST_TEXT = 1 << 22


def at_hand(archive: XlaArchive) -> Path | None:
    """A copy on this machine that has the pinned hash. Nothing is written."""
    copies = [place(archive), *filter(None, map(local_path, archive.urls))]
    pinned = archive.pin.sha256
    return next((f for f in copies if f.is_file() and pinned in (None, sha256_of(f))), None)


def obtain(archive: XlaArchive, *, offline: bool) -> Path | None:
    """None if that would need the network."""
    if file := at_hand(archive):
        return file
    pin, failures = archive.pin, []
    usual = f"https://github.com/{pin.repository}/archive/{pin.commit}.tar.gz"
    # Mirrors come first in upstream's list, and often lack the file.
    for url in (u for u in reversed(archive.urls or (usual,)) if local_path(u) or not offline):
        try:
            with locked(paths.home() / "downloads" / pin.commit):
                download(url, place(archive), Expected(pin.sha256))
            return place(archive)
        except HostError as error:
            failures.append(error)
    if failures:
        raise failures[0]
    return None


def texts_named(file: Path, name: str) -> list[str]:
    """Every member with that file name. An archive that cannot be read has none."""
    unreadable = (tarfile.TarError, limits.TooLargeError, EOFError, zlib.error)
    with suppress(*unreadable), tarfile.open(file, "r|*") as tar:
        members = limits.members(tar, limits.SOURCE_ARCHIVE)
        wanted = (m for m in members if m.isfile() and m.name.rpartition("/")[2] == name)
        contents = filter(None, map(tar.extractfile, wanted))
        return [content.read(_LONGEST_TEXT).decode(errors="replace") for content in contents]
    return []


def place(archive: XlaArchive) -> Path:
    if sha256 := archive.pin.sha256:
        return paths.repository_cache() / "content_addressable/sha256" / Path(sha256).name / "file"
    return paths.home() / "downloads" / f"{archive.pin.commit}.tar.gz"
