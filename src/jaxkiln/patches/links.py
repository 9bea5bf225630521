"""The symbolic links of a tree. A build would write through one that leads out of it."""

import os
from collections.abc import Mapping

from jaxkiln.util.git import Git
from jaxkiln.util.missing import MissingFilesError

MODE = "120000"
_MOST_HOPS = 40  # as in Linux


def links_in(index: Git) -> dict[str, str]:
    """Each link's path, and the id of its target."""
    entries = (entry.partition("\t") for entry in index.names("ls-files", "--stage"))
    return {path: fields.split()[1] for fields, _, path in entries if fields.startswith(MODE)}


def new_way_out(git: Git, before: Mapping[str, str], after: Mapping[str, str]) -> str | None:
    """A link that leads out of the tree, and did not do so before."""
    blobs = {*before.values(), *after.values()}
    if absent := git.absent(blobs):
        paths = {path for path, blob in (*before.items(), *after.items()) if blob in absent}
        raise MissingFilesError(paths, "the check of a patch's symbolic links")
    texts = {blob: os.fsdecode(git.output("cat-file", "blob", blob)) for blob in blobs}
    old, new = ({path: texts[blob] for path, blob in links.items()} for links in (before, after))
    for path, target in new.items():
        if leads_out(path, new) and not (old.get(path) == target and leads_out(path, old)):
            return path
    return None


def leads_out(path: str, targets: Mapping[str, str]) -> bool:
    """Links that each look harmless can lead out together, so they are followed."""
    reached: list[str] = []
    ahead, hops = path.split("/"), 0
    while ahead:
        part = ahead.pop(0)
        if part.lower() == ".git" or (part == ".." and not reached):
            return True
        if part == "..":
            reached.pop()
        elif (target := targets.get("/".join([*reached, part]))) is not None:
            target, hops = target.replace("\\", "/"), hops + 1
            if target.startswith("/") or target[1:2] == ":" or hops > _MOST_HOPS:
                return True
            ahead[:0] = target.split("/")
        elif part not in ("", "."):
            reached.append(part)
    return False
