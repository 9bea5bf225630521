"""The cache of NVIDIA downloads. A file is verified again each time it is used."""

import json
import struct
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO, Literal, get_args

from jaxkiln.config import paths
from jaxkiln.install.releases import Remote
from jaxkiln.util.download import Expected, OnProgress, download
from jaxkiln.util.files import sha256_of, write_atomically
from jaxkiln.util.secrets import without_credentials

_AR_HEADER = 60
_RPM_LEAD = 96
_RPM_SIZE_TAGS = {1000: ">I", 270: ">Q"}  # the size of everything after the signature
_LARGEST_TEXT = 1 << 24
Proof = Literal["sha256", "md5", "lock", "structure"]  # NVIDIA publishes the first two


@dataclass(frozen=True)
class Fetched:
    url: str
    path: Path
    sha256: str
    verified: Proof


def folder() -> Path:
    return paths.home().nvidia_downloads


def place(remote: Remote) -> Path:
    """The file's path in the cache."""
    return folder() / remote.name


def cached(remote: Remote, locked: str | None = None) -> Fetched | None:
    """The cached file, if it is intact. `locked` is its sha256 in the profile's lock."""
    file = place(remote)
    with suppress(OSError, ValueError, LookupError, TypeError):
        record = json.loads(record_of(file).read_text())
        sha256, proof = record["sha256"], record["verified"]
        is_wanted = (remote.sha256 or locked or sha256) == sha256 and proof in get_args(Proof)
        if is_wanted and sha256_of(file) == sha256:
            found = Fetched(without_credentials(remote.url), file, sha256, proof)
            return replace(found, verified="lock") if locked and proof == "structure" else found
    return None


def store(remote: Remote, locked: str | None, on_progress: OnProgress | None) -> Fetched:
    """Download the file into the cache and verify it. The caller holds the file's lock."""
    file, sha256 = place(remote), remote.sha256 or locked
    proof: Proof = (
        "sha256" if remote.sha256 else "md5" if remote.md5 else "lock" if locked else "structure"
    )
    fault = partial(find_damage, name=remote.name) if proof == "structure" else None
    forget(remote)
    found = download(remote.url, file, Expected(sha256, remote.md5, fault), on_progress=on_progress)
    write_atomically(record_of(file), json.dumps({"sha256": found, "verified": proof}))
    return Fetched(without_credentials(remote.url), file, found, proof)


def forget(remote: Remote) -> None:
    """Delete the file and its record from the cache."""
    record_of(place(remote)).unlink(missing_ok=True)
    place(remote).unlink(missing_ok=True)


def record_of(file: Path) -> Path:
    """The JSON file that records a download's sha256 and how it was verified."""
    return file.with_name(f".{file.name}.json")


def find_damage(file: Path, name: str) -> str | None:
    """Check a download's structure, and say what is wrong. `name` is its final file name."""
    size = file.stat().st_size
    with file.open("rb") as content:
        if name.endswith(".deb"):
            return _deb_damage(content, size)
        if name.endswith(".rpm"):
            return _rpm_damage(content, size)
        text = content.read(_LARGEST_TEXT)
    if name.endswith(".pin"):
        return None if b"Pin-Priority:" in text else "it holds no pin for apt"
    try:
        return None if isinstance(json.loads(text), dict) else "it is not a manifest"
    except ValueError:
        return "it is not JSON, or it is cut short"


def _deb_damage(content: IO[bytes], size: int) -> str | None:
    """Walk the whole archive: `dpkg-deb --info` reads only the start, and misses truncation."""
    if content.read(8) != b"!<arch>\n":
        return "it is not a .deb"
    members, position = set(), 8
    while position < size:
        content.seek(position)
        header = content.read(_AR_HEADER)
        if not header.endswith(b"`\n") or not header[48:58].strip().isdigit():
            return "the .deb is damaged or cut short"
        length = int(header[48:58])
        if position + _AR_HEADER + length > size:
            return "the .deb is cut short"
        members.add(header[:16].rstrip(b" /").partition(b".")[0])
        position += _AR_HEADER + length + length % 2
    return None if {b"debian-binary", b"control", b"data"} <= members else "the .deb is incomplete"


def _rpm_damage(content: IO[bytes], size: int) -> str | None:
    if not content.read(_RPM_LEAD).startswith(b"\xed\xab\xee\xdb"):
        return "it is not an .rpm"
    try:
        count, length = struct.unpack(">8xII", content.read(16))
        if 16 * count + length > min(size, _LARGEST_TEXT):
            return "the .rpm is damaged or cut short"
        index, store = content.read(16 * count), content.read(length)
        start = content.tell() + -length % 8
        for tag, _, offset, _ in struct.iter_unpack(">4I", index):
            if form := _RPM_SIZE_TAGS.get(tag):
                is_complete = start + struct.unpack_from(form, store, offset)[0] == size
                return None if is_complete else "the .rpm is cut short"
    except struct.error:
        return "the .rpm is damaged or cut short"
    return None  # the newest format records no size here; rpm checks its digests on installing
