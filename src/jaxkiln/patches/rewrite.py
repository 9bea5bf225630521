"""The new text of a patch file whose diff or headers change."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from jaxkiln.config import paths
from jaxkiln.model.patch import FileChange, Patch
from jaxkiln.patches.apply import with_detected_strip
from jaxkiln.patches.parse import normalized, parse_patch
from jaxkiln.patches.states import PatchContext
from jaxkiln.patches.unpackaged import split_for_archive
from jaxkiln.util.files import scratch_folder
from jaxkiln.util.git import Git

_APPLIES_TO = re.compile(rb"^(?:# ?| {4})?Applies-To:.*\n", re.IGNORECASE | re.MULTILINE)


def split_for_tree(
    git: Git, patch: Patch, tree: str, given: PatchContext
) -> tuple[Patch, tuple[FileChange, ...]]:
    """The patch as it is applied to `tree`, and the changes that a source archive sets aside."""
    entries = git.entries(tree)
    patch = with_detected_strip(patch, entries)
    return split_for_archive(patch, entries, given.version) if given.from_archive else (patch, ())


def with_new_diff(
    git: Git, patch: Patch, before: str, after: str, set_aside: Sequence[FileChange]
) -> bytes:
    """The patch's headers and description, the diff of two trees, and its set-aside hunks.

    Those hunks are for files that the trees lack, so they are kept as they were.
    """
    if patch.strip == 1 or not (set_aside or patch.listed_strip is not None):
        diff = git.diff(before, after)
    else:  # the prefixes must match the other hunks, or the -p option in a `series` file
        prefixes = (f"--{s}-prefix={p * patch.strip}" for s, p in (("src", "a/"), ("dst", "b/")))
        diff = git.output("diff-tree", "-r", "--patch", "--binary", *prefixes, before, after)
    content = patch.preamble + diff + b"".join(change.text for change in set_aside)
    parse_patch(patch.path, patch.project, content)
    return content


def only_for_versions(patch: Patch, content: bytes, versions: str) -> bytes:
    """`content` with the patch's Applies-To range narrowed by `versions`, such as <0.5.0."""
    header = ",".join(filter(None, [str(patch.headers.applies_to or ""), versions]))
    return f"Applies-To: {header}\n".encode() + _APPLIES_TO.sub(b"", normalized(content))


def writable_folder(folder: Path) -> Path:
    """That patches folder; or, for that of an installed jaxkiln, a copy in the current folder."""
    if folder != paths.bundled("patches") or paths.own_repository():
        return folder
    local = paths.writable("patches")
    if not local.exists():
        with scratch_folder(local.parent) as scratch:
            shutil.copytree(folder, scratch / local.name).rename(local)
    return local
