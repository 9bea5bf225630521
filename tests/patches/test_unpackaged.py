"""A source archive lacks tests, docs and BUILD files. Their hunks are set aside, and no others."""

from pathlib import Path

import pytest

from jaxkiln.model.patch import PatchState
from jaxkiln.patches.parse import parse_patch
from jaxkiln.patches.states import PatchContext, expected_state
from jaxkiln.patches.unpackaged import split_for_archive
from jaxkiln.util.errors import InputError
from tests.support.project import FOUR, edit, new_file

ARCHIVE = {"setup.py", "README.md", "jax/constants.py", "jax/_src/test_util.py", "jax/x/a_test.py"}
QUICK = PatchContext("0.10.2", True, lambda _: False, from_archive=True)


def change(path):
    return new_file(path[1:], "new") if path.startswith("+") else edit(path, "old", "new")


def patch_of(*parts):
    return parse_patch(Path("p.patch"), "jax", "".join(parts).encode())


@pytest.mark.parametrize(
    ("path", "is_set_aside"),
    [
        *((p, True) for p in ("tests/a_test.py", "+tests/b_test.py", "docs/a.md", "CHANGELOG.md")),
        *((p, True) for p in ("jax/BUILD", "+jax/x/BUILD", "jaxlib/BUILD", "BUILD.bazel")),
        *((p, True) for p in ("jax/x/tests/b.py", "jax/x/README.md", "jax/x/schema.fbs")),
        *((p, False) for p in sorted(ARCHIVE - {"jax/constants.py"})),
        ("jax/_src/newer_than_the_release.py", False),
        *((p, False) for p in ("+jax/x/b_test.py", "+jax/examples/a.py", "+jax/x/table.json")),
        *((p, False) for p in ("+MANIFEST.in", "jaxlib/lapack.py", "jaxlib/a.cc", "MODULE.bazel")),
    ],
)
def test_which_files_are_set_aside(path, is_set_aside):
    rest, aside = split_for_archive(patch_of(FOUR, change(path)), ARCHIVE, "0.10.2")
    assert (path.lstrip("+") in rest.files, len(aside)) == (not is_set_aside, is_set_aside)


def test_a_module_that_one_commit_adds_is_changed_by_the_next():
    patch = patch_of(change("+jax/b_test.py"), edit("jax/b_test.py", "new", "newer", line=1))
    assert split_for_archive(patch, ARCHIVE, "0.10.2") == (patch, ())


def test_the_result_lists_them_and_they_are_no_native_change():
    result = expected_state(patch_of(FOUR, change("jaxlib/BUILD"), change("docs/a.md")), QUICK)
    assert (result.state, result.set_aside) == (PatchState.APPLIED, ("jaxlib/BUILD", "docs/a.md"))
    assert "jaxlib/BUILD, docs/a.md" in result.reason and len(result.files) == 3


@pytest.mark.parametrize(
    "parts",
    [
        [change("jaxlib/BUILD")],
        [FOUR, change("jaxlib/a.cc")],
        [edit("jax/version.py", '_version = "0.10.2"', '_version = "1"')],
    ],
)
def test_a_native_change_is_still_refused(parts):
    with pytest.raises(InputError, match="--native=source"):
        expected_state(patch_of(*parts), QUICK)


def test_a_newer_oldest_jaxlib_is_no_native_change():
    lines = (f"_minimum_jaxlib_version = '{version}'" for version in ("0.10.1", "0.10.2"))
    assert expected_state(patch_of(edit("jax/version.py", *lines)), QUICK).state == "applied"
