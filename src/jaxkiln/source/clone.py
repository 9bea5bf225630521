"""One cached clone for each project, filled from any number of sources."""

import hashlib
import logging
import re
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from pathlib import Path

from jaxkiln.config import paths, values
from jaxkiln.model.kinds import Project
from jaxkiln.source import local_clone
from jaxkiln.upstream.releases import is_commit_id, names_for
from jaxkiln.util import process
from jaxkiln.util.errors import HostError, InputError, KilnError
from jaxkiln.util.files import BusyError, empty_folder, has_holder, locked, scratch_folder
from jaxkiln.util.git import Git
from jaxkiln.util.http import local_path
from jaxkiln.util.secrets import without_credentials

log = logging.getLogger(__name__)

_ANSWER_SECONDS = 20
_PROMISOR_SECONDS = 4  # short, because the build may not need that remote
_FETCH = ("fetch", "--quiet", "--prune", "--no-tags", "--update-shallow", "--")
_FETCH_OBJECTS = ("fetch", "--quiet", "--no-tags")
_ALL_REFSPECS = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
# git's errors when the server assumes that we have an object that a partial clone left out.
_MISSING_OBJECT_ERRORS = (
    "unresolved delta|all necessary objects|missing (blob|tree)|bad tree object"
)
# Files that builds and editors leave in a work tree. They never count as edits.
_BY_PRODUCTS = (
    *("/bazel-*", "/.jax_configure.bazelrc", "/MODULE.bazel.lock", "/dist/"),
    *("__pycache__/", "*.egg-info/", "*.sw[op]", "*~", ".DS_Store", "/.idea/", "/.vscode/"),
)
_MAX_IDS_PER_FETCH = 500  # with more, the command line would be too long for Windows


def clone_folder(project: Project) -> Path:
    """The project's clone. All external repositories share one."""
    return paths.home().clones / f"{project.partition('/')[0]}.git"


def open_clone(project: Project) -> Git:
    """The project's cached bare clone, created on first use."""
    folder = clone_folder(project)
    if not folder.exists():
        with locked(folder):
            if not folder.exists():
                _create(folder)
    clone = Git(folder)
    if has_holder(folder):  # if the lock's holder has died, taking the lock cleans up after it
        with suppress(BusyError), clone.exclusive(wait=False):
            pass
    return clone


def source_folder(source: str) -> Path | None:
    """The local folder that a source names, or None for a remote source."""
    if source.startswith("file:"):
        return local_path(source)
    return None if values.is_url(source) else Path(source)


def cached_commit(clone: Git, source: str, commit: str) -> str | None:
    """Return `commit` if it needs no fetch, else None.

    That is so if it or a descendant was fetched from this source before, and the source has no
    objects to add.
    """
    if not _was_fetched(clone, source, commit):
        return None
    folder = source_folder(source)
    has_more = (
        local_clone.has_more(clone, folder, commit) if folder else clone.missing_objects(commit)
    )
    return None if has_more else commit


def fetch(clone: Git, source: str, ref: str) -> str:
    """Resolve `ref` in the source, fetch that commit with its history, and return its id."""
    folder = source_folder(source)
    with clone.exclusive():
        commit = (
            _fetch_local(clone, source, folder, ref)
            if folder
            else _fetch_remote(clone, source, ref)
        )
        if commit is None:
            raise InputError(
                "unknown-ref",
                f"{without_credentials(source)} has no tag, branch, commit or release {ref!r}.",
                remedy="give --ref one that it has, or use another --source.",
            )
        if not folder:
            _download_files(clone, source, commit)
        clone.output("update-ref", f"{_namespace(source)}/commits/{commit}", commit)
    return commit


def tags(clone: Git, source: str) -> set[str]:
    """The names of the source's tags."""
    names = _list_refs(clone, source, "--tags", "--refs", "--", source)
    return {name.removeprefix("refs/tags/") for name in names}


def download_missing(clone: Git, source: str, commit: str) -> None:
    """If the source is a partial clone, fetch the missing objects of `commit` from its remote.

    A remote that does not answer is skipped.
    """
    folder = source_folder(source)
    if not (folder and folder.is_dir() and (lacking := clone.missing_objects(commit))):
        return
    for url in _promisor_urls(folder):
        if lacking and _is_reachable(clone, url):
            log.info("Fetching what %s lacks from %s", folder, without_credentials(url))
            with clone.exclusive():
                result = _download_objects(clone, url, commit, lacking)
            if not result.ok:
                log.warning("%s", _unreachable(url, result.stderr_text).message)
            lacking = clone.missing_objects(commit)


def local_commit(folder: Path, ref: str) -> str | None:
    """Resolve `ref` to a commit in a local repository. None if it has no such ref."""
    for name in names_for(ref):
        target = name if is_commit_id(name) else _resolve_in(folder, name)
        if target and (commit := _resolve_in(folder, f"{target}^{{commit}}")):
            return commit
        # Do not try the next name: it may be an older commit, such as origin/main for main.
        if target and target != name and not _resolve_in(folder, f"{target}^{{}}"):
            raise local_clone.damaged(folder, f"it lacks the commit of {name} ({target})")
    return None


def export(clone: Git, commit: str, folder: Path) -> None:
    """Create a bare repository with only that commit and its history."""
    folder.mkdir(parents=True)
    copy = Git(folder)
    copy.output("init", "--quiet", "--bare", "--template=")
    with local_clone.opened(clone.folder) as store:
        local_clone.copy_history(store, copy, [commit])
        local_clone.update_shallow(store, copy)
    copy.output("update-ref", "HEAD", commit)


def is_ancestor(clone: Git, ancestor: str, commit: str) -> bool:
    return clone.attempt("merge-base", "--is-ancestor", ancestor, commit).ok


def _create(folder: Path) -> None:
    new = folder.with_suffix(".new")
    empty_folder(new)
    Git(new).output("init", "--quiet", "--bare", "--template=")
    # Turn off gc, because no ref points at the patched trees. Turn off content filters too.
    with (new / "config").open("a") as config:
        config.write("[gc]\n\tauto = 0\n[maintenance]\n\tauto = false\n")
    (new / "info").mkdir()
    (new / "info/attributes").write_text("* -text -filter -ident -working-tree-encoding\n")
    (new / "info/exclude").write_text("\n".join([*_BY_PRODUCTS, ""]))
    new.rename(folder)


def _namespace(source: str) -> str:
    """The prefix of the refs that record what was fetched from this source."""
    return "refs/sources/" + hashlib.sha256(without_credentials(source).encode()).hexdigest()[:16]


def _was_fetched(clone: Git, source: str, commit: str) -> bool:
    fetched = f"{_namespace(source)}/commits"
    if not (is_commit_id(commit) and len(commit) == 40):
        return False
    return bool(
        clone.resolve(f"{fetched}/{commit}")
        or (
            clone.attempt("for-each-ref", "--count=1", f"--contains={commit}", fetched).text
            and clone.resolve(f"{commit}^{{commit}}") == commit
        )
    )


def _resolve_in(folder: Path, revision: str) -> str | None:
    # Before 2.39.4, only this keeps a partial clone from downloading an id that it lacks.
    offline = ("-c", "protocol.allow=never")
    found = Git(folder).as_user(*offline, "rev-parse", "--quiet", "--verify", revision)
    return found.text if found.ok else None


def _fetch_local(clone: Git, source: str, folder: Path, ref: str) -> str | None:
    commit = local_commit(folder, ref) if folder.is_dir() else None
    if commit and cached_commit(clone, source, commit):
        return commit
    git_folder = local_clone.git_folder(folder)
    if commit:
        fetched = f"{_namespace(source)}/commits"
        known = clone.text("for-each-ref", "--format=%(objectname)", fetched).split()
        local_clone.copy_commit(clone, git_folder, commit, known)
    return commit


def _fetch_remote(clone: Git, source: str, ref: str) -> str | None:
    names = _list_refs(clone, source, "--heads", "--tags", "--", source)
    log.info("Fetching %s from %s", ref, without_credentials(source))
    if not is_commit_id(ref) and names.isdisjoint(names_for(ref)):
        names = _list_refs(clone, source, "--", source, ref)  # HEAD, or pull/123/head
    namespace = _namespace(source)
    if name := next((name for name in names_for(ref) if name in names), None):
        _download(clone, source, f"+{name}:{namespace}/last")
        return clone.resolve(f"{namespace}/last^{{commit}}")
    if not is_commit_id(ref):
        return None
    # A server sends a commit by id only if given the full id, and some servers never do.
    if len(ref) < 40 or not clone.as_user(*_FETCH, source, ref).ok:
        _download(clone, source, *(f"+refs/{k}/*:{namespace}/{k}/*" for k in ("heads", "tags")))
    return clone.resolve(f"{ref}^{{commit}}")


def _download(clone: Git, source: str, *refspecs: str) -> None:
    result = clone.as_user(*_FETCH, source, *refspecs)
    if not result.ok and re.search(_MISSING_OBJECT_ERRORS, result.stderr_text):
        result = _download_history(clone, source, *refspecs)
        if result.ok:
            result = clone.as_user(*_FETCH, source, *refspecs)
    if not result.ok:
        raise _unreachable(source, result.stderr_text)


def _download_files(clone: Git, source: str, commit: str) -> None:
    """Download the objects of `commit` that the clone lacks.

    A plain fetch brings nothing for a commit that was first copied from a partial clone.
    """
    if lacking := clone.missing_objects(commit):
        result = _download_objects(clone, source, commit, lacking)
        if not result.ok:
            raise _unreachable(source, result.stderr_text)


@cache
def _is_reachable(clone: Git, url: str) -> bool:
    """Whether the remote responds. Cached, because one run may resolve hundreds of commits."""
    if clone.as_user("ls-remote", "--", url, "HEAD", timeout=_PROMISOR_SECONDS).ok:
        return True
    log.info("The source is a partial clone, and %s does not answer", without_credentials(url))
    return False


def _list_refs(clone: Git, source: str, *arguments: str) -> set[str]:
    result = clone.as_user("ls-remote", *arguments, timeout=_ANSWER_SECONDS)
    if not result.ok:
        silent = f"no answer in {_ANSWER_SECONDS} s"
        raise _unreachable(source, silent if result.code is None else result.stderr_text)
    return {line.partition("\t")[2] for line in result.text.splitlines()}


def _unreachable(source: str, complaint: str) -> KilnError:
    reason = " ".join(complaint.splitlines()[:2]).removeprefix("fatal: ").rstrip(". ")
    return HostError(
        "source-unreachable",
        without_credentials(f"Cannot reach the source {source}: {reason}."),
        remedy="check the address, the network and HTTPS_PROXY; or give --source a local clone "
        "or a mirror. A JAX release with --native=prebuilt needs only your package index.",
    )


def _promisor_urls(source: Path) -> list[str]:
    """The URLs from which a partial clone downloads its missing objects."""
    pattern = r"^(remote\..*\.(promisor|url)|extensions\.partialclone)$"
    rows = Git(source).as_user("config", "--local", "--get-regexp", pattern).text.splitlines()
    settings = {key: value for key, _, value in (row.partition(" ") for row in rows)}
    urls = []
    for key, url in settings.items():
        if name := re.fullmatch(r"remote\.(.*)\.url", key):
            is_promisor = settings.get(f"remote.{name[1]}.promisor") == "true"
            if is_promisor or settings.get("extensions.partialclone") == name[1]:
                urls.append(url if values.is_url(url) else str((source / url).absolute()))
    return urls


def _download_objects(clone: Git, url: str, commit: str, ids: Collection[str]) -> process.Result:
    """Download the objects `ids` of `commit`. A tree object comes with everything in it."""
    attempts: list[tuple[str, ...]] = [
        ("--depth=1", "--", url, commit),
        ("--", url, *_ALL_REFSPECS),
    ]
    if len(ids) <= _MAX_IDS_PER_FETCH:
        attempts.insert(0, ("--", url, *ids))
    # Fetch into an empty repository. Otherwise git tells the server that we have the commit.
    with scratch_folder(clone.folder) as scratch:
        empty = local_clone.new_repository(scratch)
        for arguments in attempts:  # not every server sends an object by its id
            if (result := empty.as_user(*_FETCH_OBJECTS, *arguments)).ok:
                with local_clone.opened(scratch) as store:
                    local_clone.copy_history(store, clone, [commit, *ids])
                break
    return result


def _download_history(clone: Git, url: str, *refspecs: str) -> process.Result:
    """Fetch through an empty repository, so that no delta is based on an object we lack."""
    with scratch_folder(clone.folder) as scratch:
        result = local_clone.new_repository(scratch).as_user(
            *_FETCH_OBJECTS, "--update-shallow", "--", url, *refspecs
        )
        if result.ok:
            with local_clone.opened(scratch) as store:
                local_clone.copy_files(store, clone)
                local_clone.update_shallow(store, clone)
    return result
