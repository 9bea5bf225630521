"""The record in the jax wheel's .dist-info of the commit and the patches that it was made from."""

import json
from collections.abc import Iterable

from jaxkiln.model.patch import PatchResult
from jaxkiln.upstream.native import applied

FILE = "jaxkiln.json"
FORMAT = 1


def info_files(commit: str | None, patches: Iterable[PatchResult]) -> dict[str, str]:
    """The files to add to .dist-info, by name.

    They hold nothing about the host, the time or the native wheels, so the same jax wheel serves
    every Python and platform.
    """
    listed = [{"name": p.name, "sha256": p.sha256} for p in applied(patches) if p.project == "jax"]
    return {FILE: json.dumps({"format": FORMAT, "commit": commit, "patches": listed}, indent=2)}
