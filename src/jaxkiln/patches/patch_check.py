"""Checking the state of every patch at each profile's locked commit, without a work tree."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from jaxkiln.config import locks, paths, tables
from jaxkiln.config.loading import load_request
from jaxkiln.config.request import Request
from jaxkiln.config.settings import Flags
from jaxkiln.model.patch import Patch, PatchResult, PatchState
from jaxkiln.patches import trees
from jaxkiln.patches.apply import apply_series
from jaxkiln.patches.states import PatchContext, expected_state
from jaxkiln.source import clone, pinning
from jaxkiln.upstream import releases
from jaxkiln.util.errors import HostError, InputError, StepError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ProfileResult:
    """One profile's patch states. `unusable` says why the series could not all be tried."""

    profile: str
    commit: str | None
    patches: tuple[PatchResult, ...]
    unusable: str | None = None


def locked_profiles() -> list[str]:
    names = (file.stem for file in paths.find("configs").glob("*.toml"))
    return sorted(name for name in names if locks.pinned(name))


def at_locks(profiles: Sequence[str], flags: Flags, fetch: trees.Fetch) -> Iterator[ProfileResult]:
    """Try the series at each profile's locked commit, continuing after conflicts."""
    for profile in profiles:
        request = load_request({**flags, "profile": profile})
        request = replace(request, sources=replace(request.sources, ref=None))
        series = trees.series_of(request)
        pinned = pinning.resolve_without_lock(request)
        log.info("%s, at %s:", profile, pinned.lock.commit or pinned.lock.version)
        try:
            patched = trees.patch_trees(request, pinned, series, keep_going=True)
        except InputError as error:
            if error.cause != "native-patch-needs-source":
                raise
            log.warning("%s", error.message)
            yield ProfileResult(profile, pinned.lock.commit, (), error.message)
            continue
        unusable = None
        try:
            snapshots = fetch(request, patched, patched.unfetched) if patched.unfetched else {}
            patched = trees.with_external(request, patched, snapshots, keep_going=True)
        except HostError as error:  # the profile may be for another machine
            unusable = f"The external patches were not tried. {error.message}"
            log.warning("%s", unusable)
        yield ProfileResult(profile, pinned.lock.commit, patched.results, unusable)


def conflict_error(results: Sequence[ProfileResult]) -> StepError | None:
    """One error that lists every conflict, or None if there is no conflict."""
    conflicts = [
        (r.profile, p) for r in results for p in r.patches if p.state is PatchState.CONFLICT
    ]
    if not conflicts:
        return None
    lines = (f"Conflict: {p.label} does not apply for {name}. {p.reason}." for name, p in conflicts)
    profile, first = conflicts[0]
    remedy = (
        f"rebase it with `patch.refresh --name={first.name} --profile={profile}`, or give it an "
        "Applies-To header if it is for other versions."
    )
    return StepError("patch-conflict", "\n".join(lines), remedy=remedy)


def users_of(patch: Patch, request: Request) -> list[str]:
    """The other profiles whose locked commits still need the patch, judged without fetching."""
    users = []
    for profile in (name for name in locked_profiles() if name != request.profile):
        other = load_request({"profile": profile})
        its_folder = other.sources.patches or trees.patches_folder(request)
        if other.project == request.project and patch.path.is_relative_to(its_folder):
            try:
                if _state_at_lock(patch, other) is PatchState.APPLIED:
                    users.append(profile)
            except InputError:  # a native patch, which a prebuilt profile cannot use
                continue
    return users


def _state_at_lock(patch: Patch, request: Request) -> PatchState:
    lock, git = locks.pinned(request.profile), clone.open_clone(request.project)
    assert lock
    prebuilt = request.native == "prebuilt"
    if (
        patch.project == request.project
        and lock.commit
        and git.resolve(f"{lock.commit}^{{commit}}")
    ):
        given = trees.patch_context(git, lock.commit, lock.version, prebuilt=prebuilt)
        state = apply_series(git, lock.commit, [patch], given, keep_going=True).results[0].state
        # Without the patches before it, a conflict only shows that the change is not there.
        return PatchState.APPLIED if state is PatchState.CONFLICT else state
    known = releases.known_release(tables.releases(), lock.commit or lock.version)
    given = PatchContext(
        lock.version, prebuilt, partial(releases.contains, known), from_archive=bool(lock.archive)
    )
    return expected_state(patch, given).state
