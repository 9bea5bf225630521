"""Reading trees and ranges of commits straight from the cached clone."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from jaxkiln.model.checkout import Checkout
from jaxkiln.model.kinds import MainProject
from jaxkiln.upstream import checkout, tensorflow
from jaxkiln.upstream.members import is_jax_wheel_input
from jaxkiln.util.errors import MissingFilesError, missing_trees_error
from jaxkiln.util.git import Git

# File texts by clone and content id. Build files seldom change, and each bisect step reads them.
_TEXT_CACHE: dict[tuple[Git, str], str] = {}


@dataclass(frozen=True)
class Commit:
    id: str
    parents: tuple[str, ...]
    subject: str
    files: tuple[str, ...]  # what differs from the first parent


@lru_cache(maxsize=8)
def list_entries(clone: Git, tree: str) -> Mapping[str, str]:
    """Map each path to its mode and content id. `tree` must be an id, as the result is cached."""
    return clone.entries(tree)


def read_text(clone: Git, tree: str, path: str) -> str:
    """A file's text, or "" if the tree has no such file. Raises if the clone lacks its content."""
    if (entry := list_entries(clone, tree).get(path)) is None:
        return ""
    if (clone, entry) not in _TEXT_CACHE:
        _TEXT_CACHE[clone, entry] = (clone.read(tree, path) or b"").decode(errors="replace")
    return _TEXT_CACHE[clone, entry]


@lru_cache(maxsize=8)
def read_checkout(clone: Git, tree: str, project: MainProject) -> Checkout:
    """Read what the tree's build files say about its build."""
    paths = list_entries(clone, tree)
    reader = tensorflow if project == "tensorflow" else checkout
    files = {name: read_text(clone, tree, name) for name in reader.FILES if name in paths}
    described: Checkout = reader.describe(files, paths)
    return described


def export(clone: Git, tree: str, folder: Path) -> None:
    """Write a clean copy of the tree to build the jax wheel from, free of build leftovers."""
    lacking = clone.missing_files(tree)
    if needed := list(filter(is_jax_wheel_input, lacking)):
        raise MissingFilesError(needed, "the jax wheel")
    folder.mkdir(parents=True)
    with clone.staging(tree) as index:
        index.remove_from_index(lacking)
        index.output(f"--work-tree={folder}", "checkout-index", "--all")


def first_parents(clone: Git, newest: str, *excluded: str) -> list[Commit]:
    """The first-parent history of `newest`, oldest first, without the history of `excluded`."""
    return _log(clone, "--reverse", newest, "--not", *excluded)


def describe(clone: Git, commit: str) -> Commit:
    """One commit's parents, subject and changed files."""
    return _log(clone, "--max-count=1", commit)[0]


def _log(clone: Git, *selection: str) -> list[Commit]:
    # No path starts with a slash, so one marks where a commit begins.
    options = ("-z", "--format=/%H %P%n%s", "--name-only", "--no-renames")
    # Before git 2.31, --first-parent lists a merge's files only together with -m.
    result = clone.attempt("log", *options, "--first-parent", "-m", *selection, "--")
    if not result.ok and re.search("unable to read tree|bad tree object", result.stderr_text):
        raise missing_trees_error("the commits in this range")
    commits = []
    for record in (b"\0" + clone.require(result, "log")).split(b"\0/")[1:]:
        head, *names = record.split(b"\0")
        ids, _, subject = head.decode(errors="replace").partition("\n")
        commit, *parents = ids.split()
        files = (os.fsdecode(name.removeprefix(b"\n")) for name in names if name.strip())
        commits.append(Commit(commit, tuple(parents), subject.strip(), tuple(files)))
    return commits
