"""NVIDIA's files in our cache. Each is hashed again whenever it is used."""

import json
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal, get_args

from jaxkiln.config import paths
from jaxkiln.install.structure import fault_in
from jaxkiln.install.urls import Remote
from jaxkiln.util.download import Expected, OnProgress, download
from jaxkiln.util.files import sha256_of, write_atomically
from jaxkiln.util.urls import without_credentials

Proof = Literal["sha256", "md5", "lock", "structure"]  # the first two are NVIDIA's own


@dataclass(frozen=True)
class Fetched:
    url: str
    path: Path
    sha256: str
    verified: Proof


def folder() -> Path:
    return paths.home() / "downloads" / "nvidia"


def place(remote: Remote) -> Path:
    return folder() / remote.name


def cached(remote: Remote, locked: str | None = None) -> Fetched | None:
    """`locked` is the sha256 that the lock has for it."""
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
    """The caller holds the file's lock."""
    file, sha256 = place(remote), remote.sha256 or locked
    proof: Proof = (
        "sha256" if remote.sha256 else "md5" if remote.md5 else "lock" if locked else "structure"
    )
    fault = partial(fault_in, name=remote.name) if proof == "structure" else None
    forget(remote)
    found = download(remote.url, file, Expected(sha256, remote.md5, fault), on_progress=on_progress)
    write_atomically(record_of(file), json.dumps({"sha256": found, "verified": proof}))
    return Fetched(without_credentials(remote.url), file, found, proof)


def forget(remote: Remote) -> None:
    record_of(place(remote)).unlink(missing_ok=True)
    place(remote).unlink(missing_ok=True)


def record_of(file: Path) -> Path:
    return file.with_name(f".{file.name}.json")
