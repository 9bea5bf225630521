"""Which JAX release a ref names."""

import re
from collections.abc import Iterable

from jaxkiln.model.table_rows import Release

LATEST = "latest"


def release_number(ref: str) -> str | None:
    """0.4.35 for `0.4.35`, `v0.4.35` or `jax-v0.4.35`."""
    match = re.fullmatch(r"(?:jax-)?v?(\d+(?:\.\d+){1,3})", ref.lower())
    return match[1] if match else None


def is_commit_id(ref: str) -> bool:
    return bool(re.fullmatch(r"[0-9a-fA-F]{7,40}", ref))


def known_release(releases: Iterable[Release], ref: str) -> Release | None:
    """The release that `ref` names by tag, version or commit id, if any."""
    tag = f"jax-v{number}" if (number := release_number(ref)) else ref
    for release in releases:
        if release.tag == tag or (
            is_commit_id(ref) and (release.commit or "").startswith(ref.lower())
        ):
            return release
    return None


def contains(release: Release | None, commit: str) -> bool:
    """Whether the release table says that `release` descends from `commit`."""
    return bool(release and any(known.startswith(commit) for known in release.contains))


def published_version(releases: Iterable[Release], ref: str) -> str | None:
    """The version under which `ref` is on the package index, if it is a release of jax."""
    known = known_release(releases, ref)
    return release_number((known.tag or "") if known else ref)


def names_for(ref: str) -> tuple[str, ...]:
    """The git refs that `ref` may mean, the likeliest first. `jaxlib-v` tags stopped at 0.4.32."""
    names = [f"refs/tags/{ref}", f"refs/heads/{ref}"]
    if number := release_number(ref):
        names.insert(0, f"refs/tags/jax-v{number}")
        names.append(f"refs/tags/v{number}")  # TensorFlow's
    return (*names, ref, f"refs/{ref}", f"refs/remotes/{ref}", f"refs/remotes/origin/{ref}")
