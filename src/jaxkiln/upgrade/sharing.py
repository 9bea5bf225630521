"""What to do with each patch file, given that other profiles may use the same one."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path

from packaging.version import Version

from jaxkiln.config import locks
from jaxkiln.config.loading import load_request
from jaxkiln.config.request import Request
from jaxkiln.model.patch import Patch, PatchState
from jaxkiln.patches import trees
from jaxkiln.patches.parse import parse_patch
from jaxkiln.patches.patch_check import locked_profiles
from jaxkiln.patches.rewrite import only_for_versions
from jaxkiln.patches.states import is_for
from jaxkiln.source import pinning
from jaxkiln.source.pinning import Pinned
from jaxkiln.upgrade.rebasing import Carried
from jaxkiln.util.errors import InputError, KilnError


class Action(StrEnum):
    UNCHANGED = "unchanged"
    REBASED = "rebased"
    SPLIT = "split"  # rebased, with a copy of the old text for other profiles
    RETIRED = "retired"
    KEPT = "kept"  # upstream has it, but another profile needs it
    CONFLICT = "conflict"


@dataclass(frozen=True)
class Decision:
    carried: Carried
    action: Action
    needed_by: tuple[str, ...] = ()
    writes: dict[Path, bytes] = field(default_factory=dict)


@dataclass(frozen=True)
class _Other:
    """Another profile with the same patches. `pinned` is None if its source is not here."""

    request: Request
    version: str
    pinned: Pinned | None

    def states(self, series: Sequence[Patch]) -> dict[Path, PatchState] | None:
        """Each patch's state at this profile's lock, or None if that cannot be tried."""
        if self.pinned is None:
            return None
        with suppress(KilnError):
            done = trees.patch_trees(self.request, self.pinned, series, keep_going=True, quiet=True)
            return {p.path: result.state for p, result in zip(series, done.results, strict=True)}
        return None


def decide(request: Request, carried: Sequence[Carried], version: str) -> list[Decision]:
    """`version` is JAX's at the new pin."""
    others = []
    if any(each.content or each.state is PatchState.ALREADY_UPSTREAM for each in carried):
        others = list(_other_profiles(request))
    series = [each.patch for each in carried]
    rebased = [_as_rebased(each) for each in carried]
    states = [(other, other.states(series), other.states(rebased)) for other in others]

    def users_of(each: Carried) -> Iterator[_Other]:
        """The other profiles that need the patch as it is now. If in doubt, they do."""
        path = each.patch.path
        for other, before, after in states:
            if before is None:
                is_older = Version(other.version) < Version(version)
                if is_for(each.patch, other.version) and (is_older or each.content):
                    yield other
            elif before[path] is PatchState.APPLIED and not (
                each.content and after and after[path] is PatchState.APPLIED
            ):
                yield other

    return [_decide(each, list(users_of(each)), version) for each in carried]


def _decide(carried: Carried, users: Sequence[_Other], version: str) -> Decision:
    patch, names = carried.patch, tuple(user.request.profile for user in users)
    if carried.state is PatchState.CONFLICT:
        return Decision(carried, Action.CONFLICT)
    if carried.content is None and carried.state is not PatchState.ALREADY_UPSTREAM:
        return Decision(carried, Action.UNCHANGED)
    if not users:
        if carried.content:
            return Decision(carried, Action.REBASED, writes={patch.path: carried.content})
        return Decision(carried, Action.RETIRED)
    if carried.content is None and carried.is_evident:
        return Decision(carried, Action.KEPT, names)

    # The old text would be a conflict for this profile, so it is limited to the others' versions.
    theirs = {Version(user.version) for user in users}
    if Version(version) in theirs:
        raise InputError(
            "patch-shared",
            f"{patch.name} must change for the new ref, but {', '.join(names)} needs it as it is, "
            f"at another commit that also has the version {version}.",
            remedy="copy the patches to a new folder, and name it as `patches` in this profile.",
        )
    if max(theirs) < Version(version):
        old, new = f"<{version}", f">={version}"
    else:
        old, new = f"!={version}", f"=={version}"
    for_others = only_for_versions(patch, patch.content, old)
    if carried.content is None:
        return Decision(carried, Action.KEPT, names, {patch.path: for_others})
    copy = patch.path.with_name(f"{patch.path.stem}.before-{version}.patch")
    writes = {copy: for_others, patch.path: only_for_versions(patch, carried.content, new)}
    return Decision(carried, Action.SPLIT, names, writes)


def _as_rebased(carried: Carried) -> Patch:
    patch = carried.patch
    if carried.content is None:
        return patch
    rebased = parse_patch(patch.path, patch.project, carried.content)
    if patch.listed_strip is None:
        return rebased
    return replace(rebased, strip=patch.listed_strip, listed_strip=patch.listed_strip)


def _other_profiles(request: Request) -> Iterator[_Other]:
    folder = trees.patches_folder(request)
    for name in (name for name in locked_profiles() if name != request.profile):
        other, lock = load_request({"profile": name}), locks.pinned(name)
        if not lock or other.project != request.project or trees.patches_folder(other) != folder:
            continue
        other = replace(other, sources=replace(other.sources, ref=None, source=None))
        yield _Other(other, lock.version, _source_at_lock(other, request.sources.source))


def _source_at_lock(other: Request, given_source: str | None) -> Pinned | None:
    """From the package index, the cached clone or a local folder. No git server is asked."""
    with suppress(KilnError):
        if pinning.takes_archive(other, pinning.wanted(other)):
            return pinning.resolve_without_lock(other)
    for source in dict.fromkeys((None, given_source)):
        request = replace(other, sources=replace(other.sources, source=source))
        with suppress(KilnError):
            if found := pinning.pinned_offline(request, pinning.wanted(request)):
                return found
    return None
