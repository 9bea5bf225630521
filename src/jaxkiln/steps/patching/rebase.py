"""Moving a patch onto a tree that has changed under it."""

from jaxkiln.base.git import Git
from jaxkiln.base.patch import Patch
from jaxkiln.steps.patching.apply import checked_links, git_apply, refuse_missing
from jaxkiln.steps.patching.links import links_in

# A three-way merge needs the blobs that the patch was made from; less context needs nothing.
_WAYS = (
    ("--3way", "merged three ways"),
    ("-C1", "placed with one line of context; check the result"),
)


def rebase(git: Git, tree: str, patch: Patch) -> tuple[str, str] | None:
    """The tree with the patch on it, and how that was done. None if it takes a person."""
    refuse_missing(patch, git.missing_files(tree))
    for option, how in _WAYS:
        with git.staging(tree) as index:
            links = links_in(index)
            if git_apply(index, patch, "--cached", option).ok:
                checked_links(index, patch, links)
                return index.write_tree(), how
    return None


def apply_what_fits(work_tree: Git, patch: Patch) -> None:
    """Change the files by the hunks that match, and leave the others in .rej files."""
    # git would write a .rej file through a link of that name.
    git_apply(work_tree, patch, "--reject", "--exclude=*.rej")
