"""Reading a revision's build settings before a build, such as the CUDA versions it can download."""

import json
import logging
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cache

from jaxkiln.config import paths, tables
from jaxkiln.config.request import Request
from jaxkiln.model.checkout import Checkout, HermeticLists, Unread, XlaArchive
from jaxkiln.model.kinds import Project
from jaxkiln.model.patch import Patch
from jaxkiln.source import archives, clone, contents, pinning
from jaxkiln.upstream.checkout import REDIST_VERSIONS_FILE, has_hermetic_cuda, read_lists
from jaxkiln.util.errors import KilnError
from jaxkiln.util.files import write_atomically
from jaxkiln.util.git import Git, git_problem

log = logging.getLogger(__name__)

# Do not retry a failed download sooner, or each build on an offline host would wait for it.
_RETRY_AFTER_SECONDS = 3600
Trees = Mapping[Project, tuple[Git, str]]


@dataclass(frozen=True)
class Revision:
    commit: str | None
    checkout: Checkout
    lists: HermeticLists | None


def look_up(request: Request, series: Sequence[Patch] = ()) -> Revision | None:
    """Describe the unpatched revision from a local repository, else from the bundled tables."""
    touched = [path for patch in series for path in patch.files]
    if place := locate(request):
        return read(request, *place, touched=touched)
    known = pinning.known_release(request, pinning.wanted(request))
    if known is None:
        return None
    checkout = as_built(request, known.checkout)
    return Revision(known.commit, checkout, hermetic_lists_for(request, checkout, touched=touched))


def read(
    request: Request, git: Git, commit: str, *, touched: Sequence[str] = (), online: bool = False
) -> Revision:
    """Describe a commit of `git`. `touched` has the paths that patches change."""
    checkout = as_built(request, contents.read_checkout(git, commit, request.project))
    lists = hermetic_lists_for(
        request,
        checkout,
        trees={request.project: (git, commit)},
        touched=touched,
        may_download=online,
    )
    return Revision(commit, checkout, lists)


def locate(request: Request) -> tuple[Git, str] | None:
    """Find a local repository that has the commit: the cached clone, or a source folder."""
    asked, cached = pinning.wanted(request), clone.clone_folder(request.project)
    if pinning.takes_archive(request, asked) or git_problem():
        return None
    if cached.exists() and (commit := clone.cached_commit(Git(cached), asked.source, asked.ref)):
        return Git(cached), commit
    folder = clone.source_folder(asked.source)
    if folder and folder.is_dir() and (commit := clone.local_commit(folder, asked.ref)):
        return (Git(folder), commit) if Git(folder).resolve(commit) else None
    return None


def as_built(request: Request, checkout: Checkout) -> Checkout:
    """Clear the checkout's native build settings if the native wheels are prebuilt.

    Otherwise they are needed, so warn if the tables only assume them.
    """
    if request.may_compile and (unread := checkout.unread):
        _warn_of_unread(checkout.title, unread)
        return replace(checkout, xla=checkout.xla or unread.xla)
    if request.may_compile:
        return checkout
    return replace(
        checkout, era=None, bazel=None, pythons=(), xla=None, cuda_rules=None, rocm_tag=None
    )


@cache  # a task may describe a revision more than once
def _warn_of_unread(title: str, unread: Unread) -> None:
    log.warning(
        "The build files of %s are not in jaxkiln's tables (unread: %s), so it is assumed to build "
        "like %s. For exact answers, run `patch` first, or `tables.update`.",
        title,
        ", ".join(unread.fields),
        unread.stand_in,
    )


def hermetic_lists_for(
    request: Request,
    checkout: Checkout,
    *,
    trees: Trees | None = None,
    touched: Collection[str] = (),
    may_download: bool = False,
) -> HermeticLists | None:
    """The CUDA and cuDNN versions that Bazel can download for this checkout.

    They come from the patched `trees`, else the bundled tables, else the archive that the tree
    pins. Returns None if an override or a patch may have changed them in a way that cannot be read.
    `touched` has the paths that patches change.
    """
    rules, trees = checkout.cuda_rules, trees or {}
    if not (checkout.era and has_hermetic_cuda(checkout.era)):
        return None
    if any(option.startswith("--override_") for option in request.tools.bazel_options):
        return None
    main = trees.get(checkout.project)
    if main and (found := _in_tree(*main)):
        return found
    if rules is None:
        return None
    if "xla" in trees and rules == checkout.xla:
        return _in_tree(*trees["xla"])
    upstream_patches = (contents.read_text(*main, path) for path in rules.patches if main)
    if any(REDIST_VERSIONS_FILE in text for text in (*touched, *upstream_patches)):
        return None
    known = tables.hermetic_lists().get(rules.pin.commit)
    return known if known and known.exact else _in_archive(rules, may_download) or known


def _in_tree(git: Git, tree: str) -> HermeticLists | None:
    files = (
        p for p in contents.list_entries(git, tree) if p.rpartition("/")[2] == REDIST_VERSIONS_FILE
    )
    return read_lists(contents.read_text(git, tree, path) for path in files)


def _in_archive(rules: XlaArchive, may_download: bool) -> HermeticLists | None:
    """Read the lists from the pinned archive. Both the result and a failed download are cached."""
    cache_file = paths.home().hermetic_lists / f"{rules.pin.commit}-{rules.pin.sha256}.json"
    with suppress(OSError, ValueError, LookupError, TypeError):
        known = json.loads(cache_file.read_text("utf-8"))
        return known and HermeticLists(tuple(known["cuda"]), tuple(known["cudnn"]))
    failed = cache_file.with_suffix(".failed")
    if failed.exists() and time.time() - failed.stat().st_mtime < _RETRY_AFTER_SECONDS:
        may_download = False
    try:
        file = archives.local_copy(rules)
        file = file or (archives.obtain(rules, offline=False) if may_download else None)
    except KilnError as error:  # Bazel may still find the archive, for example in a --distdir
        log.warning("%s", error.message)
        write_atomically(failed, "")
        return None
    lists = read_lists(archives.texts_named(file, REDIST_VERSIONS_FILE)) if file else None
    if file and may_download:
        write_atomically(cache_file, json.dumps(lists and asdict(lists)))
    return lists
