"""Reading and copying git objects from a user's local clone, which may be shallow or partial.

`git fetch` is not used: it indexes every object again, and stops at the first missing one. Files
are copied, never hard-linked, because git touches a pack that it uses, and with a link that would
change the source.
"""

import hashlib
import os
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from jaxkiln.source.contents import list_entries
from jaxkiln.util.errors import InputError
from jaxkiln.util.files import move_over, replacing, require_space, scratch_folder, write_atomically
from jaxkiln.util.git import Git

_CHUNK_BYTES = 1 << 20
_CHECKSUM_BYTES = 20  # the bytes of SHA-1 that end a pack and its index


@dataclass(frozen=True)
class ObjectStore:
    """A repository's objects, read through `view`, which has no remote and so never downloads."""

    git_folder: Path
    view: Git

    def has_any(self, ids: Collection[str]) -> bool:
        return len(self.view.absent(ids, opening=True)) < len(ids)

    def damaged(self, complaint: str) -> InputError:
        lines = (line.partition(": ")[2] or line for line in complaint.splitlines()[:2])
        return damaged(self.git_folder, "; ".join(dict.fromkeys(lines)))


def damaged(source: Path, reason: str) -> InputError:
    """The error for a source repository with missing or corrupt objects."""
    return InputError(
        "source-damaged",
        f"The repository {source} is damaged: {reason.rstrip('.')}.",
        remedy="run `git fsck` there and restore what it names, or give --source another clone.",
    )


@contextmanager
def opened(git_folder: Path) -> Iterator[ObjectStore]:
    """Open a repository's objects for reading, through a temporary repository."""
    with scratch_folder() as folder:
        view = new_repository(folder)
        objects = os.fsencode((git_folder / "objects").absolute().as_posix())
        (folder / "objects/info/alternates").write_bytes(objects + b"\n")
        _write_shallow(folder, shallow_commits(git_folder))
        yield ObjectStore(git_folder, view)


def new_repository(folder: Path) -> Git:
    """Create the smallest bare repository that gitrepository-layout(5) allows."""
    for name in ("refs", "objects/info", "objects/pack"):
        (folder / name).mkdir(parents=True)
    (folder / "HEAD").write_bytes(b"ref: refs/heads/main\n")
    return Git(folder)


def copy_files(store: ObjectStore, clone: Git) -> bool:
    """Copy every intact pack and loose object. Return whether nothing is left to copy."""
    objects = store.git_folder / "objects"
    copied = [_copy_pack(index, clone) for index in objects.glob("pack/pack-*.idx")]
    copied += [_copy_loose(file, clone) for file in objects.glob("[0-9a-f][0-9a-f]/" + "?" * 38)]
    return all(copied) and not (objects / "info/alternates").exists()


def copy_history(
    store: ObjectStore, clone: Git, tips: Iterable[str], known: Iterable[str] = ()
) -> None:
    """Copy the objects that `tips` reach and the clone lacks. Skip the history of `known`."""
    revisions = "".join([*(f"{tip}\n" for tip in tips), *(f"^{tip}\n" for tip in known)])
    options = ("--objects", "--no-object-names", "--missing=allow-any", "--ignore-missing")
    listing = store.view.attempt("rev-list", *options, "--stdin", stdin=revisions.encode())
    if not listing.ok:
        raise store.damaged(listing.stderr_text)
    wanted = clone.absent(listing.text.split())
    unreadable = set(store.view.absent(wanted, opening=True))
    if ids := "".join(f"{name}\n" for name in wanted if name not in unreadable):
        # git writes a pack in its objects folder and renames it, so stay on the clone's disk.
        with scratch_folder(clone.folder) as scratch:
            packer = new_repository(scratch)
            alternates = "objects/info/alternates"
            (scratch / alternates).write_bytes((store.view.folder / alternates).read_bytes())
            packed = packer.attempt(
                "pack-objects",
                "-q",
                "--delta-base-offset",
                "--window=0",
                "pack",
                stdin=ids.encode(),
            )
            if not packed.ok and any(word in packed.stderr_text for word in ("corrupt", "to read")):
                raise store.damaged(packed.stderr_text)
            packer.require(packed, "pack-objects")
            for index in scratch.glob("pack-*.idx"):
                _install(index, clone)


def shallow_commits(git_folder: Path) -> set[str]:
    """The commits at which a shallow repository's history is cut."""
    file = git_folder / "shallow"
    return set(file.read_text("ascii", "ignore").split()) if file.is_file() else set()


def update_shallow(store: ObjectStore, clone: Git) -> None:
    """Update the clone's `shallow` file: add the store's cut-offs, and drop those now filled."""
    before = shallow_commits(clone.folder)
    cuts = before | shallow_commits(store.git_folder)
    cuts -= set(clone.absent(cuts))
    if not cuts:
        return
    with opened(clone.folder) as cached:
        _write_shallow(cached.view.folder, set())
        rows = cached.view.output(
            "log", "--no-walk", "--format=%H %P", "--stdin", stdin="\n".join(cuts).encode()
        )
        parents = {row.split()[0]: row.split()[1:] for row in rows.decode().splitlines()}
        absent = set(clone.absent([each for some in parents.values() for each in some]))
        needed = {commit for commit in cuts if absent.intersection(parents[commit])}
        _write_shallow(cached.view.folder, needed)
        if cached.view.attempt("rev-list", "--count", "--stdin", stdin="\n".join(cuts).encode()).ok:
            cuts = needed
    if cuts != before:
        _write_shallow(clone.folder, cuts)


@contextmanager
def borrowing(folder: Path) -> Iterator[Git]:
    """A temporary repository that reads the clone's objects, and cannot download missing ones.

    Write nothing in it: git would touch the clone's copy of each object that it already has.
    """
    found = Git(folder).as_user("rev-parse", "--git-common-dir") if folder.is_dir() else None
    if found is None or not found.ok:
        reason = found.stderr_text.partition("\n")[0] if found else "there is no such folder"
        raise InputError(
            "source-unreachable",
            f"{folder} is not a git repository that can be read: {reason}.",
            remedy="give --source the top folder of a clone of JAX, or a bare clone.",
        )
    with opened(folder / found.text) as store:
        yield store.view


def absent_files(git: Git, commit: str) -> set[str]:
    """The paths whose content a partial clone has left out."""
    if not git.attempt("ls-tree", "-r", "-d", commit).ok:
        raise incomplete("the folders")
    return set(git.missing_files(commit))


@contextmanager
def excerpt(git: Git, commit: str, paths: Iterable[str]) -> Iterator[tuple[Git, str]]:
    """Copy those files into a temporary repository, to patch them. Yields it and their tree."""
    with scratch_folder() as scratch:
        copy, rows, entries = new_repository(scratch), [], list_entries(git, commit)
        for path in paths:
            copy.output("hash-object", "-w", "--stdin", stdin=git.read(commit, path) or b"")
            rows.append(f"{entries[path]}\t{path}")
        copy.update_index(rows, "--index-info")
        yield copy, copy.text("write-tree")


def incomplete(what: str) -> InputError:
    """The error for a partial clone that lacks something needed."""
    return InputError(
        "source-incomplete",
        f"The clone is partial, and lacks {what} of this commit.",
        remedy="clone again in full, or with --filter=blob:limit=1m.",
    )


def git_folder(source: Path) -> Path:
    """The folder with the source's objects. For a linked work tree, that is the main one's."""
    probe = Git(source).as_user("rev-parse", "--git-common-dir") if source.is_dir() else None
    if probe is None or not probe.ok:
        reason = probe.stderr_text.splitlines()[0] if probe else "there is no such folder"
        raise InputError(
            "source-unreachable",
            f"The source {source} is not a git repository that can be read: {reason}.",
            remedy="give --source the top folder of a checkout, a bare repository or a URL.",
        )
    return source / probe.text


def has_more(clone: Git, source: Path, commit: str) -> bool:
    """Whether the source holds files of `commit`, or older history, that the clone lacks."""
    lacking, cuts = clone.missing_objects(commit), shallow_commits(clone.folder)
    if not (lacking or cuts):
        return False
    try:
        folder = git_folder(source)
    except InputError:
        return False
    with opened(folder) as store:
        return store.has_any(lacking | (cuts - shallow_commits(folder)))


def copy_commit(clone: Git, folder: Path, commit: str, known: Sequence[str]) -> None:
    """Copy a commit and its history from the git folder `folder` into the clone.

    `known` are the commits that were copied from that source earlier.
    """
    with opened(folder) as store:
        deeper = shallow_commits(clone.folder) - shallow_commits(folder)
        is_first = not clone.text("for-each-ref", "--count=1", "refs/sources")
        if is_first and not (walk := store.view.attempt("rev-list", "--count", commit)).ok:
            raise store.damaged(walk.stderr_text)
        if not (is_first and copy_files(store, clone)):
            is_deeper = store.has_any(deeper)
            copy_history(store, clone, [commit, *deeper], () if is_deeper else known)
        # A partial clone may have gained files of known commits, so search all of its history.
        if known and store.has_any(clone.missing_objects(commit)):
            copy_history(store, clone, [commit])
        update_shallow(store, clone)


def _write_shallow(git_folder: Path, commits: set[str]) -> None:
    if commits:
        write_atomically(git_folder / "shallow", "".join(f"{c}\n" for c in sorted(commits)))
    else:
        (git_folder / "shallow").unlink(missing_ok=True)


def _copy_pack(index: Path, clone: Git) -> bool:
    if (clone.folder / "objects/pack" / index.name).exists():
        return True
    files = (index.with_suffix(".pack"), index)
    with scratch_folder(clone.folder) as scratch:
        try:
            require_space(scratch, sum(f.stat().st_size for f in files), "A copy of the source")
            if not all(_copy_checked(file, scratch / file.name) for file in files):
                return False
        except FileNotFoundError:  # the source is being repacked
            return False
        _install(scratch / index.name, clone)
    return True


def _copy_checked(file: Path, target: Path) -> bool:
    """Copy a pack or its index, and return whether the checksum at its end is right."""
    digest = hashlib.sha1(usedforsecurity=False)
    with file.open("rb") as reader, target.open("wb") as writer:
        left = file.stat().st_size - _CHECKSUM_BYTES
        while left > 0 and (chunk := reader.read(min(left, _CHUNK_BYTES))):
            digest.update(chunk)
            writer.write(chunk)
            left -= len(chunk)
        writer.write(checksum := reader.read())
    return checksum == digest.digest()


def _install(index: Path, clone: Git) -> None:
    """Move a pack into the clone. The index goes last, because it makes the pack visible to git."""
    folder = clone.folder / "objects/pack"
    if not (folder / index.name).exists():
        for file in (index.with_suffix(".pack"), index):
            move_over(file, folder / file.name)


def _copy_loose(file: Path, clone: Git) -> bool:
    target = clone.folder / "objects" / file.parent.name / file.name
    if target.exists():
        return True
    try:
        packed = file.read_bytes()
        digest = hashlib.sha1(zlib.decompress(packed), usedforsecurity=False)
    except FileNotFoundError:  # the source is being repacked
        return False
    except zlib.error:
        return True  # corrupt, so no other way of copying would work: treat it as missing
    if digest.hexdigest() == file.parent.name + file.name:
        with replacing(target, within=clone.folder) as scratch:
            scratch.write_bytes(packed)
    return True
