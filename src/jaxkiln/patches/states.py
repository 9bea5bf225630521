"""Deciding a patch's state from its headers and paths, before it is tried on a tree."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace

from jaxkiln.model.kinds import repository_of
from jaxkiln.model.patch import Patch, PatchResult, PatchState
from jaxkiln.patches.unpackaged import split_for_archive, with_set_aside
from jaxkiln.upstream import members
from jaxkiln.upstream.native import native_files
from jaxkiln.util.errors import InputError

_NOT_TRIED = "expected; its source tree is not available"


@dataclass(frozen=True)
class PatchContext:
    """What a patch's state depends on, besides the tree. The last four are for prebuilt wheels."""

    version: str  # JAX's base version, for XLA's patches too
    prebuilt: bool
    has_commit: Callable[[str], bool]
    release_has_commit: Callable[[str], bool] | None = None  # if the wheels predate the tree
    release: str | None = None  # that release's commit, if the cached clone has it
    packed: Collection[str] | None = None  # the patched files that the wheels hold, if known
    partial_would_do: bool = False  # whether to suggest --native=partial
    from_archive: bool = False  # the tree is a source archive, which lacks tests, docs and the like
    sees_other_forms: bool = True  # whether a change that the tree has amid other lines counts


def is_merged(patch: Patch, given: PatchContext) -> bool:
    """Whether its Upstream commit is an ancestor of what is built: the tree, or prebuilt wheels."""
    if not patch.headers.upstream or (patch.headers.build_fix and given.prebuilt):
        return False
    if given.release_has_commit and native_paths(patch, given.version):
        return given.release_has_commit(patch.headers.upstream)
    return given.has_commit(patch.headers.upstream)


def upstream_result(patch: Patch) -> PatchResult:
    return patch.result(PatchState.ALREADY_UPSTREAM, f"{patch.headers.upstream:.9} is an ancestor")


def state_from_headers(patch: Patch, given: PatchContext) -> PatchResult | None:
    """The state that the headers decide, or None if the tree's content must decide.

    Raises if the patch changes native code and the native wheels are prebuilt.
    """
    headers = patch.headers
    if headers.build_fix and given.prebuilt:
        return patch.result(PatchState.NOT_APPLICABLE, "a build fix, and nothing is compiled")
    if not is_for(patch, given.version):
        reason = f"{given.version} is outside {headers.applies_to}"
        return patch.result(PatchState.NOT_APPLICABLE, reason)
    if given.prebuilt:
        _refuse_native(patch, given)
    return None


def is_for(patch: Patch, version: str) -> bool:
    """Whether the patch's Applies-To header, if it has one, includes `version`."""
    return patch.headers.applies_to is None or version in patch.headers.applies_to


def native_paths(patch: Patch, version: str) -> tuple[str, ...]:
    """The patch's files that are inputs of the native build."""
    return native_files(patch.result(PatchState.APPLIED, ""), version)


def fits_partial_build(series: Iterable[Patch], version: str) -> bool:
    """Whether a partial build can handle every native change in the series."""
    return all(
        patch.project == "jax" and (members.is_compiled(path) or members.is_packed_python(path))
        for patch in series
        if is_for(patch, version)
        for path in native_paths(patch, version)
    )


def expected_state(patch: Patch, given: PatchContext) -> PatchResult:
    """The likely state, for a dry run without the tree: `applied`, if the headers allow it."""
    if given.from_archive:
        rest, aside = split_for_archive(patch, (), given.version)
        return with_set_aside(
            expected_state(rest, replace(given, from_archive=False)), patch, aside
        )
    if is_merged(patch, given):
        return upstream_result(patch)
    return state_from_headers(patch, given) or patch.result(PatchState.APPLIED, _NOT_TRIED)


def _refuse_native(patch: Patch, given: PatchContext) -> None:
    def is_packed(path: str) -> bool:
        if path == "jax/version.py":
            return _changes_only_oldest_jaxlib(patch, path)
        is_in_wheels = given.packed is None or path in given.packed
        return patch.project == "jax" and members.is_packed_python(path) and is_in_wheels

    if not (files := [path for path in native_paths(patch, given.version) if not is_packed(path)]):
        return
    owner = "XLA" if patch.project == "xla" else repository_of(patch.project)
    where = f"{owner}'s " if owner else ""
    flag = "--native=source"
    if given.partial_would_do and not any(map(members.is_packed_python, files)):
        flag = "--native=partial, which compiles only the libraries that the patches reach"
    raise InputError(
        "native-patch-needs-source",
        f"{patch.name} changes {where}{files[0]}, which is native code or an input of its "
        "build. The prebuilt native wheels would not have that change.",
        remedy=f"build with {flag}. If the patch only makes the code compile, give it the header "
        "`Purpose: build-fix`; if it is for other versions, an `Applies-To`.",
    )


def _changes_only_oldest_jaxlib(patch: Patch, path: str) -> bool:
    """jaxlib has a copy of jax/version.py, but never reads `_minimum_jaxlib_version` from it."""
    hunks = (hunk for change in patch.only(path.__eq__).changes for hunk in change.hunks)
    changed = {line for hunk in hunks for line in {*hunk.before} ^ {*hunk.after}}
    return bool(changed) and all(line.startswith(b"_minimum_jaxlib_version") for line in changed)
