"""Using the objects of a user's clone, even a shallow or partial one, without writing to it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from jaxkiln.source import local_clone
from jaxkiln.source.contents import list_entries
from jaxkiln.util.errors import InputError
from jaxkiln.util.files import scratch_folder
from jaxkiln.util.git import Git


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
    with local_clone.opened(folder / found.text) as store:
        yield store.view


def absent_files(git: Git, commit: str) -> set[str]:
    """The paths whose content a partial clone has left out."""
    if not git.attempt("ls-tree", "-r", "-d", commit).ok:
        raise incomplete("the folders")
    return set(git.missing_files(commit))


@contextmanager
def excerpt(git: Git, commit: str, paths: Iterable[str]) -> Iterator[tuple[Git, str]]:
    """A throwaway repository, and in it a tree with copies of those files, to apply patches to."""
    with scratch_folder() as scratch:
        copy, rows, entries = local_clone.new_repository(scratch), [], list_entries(git, commit)
        for path in paths:
            copy.output("hash-object", "-w", "--stdin", stdin=git.read(commit, path) or b"")
            rows.append(f"{entries[path]}\t{path}")
        copy.update_index(rows, "--index-info")
        yield copy, copy.text("write-tree")


def incomplete(what: str) -> InputError:
    return InputError(
        "source-incomplete",
        f"The clone is partial, and lacks {what} of this commit.",
        remedy="clone again in full, or with --filter=blob:limit=1m.",
    )
