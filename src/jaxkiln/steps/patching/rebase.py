"""Moving a patch onto a tree that has changed under it."""

from jaxkiln.base.git import Git
from jaxkiln.base.patch import Patch
from jaxkiln.steps.patching.apply import git_apply

# A three-way merge needs the blobs that the patch was made from; less context needs nothing.
_WAYS = (
    ("--3way", "merged three ways"),
    ("-C1", "placed with one line of context; check the result"),
)


def rebase(git: Git, tree: str, patch: Patch) -> tuple[str, str] | None:
    """The tree with the patch on it, and how that was done. None if it takes a person."""
    for option, how in _WAYS:
        with git.staging(tree) as index:
            if git_apply(index, patch, "--cached", option).ok:
                return index.text("write-tree"), how
    return None


def apply_what_fits(work_tree: Git, patch: Patch) -> None:
    """Change the files by the hunks that match, and leave the others in .rej files."""
    git_apply(work_tree, patch, "--reject")
