"""What can be said of a patch before it is tried on a tree."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

from jaxkiln.model.patch import Patch, PatchResult, PatchState
from jaxkiln.upstream import members
from jaxkiln.upstream.native import native_files
from jaxkiln.util.errors import InputError

_NOT_TRIED = "expected; its tree is not at hand"


@dataclass(frozen=True)
class Circumstances:
    """The last four are for prebuilt wheels."""

    version: str  # JAX's base version, for XLA's patches too
    prebuilt: bool
    has_commit: Callable[[str], bool]
    release_has_commit: Callable[[str], bool] | None = None  # if it is older than the tree
    release: str | None = None  # that release's commit, if our clone has it
    packed: Collection[str] | None = None  # the patched files that the wheels hold, if known
    partial_would_do: bool = False


def is_merged(patch: Patch, given: Circumstances) -> bool:
    """Whether its Upstream commit is an ancestor of what is built: the tree, or prebuilt wheels."""
    if not patch.headers.upstream or (patch.headers.build_fix and given.prebuilt):
        return False
    if given.release_has_commit and native_paths(patch, given.version):
        return given.release_has_commit(patch.headers.upstream)
    return given.has_commit(patch.headers.upstream)


def upstream_result(patch: Patch) -> PatchResult:
    return patch.result(PatchState.ALREADY_UPSTREAM, f"{patch.headers.upstream:.9} is an ancestor")


def state_from_headers(patch: Patch, given: Circumstances) -> PatchResult | None:
    """The state that the headers settle, or None if the tree's content must decide."""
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
    return patch.headers.applies_to is None or version in patch.headers.applies_to


def native_paths(patch: Patch, version: str) -> tuple[str, ...]:
    return native_files(patch.result(PatchState.APPLIED, ""), version)


def suit_partial(series: Iterable[Patch], version: str) -> bool:
    """Whether a partial build can take every native change of the series."""
    return all(
        patch.project == "jax" and (members.is_compiled(path) or members.is_packed_python(path))
        for patch in series
        if is_for(patch, version)
        for path in native_paths(patch, version)
    )


def expected_state(patch: Patch, given: Circumstances) -> PatchResult:
    """For a dry run without the tree: a patch that its headers allow is taken to apply."""
    if is_merged(patch, given):
        return upstream_result(patch)
    return state_from_headers(patch, given) or patch.result(PatchState.APPLIED, _NOT_TRIED)


def _refuse_native(patch: Patch, given: Circumstances) -> None:
    def is_packed(path: str) -> bool:
        is_in_wheels = given.packed is None or path in given.packed
        return patch.project == "jax" and members.is_packed_python(path) and is_in_wheels

    if not (files := [path for path in native_paths(patch, given.version) if not is_packed(path)]):
        return
    where = "XLA's " if patch.project == "xla" else ""
    way = "--native=source"
    if given.partial_would_do and not any(map(members.is_packed_python, files)):
        way = "--native=partial, which compiles only the libraries that the patches reach"
    raise InputError(
        "native-patch-needs-source",
        f"{patch.name} changes {where}{files[0]}, which is native code or an input of its "
        "build. The prebuilt native wheels would not have that change.",
        remedy=f"build with {way}. If the patch only makes the code compile, give it the header "
        "`Purpose: build-fix`; if it is for other versions, an `Applies-To`.",
    )
