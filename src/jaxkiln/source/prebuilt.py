"""The published native wheels that go with a tree of JAX, and how far they lag behind it."""

import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from packaging.version import Version

from jaxkiln.config import tables
from jaxkiln.config.request import Request
from jaxkiln.host.machine import host_platform
from jaxkiln.host.python import identify, running_python
from jaxkiln.index import published
from jaxkiln.index.client import Index, Link
from jaxkiln.index.settings import index_settings
from jaxkiln.model.checkout import Checkout
from jaxkiln.model.findings import Finding
from jaxkiln.model.machine import Python
from jaxkiln.model.manifest import NativeBase
from jaxkiln.source import clone, contents
from jaxkiln.source.pinning import Pinned
from jaxkiln.store.entry import BaseSet, PackedFile
from jaxkiln.upstream import members, native, releases
from jaxkiln.upstream.checkout import archive_commit
from jaxkiln.util.errors import HostError, InputError
from jaxkiln.wheels import label

log = logging.getLogger(__name__)

VERSION_FILE = "jax/version.py"


def published_base(
    request: Request, pinned: Pinned, names: Sequence[str], python: Python, *, offline: bool
) -> BaseSet:
    """Choose the newest published wheels that the pinned jax accepts, and download them.

    With `offline`, the result may have no files.
    """
    checkout = contents.read_checkout(pinned.git, pinned.base, "jax")
    if release := request.native_release:
        checkout = replace(checkout, min_jaxlib=release, jaxlib_version=release)
    index, same_version = Index(index_settings(request)), Version(checkout.jaxlib_version)
    target = request.tools.target if request.tools.target != host_platform() else None

    @cache
    def same_version_fits() -> bool:
        """Whether the wheels with the tree's own version number fit its code.

        A commit carries the next release's number, whose wheels may be newer than its code.
        """
        if pinned.lock.archive or Version(checkout.min_jaxlib) == same_version:
            return True
        commit = release_commit(pinned, str(same_version), offline=offline)
        return bool(commit and not _native_commits(pinned, commit, pinned.base, checkout))

    chosen = same_version
    files = published.cached_wheels(index, names, same_version, python, target)
    # AMD adds fixes to a release, so for ROCm the index is always asked.
    if not (files and same_version_fits() and not request.gpu.rocm):
        listings = _listings(index, tuple(names), offline)
        try:
            offers = published.accepted(listings, checkout, python, target)
        except InputError as error:
            if not offline:
                found = _alternatives(request, index, listings, checkout, python, target)
                raise _with_alternatives(error, request, python, *found) from None
            chosen = same_version if same_version_fits() else Version(checkout.min_jaxlib)
            files = {}
        else:
            older = [v for v in offers if v != same_version and not published.is_yanked(offers[v])]
            fits = same_version in offers and same_version_fits()
            chosen = same_version if fits else max(older or offers)
            files = dict(map(index.fetch, offers[chosen]))
    return BaseSet(_native_base(pinned, checkout, str(chosen), files, offline=offline), files)


def release_commit(pinned: Pinned, version: str, *, offline: bool) -> str | None:
    """Find or fetch a release's commit. Its tag is on a side branch, so it needs its own fetch."""
    git, known = pinned.git, releases.known_release(tables.releases(), version)
    if known and known.commit and git.resolve(f"{known.commit}^{{commit}}"):
        return known.commit
    cached_ref = f"refs/releases/{native.digest(pinned.lock.source)[:16]}/{version}"
    is_local = clone.source_folder(pinned.source) is not None
    if not is_local and ((commit := git.resolve(cached_ref)) or offline):
        return commit
    for ref in filter(
        None, (f"jax-v{version}", f"jaxlib-v{version}", known.commit if known else None)
    ):
        with suppress(InputError, HostError):
            commit = clone.fetch(git, pinned.source, ref)
            if not is_local:
                with git.exclusive():
                    git.output("update-ref", cached_ref, commit)
            return commit
    return None


def packed_files(
    paths: Iterable[str], names: Sequence[str], files: Collection[Path]
) -> tuple[PackedFile, ...]:
    """Those of `paths` that the wheels contain unchanged, each with its wheel and member."""
    python_files = list(filter(members.is_packed_python, paths))
    wheels = zip(names, files, strict=True) if python_files and files else ()
    listed = {name: label.member_names(file) for name, file in wheels}
    return tuple(
        PackedFile(path, name, member)
        for path in python_files
        for name, its_members in listed.items()
        if (member := members.member_for(path, its_members))
    )


def describe(base: NativeBase) -> Finding:
    """A note on which release the native wheels are, and how many native commits they lack."""
    start = f"The native wheels are the published ones of {base.release}"
    if base.lacking_commits is None:
        notice = f"{start}. How many native commits they lack is unknown."
        remedy = f"to have them counted, give --source a clone with the tag jax-v{base.release}."
    elif base.lacking_commits:
        commits = "commit" if base.lacking_commits == 1 else "commits"
        notice = f"{start}. They lack {base.lacking_commits:,} native {commits} of this tree."
        remedy = "--native=source would compile those changes to C++ and XLA."
    else:
        notice, remedy = f"{start}, and lack no native commit of this tree.", ""
    return Finding("prebuilt-release", "note", notice, remedy)


def _alternatives(
    request: Request,
    index: Index,
    listings: Mapping[str, list[Link]],
    checkout: Checkout,
    python: Python,
    target: str | None,
) -> tuple[Version | None, list[Python]]:
    """The newest release that has the wheels, and the Pythons that this one has them for."""
    release = None
    with suppress(HostError):  # the missing wheel is the error to show
        pythons = [*map(identify, request.pythons)] or [python]
        release = published.newest_with_wheels(index, listings, pythons, target)
    return release, published.pythons_with_wheels(listings, checkout, target)


def _with_alternatives(
    error: InputError,
    request: Request,
    python: Python,
    release: Version | None,
    pythons: Sequence[Python],
) -> InputError:
    message, ways = error.message, []
    if release:
        message += f" The newest release with all the wheels is {release}."
        # Without --python, another release may be built for another Python.
        is_implied = request.tools.python or python.version == running_python().version
        ways.append(f"--ref={release}" + ("" if is_implied else f" --python={python.version}"))
    if pythons:
        message += f" This jax has them for Python {', '.join(p.version for p in pythons)}."
        nearest = min(pythons, key=lambda other: abs(other.numbers[1] - python.numbers[1]))
        ways.append(f"--python={nearest.version}")
    first = f"pass {' or '.join(ways)}" if ways else "choose another --cuda, --rocm or --target"
    where = f" on {request.tools.target}" if request.tools.target else ""
    remedy = f"{first}; or build with --native=source{where}."
    return InputError(error.cause, message, remedy=remedy)


@cache
def _listings(index: Index, names: tuple[str, ...], offline: bool) -> Mapping[str, list[Link]]:
    """List the packages on the index. Cached, so that all bisect steps see the same releases."""
    if not offline:
        has_some = any(link.name.startswith("jaxlib-") for link in index.cached())
        try:
            return {name: index.links(name, patient=not has_some) for name in names}
        except HostError as error:
            if not has_some:
                raise
            log.warning("%s Only the wheels that are downloaded can be used.", error.message)
    return dict.fromkeys(names, index.cached())


def _native_base(
    pinned: Pinned, checkout: Checkout, release: str, files: Collection[Path], *, offline: bool
) -> NativeBase:
    git = pinned.git
    if pinned.lock.archive:
        known = releases.known_release(tables.releases(), release)
        commit = known.commit if known else _recorded_commit(files)
        xla = known.checkout.xla if known else None
        lacking = 0 if Version(release) == Version(checkout.jaxlib_version) else None
    else:
        commit = release_commit(pinned, release, offline=offline) or _recorded_commit(files)
        xla, lacking = None, None
        if commit and git.attempt("merge-base", commit, pinned.base).ok:
            xla = contents.read_checkout(git, commit, "jax").xla
            lacking = _native_commits(pinned, pinned.base, commit, checkout)
    return NativeBase(
        release=release, commit=commit, xla=xla.pin if xla else None, lacking_commits=lacking
    )


def _recorded_commit(files: Collection[Path]) -> str | None:
    """Newer jaxlib wheels name the commit that they were built at."""
    member, jaxlib = "jaxlib/version.py", next(iter(files), None)
    if jaxlib is None or member not in label.member_names(jaxlib):
        return None
    return archive_commit(label.read_member(jaxlib, member).decode(errors="replace"))


def _native_commits(pinned: Pinned, newest: str, without: str, checkout: Checkout) -> int:
    """Count the commits that change native inputs other than the version number."""
    return sum(
        any(native.is_native(file, checkout) and file != VERSION_FILE for file in commit.files)
        for commit in contents.first_parents(pinned.git, newest, without)
    )
