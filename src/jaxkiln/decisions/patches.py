"""What can be said of a patch before it is tried on a tree."""

from collections.abc import Callable
from dataclasses import dataclass

from jaxkiln.base.errors import InputError
from jaxkiln.base.model import PatchResult, PatchState
from jaxkiln.base.patch import Patch
from jaxkiln.decisions.native import native_files

NOT_TRIED = "expected; its tree is not at hand"


@dataclass(frozen=True)
class Circumstances:
    version: str  # JAX's base version, for XLA's patches too
    prebuilt: bool
    has_commit: Callable[[str], bool]


def state_from_headers(patch: Patch, given: Circumstances) -> PatchResult | None:
    """The state that the headers settle, or None if the tree's content must decide."""
    headers = patch.headers
    if headers.build_fix and given.prebuilt:
        return patch.result(PatchState.NOT_APPLICABLE, "a build fix, and nothing is compiled")
    if headers.upstream and given.has_commit(headers.upstream):
        return patch.result(PatchState.ALREADY_UPSTREAM, f"{headers.upstream[:9]} is an ancestor")
    if headers.applies_to is not None and given.version not in headers.applies_to:
        reason = f"{given.version} is outside {headers.applies_to}"
        return patch.result(PatchState.NOT_APPLICABLE, reason)
    if given.prebuilt:
        _refuse_native(patch, given.version)
    return None


def expected_state(patch: Patch, given: Circumstances) -> PatchResult:
    """For a dry run without the tree: a patch that its headers allow is taken to apply."""
    return state_from_headers(patch, given) or patch.result(PatchState.APPLIED, NOT_TRIED)


def _refuse_native(patch: Patch, version: str) -> None:
    if files := native_files(patch.result(PatchState.APPLIED, ""), version):
        where = "XLA's " if patch.project == "xla" else ""
        raise InputError(
            "native-patch-needs-source",
            f"{patch.name} changes {where}{files[0]}, which is native code or an input of its "
            "build. The prebuilt native wheels would not have that change.",
            remedy="build with --native=source. If the patch only makes the code compile, give it "
            "the header `Purpose: build-fix`; if it is for other versions, an `Applies-To`.",
        )
