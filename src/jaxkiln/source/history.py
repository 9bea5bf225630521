"""Reading a range of commits from the clone."""

import os
import re
from dataclasses import dataclass

from jaxkiln.util.git import Git
from jaxkiln.util.missing import missing_folders


@dataclass(frozen=True)
class Commit:
    id: str
    parents: tuple[str, ...]
    subject: str
    files: tuple[str, ...]  # what differs from the first parent


def first_parents(clone: Git, newest: str, *excluded: str) -> list[Commit]:
    """From the oldest commit that none of `excluded` has, up to `newest`."""
    return _log(clone, "--first-parent", "--reverse", newest, "--not", *excluded)


def describe(clone: Git, commit: str) -> Commit:
    return _log(clone, "--max-count=1", commit)[0]


def _log(clone: Git, *selection: str) -> list[Commit]:
    # No path starts with a slash, so one marks where a commit begins.
    shape = (
        "-z",
        "--format=/%H %P%n%s",
        "--name-only",
        "--no-renames",
        "--diff-merges=first-parent",
    )
    result = clone.attempt("log", *shape, *selection, "--")
    if not result.ok and re.search("unable to read tree|bad tree object", result.complaint):
        raise missing_folders("the commits in this range")
    commits = []
    for record in (b"\0" + clone.require(result, "log")).split(b"\0/")[1:]:
        head, *names = record.split(b"\0")
        ids, _, subject = head.decode(errors="replace").partition("\n")
        commit, *parents = ids.split()
        files = (os.fsdecode(name.removeprefix(b"\n")) for name in names if name.strip())
        commits.append(Commit(commit, tuple(parents), subject.strip(), tuple(files)))
    return commits
