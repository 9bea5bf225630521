"""Setting aside the hunks for files that a release's source archive lacks and no wheel holds.

Upstream's commits also change tests, docs, the changelog and BUILD files. No I/O.
"""

import re
from collections.abc import Container, Sequence
from dataclasses import replace

from jaxkiln.model.patch import FileChange, Patch, PatchResult, PatchState, escape_controls
from jaxkiln.upstream import members
from jaxkiln.upstream.native import is_native_in_jax

_PYTHON = (".py", ".pyi")
_BUILD_FILE = re.compile(r"(.*/)?BUILD(\.bazel)?")
# Under jax/, upstream packs only Python files, and leaves out those that are tests or examples.
_TEST_CODE = re.compile(r".*(/(tests|examples|g3doc)/.*|_test\.py|_test_util\.py)")
_PROSE = (".md", ".rst", ".ipynb", ".template")


def split_for_archive(
    patch: Patch, present: Container[str], version: str
) -> tuple[Patch, tuple[FileChange, ...]]:
    """The patch without the changes that are set aside, and those changes.

    `present` holds the paths in the archive. A file that is there is never set aside.
    """
    if patch.project != "jax":
        return patch, ()
    # Beside a Python change, a native BUILD file only lists that Python. Alone, it may do more.
    has_python = any(path.startswith("jax/") and path.endswith(_PYTHON) for path in patch.files)
    written: set[str] = set()
    commits, aside = [], []
    for commit in patch.commits:
        kept = []
        for change in commit:
            paths = change.paths(patch.strip)
            if any(path in present or path in written for path in paths) or not all(
                _is_unpackaged(path, version, is_new=not change.old, has_python=has_python)
                for path in paths
            ):
                kept.append(change)
                written.add(paths[-1])
            else:
                aside.append(change)
        if kept:
            commits.append(tuple(kept))
    return replace(patch, commits=tuple(commits)), tuple(aside)


def with_set_aside(result: PatchResult, patch: Patch, aside: Sequence[FileChange]) -> PatchResult:
    """The result for the rest of `patch`, as that of the whole patch."""
    files = tuple(dict.fromkeys(path for change in aside for path in change.paths(patch.strip)))
    reason = result.reason
    if files and result.state is PatchState.APPLIED:
        listed = f"set aside, as no wheel has them: {escape_controls(', '.join(files))}"
        reason = "; ".join(filter(None, (reason, listed)))
    return replace(result, files=patch.files, set_aside=files, reason=reason)


def changes_no_wheel(path: str, version: str) -> bool:
    """Whether a file of JAX's repository is one whose changes can be left out of any build."""
    return _is_unpackaged(path, version, is_new=False, has_python=False)


def _is_unpackaged(path: str, version: str, *, is_new: bool, has_python: bool) -> bool:
    if is_native_in_jax(path, version):
        return has_python and bool(_BUILD_FILE.fullmatch(path))
    if not path.startswith("jax/"):
        return not members.is_jax_wheel_input(path)
    if path.endswith(_PYTHON):
        # Any other missing module may be newer than the release, and its hunks must not be lost.
        return not is_new and bool(_TEST_CODE.fullmatch(path))
    # A new data file may be meant for the wheel. The build then checks that it got there.
    return not is_new or path.endswith(_PROSE) or bool(_BUILD_FILE.fullmatch(path))
