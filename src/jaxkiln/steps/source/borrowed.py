"""Using the objects of a user's clone, even a shallow or partial one, without writing to it."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from jaxkiln.base.errors import InputError
from jaxkiln.base.files import scratch_folder
from jaxkiln.base.git import Git
from jaxkiln.steps.source.contents import list_entries


@contextmanager
def borrowing(folder: Path) -> Iterator[Git]:
    """A throwaway repository that reads the clone's objects, and cannot download absent ones.

    Write nothing in it: git would touch the clone's copy of each object that it has already.
    """
    found = Git(folder).as_user("rev-parse", "--git-common-dir") if folder.is_dir() else None
    if found is None or not found.ok:
        reason = found.complaint.partition("\n")[0] if found else "there is no such folder"
        raise InputError(
            "source-unreachable",
            f"{folder} is not a git repository that can be read: {reason}.",
            remedy="give --source the top folder of a clone of JAX, or a bare clone.",
        )
    store = folder / found.text
    with _new_repository() as git:
        alternates = git.folder / "objects/info/alternates"
        alternates.write_bytes(os.fsencode(store / "objects") + b"\n")
        if (store / "shallow").exists():
            shutil.copyfile(store / "shallow", git.folder / "shallow")
        yield git


def absent_files(git: Git, commit: str) -> set[str]:
    """The paths whose content a partial clone has left out."""
    if not git.attempt("ls-tree", "-r", "-d", commit).ok:
        raise incomplete("the folders")
    objects = git.text("rev-list", "--objects", "--missing=print", f"{commit}^{{tree}}")
    absent = {line[1:] for line in objects.splitlines() if line.startswith("?")}
    return {path for path, entry in list_entries(git, commit).items() if entry[-40:] in absent}


@contextmanager
def excerpt(git: Git, commit: str, paths: Iterable[str]) -> Iterator[tuple[Git, str]]:
    """A throwaway repository, and in it a tree with copies of those files, to apply patches to."""
    with _new_repository() as copy:
        rows, entries = "", list_entries(git, commit)
        for path in paths:
            copy.output("hash-object", "-w", "--stdin", stdin=git.read(commit, path) or b"")
            rows += f"{entries[path]}\t{path}\0"
        copy.output("update-index", "-z", "--index-info", stdin=os.fsencode(rows))
        yield copy, copy.text("write-tree")


@contextmanager
def _new_repository() -> Iterator[Git]:
    with scratch_folder() as scratch:
        Git(scratch).output("init", "--quiet", "--bare", "--template=")
        yield Git(scratch)


def incomplete(what: str) -> InputError:
    return InputError(
        "source-incomplete",
        f"The clone is partial, and lacks {what} of this commit.",
        remedy="clone again in full, or with --filter=blob:limit=1m.",
    )
