"""What can be known of the requested revision without the network, and without writing anything."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace

from jaxkiln.model.checkout import Checkout, HermeticLists
from jaxkiln.model.patch import Patch
from jaxkiln.model.request import Request
from jaxkiln.source import clone, contents, hermetic, pinning
from jaxkiln.util.git import Git


@dataclass(frozen=True)
class Revision:
    commit: str | None
    checkout: Checkout
    lists: HermeticLists | None


def look_up(request: Request, series: Sequence[Patch] = ()) -> Revision | None:
    """As it is before patching."""
    touched = [path for patch in series for path in patch.files]
    if place := locate(request):
        return read(request, *place, touched=touched)
    known = pinning.known_release(request, pinning.wanted(request))
    if known is None:
        return None
    checkout = as_built(request, known.checkout)
    return Revision(known.commit, checkout, hermetic.lists_for(request, checkout, touched=touched))


def read(
    request: Request, git: Git, commit: str, *, touched: Sequence[str] = (), online: bool = False
) -> Revision:
    checkout = as_built(request, contents.read_checkout(git, commit, request.project))
    lists = hermetic.lists_for(
        request,
        checkout,
        trees={request.project: (git, commit)},
        touched=touched,
        may_download=online,
    )
    return Revision(commit, checkout, lists)


def locate(request: Request) -> tuple[Git, str] | None:
    """A repository on this machine that has the commit: ours, or a source folder."""
    asked, ours = pinning.wanted(request), clone.clone_folder(request.project)
    if pinning.takes_archive(request, asked) or not shutil.which("git"):
        return None
    if ours.exists() and (commit := clone.cached_commit(Git(ours), asked.source, asked.ref)):
        return Git(ours), commit
    folder = clone.source_folder(asked.source)
    if folder and folder.is_dir() and (commit := clone.local_commit(folder, asked.ref)):
        return (Git(folder), commit) if Git(folder).resolve(commit) else None
    return None


def as_built(request: Request, checkout: Checkout) -> Checkout:
    """With prebuilt wheels, what a tree says of its native build does not count."""
    if request.may_compile:
        return checkout
    return replace(
        checkout, era=None, bazel=None, pythons=(), xla=None, cuda_rules=None, rocm_tag=None
    )
