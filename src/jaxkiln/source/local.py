"""Bringing a commit's history from a source folder into our clone."""

from collections.abc import Sequence
from pathlib import Path

from jaxkiln.source import local_clone
from jaxkiln.util.errors import InputError
from jaxkiln.util.git import Git


def git_folder(source: Path) -> Path:
    """Where the source keeps its objects. For a linked work tree, that is in another folder."""
    probe = Git(source).as_user("rev-parse", "--git-common-dir") if source.is_dir() else None
    if probe is None or not probe.ok:
        reason = probe.complaint.splitlines()[0] if probe else "there is no such folder"
        raise InputError(
            "source-unreachable",
            f"The source {source} is not a git repository that can be read: {reason}.",
            remedy="give --source the top folder of a checkout, a bare repository or a URL.",
        )
    return source / probe.text


def has_more(clone: Git, source: Path, commit: str) -> bool:
    """Whether the source holds files of `commit`, or older history, that the clone lacks."""
    lacking, cuts = clone.missing_objects(commit), local_clone.shallow_commits(clone.folder)
    if not (lacking or cuts):
        return False
    try:
        folder = git_folder(source)
    except InputError:
        return False
    with local_clone.opened(folder) as store:
        return store.has_any(lacking | (cuts - local_clone.shallow_commits(folder)))


def copy_commit(clone: Git, folder: Path, commit: str, known: Sequence[str]) -> None:
    """`folder` is the source's git folder, and `known` are commits that came from it earlier."""
    with local_clone.opened(folder) as store:
        deeper = local_clone.shallow_commits(clone.folder) - local_clone.shallow_commits(folder)
        is_first = not clone.text("for-each-ref", "--count=1", "refs/sources")
        if is_first and not (walk := store.view.attempt("rev-list", "--count", commit)).ok:
            raise store.damaged(walk.complaint)
        if not (is_first and local_clone.copy_files(store, clone)):
            is_deeper = store.has_any(deeper)
            local_clone.copy_history(store, clone, [commit, *deeper], () if is_deeper else known)
        # A partial clone gains files of old commits too, and then all of its history is searched.
        if known and store.has_any(clone.missing_objects(commit)):
            local_clone.copy_history(store, clone, [commit])
        local_clone.update_shallow(store, clone)
