"""Resolving a ref to exact sources in the cached clone, and recording them in a lock file."""

import logging
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.version import Version

from jaxkiln.config import locks, tables
from jaxkiln.config.loading import UPSTREAMS
from jaxkiln.config.locks import Lock
from jaxkiln.config.request import ProfileRef, Request
from jaxkiln.host.python import identify, running_python
from jaxkiln.index import published
from jaxkiln.index.client import Index
from jaxkiln.index.settings import index_settings
from jaxkiln.model.manifest import Archive
from jaxkiln.model.table_rows import Release
from jaxkiln.source import archives, clone, contents
from jaxkiln.upstream import releases, tensorflow
from jaxkiln.upstream.checkout import archive_commit
from jaxkiln.util.errors import InputError
from jaxkiln.util.git import Git
from jaxkiln.util.secrets import without_credentials
from jaxkiln.util.text import labelled_rows

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Pinned:
    """Resolved sources. `base` is a commit in `git`: upstream's, or an imported source archive."""

    git: Git
    base: str
    lock: Lock
    source: str = field(repr=False)  # with its credentials, which a lock never has


@dataclass(frozen=True)
class Wanted:
    """A ref and source to resolve. `locked` is the lock that they come from, if any."""

    ref: str
    source: str
    locked: Lock | None = None


def pin(request: Request, *, earlier: Lock | None = None) -> tuple[Lock, Path]:
    """Resolve the ref again and write the lock. Moving back from `earlier` needs --ref."""
    found = _resolve(request, _unlocked(request), fresh=True)
    lock = found.lock
    may_go_back = request.sources.ref or not earlier or earlier.profile not in (None, lock.profile)
    if earlier and not may_go_back and _is_older(found, earlier):
        raise InputError(
            "pin-goes-back",
            f"The lock has {describe(earlier)}, and the profile has the older {describe(lock)}.",
            remedy=f"to go back, add --ref={lock.ref}. To stay, set `ref` in the profile to "
            f"{earlier.ref!r}.",
        )
    return lock, _save(request, lock)


def describe(lock: Lock) -> str:
    """The lock's version and short commit id, for a message."""
    return lock.version + (f" at {lock.commit:.9}" if lock.commit else "")


def pin_report(lock: Lock, earlier: Lock | None) -> str:
    """What `pin` prints."""
    has_moved = earlier and (earlier.version, earlier.commit) != (lock.version, lock.commit)
    rows = {
        "was": earlier and has_moved and describe(earlier),
        "version": f"{lock.version} at {lock.commit or 'an unknown commit'}",
        "xla": lock.xla and f"{lock.xla.repository} at {lock.xla.commit}",
        "archive": lock.archive and f"{lock.archive.file}, sha256 {lock.archive.sha256}",
    }
    return labelled_rows(rows)


def _is_older(new: Pinned, old: Lock) -> bool:
    if new.lock.version != old.version:
        return Version(new.lock.version) < Version(old.version)
    commit = new.lock.commit
    return bool(
        commit
        and old.commit not in (None, commit)
        and clone.is_ancestor(new.git, commit, str(old.commit))
    )


def resolve_and_lock(request: Request) -> Pinned:
    """Resolve the sources. Write the lock on a profile's first use, or each time with `repin`."""
    if request.sources.repin and not request.sources.ref:
        found = _resolve(request, _unlocked(request), fresh=True)
        _save(request, found.lock)
        return found
    found = _resolve(request, wanted(request), fresh=False)
    if not (request.sources.ref or request.sources.source or locks.pinned(request.profile)):
        _save(request, found.lock)
    return found


def resolve_without_lock(request: Request) -> Pinned:
    """Resolve the sources without writing a lock."""
    return _resolve(request, wanted(request), fresh=False)


def resolve_afresh(request: Request) -> Pinned:
    """The sources at the request's ref as the source has it now. No lock is read or written."""
    return _resolve(request, _unlocked(request), fresh=True)


def at_lock(request: Request, lock: Lock) -> Pinned:
    """The sources of that lock, even if the profile has been edited since."""
    is_profiles = lock.source == without_credentials(request.profile_ref.source)
    source, given = (
        request.profile_ref.source if is_profiles else lock.source,
        request.sources.source,
    )
    git, ref = clone.open_clone(request.project), lock.commit or lock.version
    if given and not (lock.archive or clone.cached_commit(git, source, ref)):
        source = given
    request = replace(request, sources=replace(request.sources, source=None))
    return _resolve(request, Wanted(ref, source, lock), fresh=False)


def pinned_offline(request: Request, asked: Wanted) -> Pinned | None:
    """Resolve the sources without the network. None if they are not available locally."""
    if takes_archive(request, asked):
        version = release_version(asked)
        in_lock = asked.locked and asked.locked.archive
        cached = (
            archives.imported(clone.open_clone("jax"), in_lock.sha256)
            if in_lock
            else published.cached_archive(Index(index_settings(request)), version)
        )
        return _resolve(request, asked, fresh=False, offline=True) if cached else None
    folder = clone.source_folder(asked.source)
    if folder and (request.sources.source or folder.exists()):
        return _resolve(request, asked, fresh=False, offline=True)
    known = known_release(request, asked)
    asked = replace(asked, ref=(known and known.commit) or asked.ref)
    cached = clone.cached_commit(clone.open_clone(request.project), asked.source, asked.ref)
    return _resolve(request, asked, fresh=False, offline=True) if cached else None


def known_release(request: Request, asked: Wanted) -> Release | None:
    """Look up the ref in the bundled tables, which have TensorFlow's versions but not commits."""
    if request.project == "jax":
        return releases.known_release(tables.releases(), asked.ref)
    checkout = tensorflow.known_release(
        tables.tensorflow(), asked.locked.ref if asked.locked else asked.ref
    )
    commit = asked.locked.commit if asked.locked else None
    return Release(None, commit, checkout, frozenset()) if checkout else None


def wanted(request: Request) -> Wanted:
    """What to resolve: the lock's commit and source, unless this run's flags override them."""
    file, lock = locks.file_of(request.profile), locks.pinned(request.profile)
    is_stale = lock and lock.profile not in (None, _recorded(request.profile_ref))
    if is_stale and not (request.sources.ref or request.sources.repin):
        raise InputError(
            "stale-lock",
            f"The profile's `ref` or `source` has changed since {file} was written.",
            remedy=f"run `pin --profile={request.profile}`.",
        )
    if lock is None or is_stale:
        return _unlocked(request)
    # Prefer the profile's form of the source URL: it may have credentials, and a lock has none.
    is_profile_source = lock.source == without_credentials(request.profile_ref.source)
    source = request.sources.source or (
        request.profile_ref.source if is_profile_source else lock.source
    )
    if request.sources.ref:
        return Wanted(request.sources.ref, source)
    return Wanted(lock.commit or lock.version, source, lock)


def takes_archive(request: Request, asked: Wanted) -> bool:
    """Whether the source is an archive from the package index, and not a git commit.

    That is so for a release with prebuilt native wheels.
    """
    lock = asked.locked
    if request.may_compile:
        return False
    if (lock and lock.archive) or asked.ref == releases.LATEST:
        return True
    if releases.release_number(lock.ref if lock else asked.ref):
        return True
    is_upstream = request.sources.source is None and asked.source == UPSTREAMS["jax"]
    return is_upstream and bool(releases.published_version(tables.releases(), asked.ref))


def release_version(asked: Wanted) -> str:
    """The release whose source archive a prebuilt build takes."""
    lock = asked.locked
    if lock and lock.archive:
        return lock.version
    for ref in (asked.ref, lock.ref) if lock else (asked.ref,):
        if version := releases.published_version(tables.releases(), ref):
            return version
    raise InputError(
        "not-a-release",
        f"Only the package index can say which release {asked.ref!r} is, and it was not asked.",
        remedy="give --ref a version such as 0.4.35, or run `pin` first.",
    )


def _unlocked(request: Request) -> Wanted:
    return Wanted(
        request.sources.ref or request.profile_ref.ref,
        request.sources.source or request.profile_ref.source,
    )


def _recorded(target: ProfileRef) -> ProfileRef:
    """The profile's ref as a lock records it, without credentials."""
    return replace(target, source=without_credentials(target.source))


def _save(request: Request, lock: Lock) -> Path:
    file = locks.save_pin(request.profile, lock)
    log.info("Pinned %s to %s in %s", lock.ref, lock.commit or lock.version, file)
    return file


def _resolve(request: Request, asked: Wanted, *, fresh: bool, offline: bool = False) -> Pinned:
    git = clone.open_clone(request.project)
    draft = Lock(
        ref=asked.locked.ref if asked.locked else asked.ref,
        source=without_credentials(asked.source),
        version="0",
        profile=_recorded(request.profile_ref),
    )
    if takes_archive(request, asked):
        return _from_index(request, git, asked, draft)

    # A commit never changes, so a cached one needs no fetch. A local --source is cheap to recheck.
    may_reuse = not fresh and not (
        request.sources.source and clone.source_folder(request.sources.source)
    )
    commit = clone.cached_commit(git, asked.source, asked.ref) if may_reuse else None
    commit = commit or clone.fetch(git, asked.source, asked.ref)
    if not offline:
        clone.download_missing(git, asked.source, commit)
    checkout = contents.read_checkout(git, commit, request.project)
    xla = checkout.xla.pin if checkout.xla else None
    lock = replace(draft, commit=commit, version=checkout.version, xla=xla)
    return Pinned(git, commit, lock, asked.source)


def _from_index(request: Request, git: Git, asked: Wanted, draft: Lock) -> Pinned:
    if request.sources.source:
        log.warning(
            "--source is not used: with prebuilt wheels, a release comes from the index. "
            "To take it from git, give --ref its commit id."
        )
    lock = asked.locked
    if lock and lock.archive and (base := archives.imported(git, lock.archive.sha256)):
        return Pinned(git, base, lock, asked.source)

    index = Index(index_settings(request))
    if asked.ref == releases.LATEST:
        settings = (each.tools.python for each in request.for_each_python())
        pythons = (identify(python) if python else running_python() for python in settings)
        version = min((published.newest_release(index, python) for python in pythons), key=Version)
    else:
        version = release_version(asked)
    required = lock.archive.sha256 if lock and lock.archive else None
    link = published.cached_archive(index, version)
    if link is None or required not in (None, link.sha256):
        link = published.source_archive(index, version)
    file, sha256 = index.fetch(replace(link, sha256=required or link.sha256))
    base = archives.imported(git, sha256) or archives.import_archive(git, file, sha256)

    known = releases.known_release(tables.releases(), version)
    commit = archive_commit(contents.read_text(git, base, "jax/version.py"))
    lock = replace(
        draft,
        commit=known.commit if known else commit,
        version=contents.read_checkout(git, base, "jax").version,
        xla=known.checkout.xla.pin if known and known.checkout.xla else None,
        archive=Archive(file.name, sha256),
    )
    return Pinned(git, base, lock, asked.source)
