"""The checks that a build runs without a venv, and the output folder after a failed build."""

import json
import sys

import pytest

from tests import rig
from tests.miniature.moving import without_bazel
from tests.support.project import FOUR, edit, new_file, snapshot

NEW_SYNTAX = "type Alias = int"  # from Python 3.12


@pytest.fixture
def quickly(forked, fork):
    without_bazel(fork)
    return forked


@pytest.mark.parametrize(
    ("path", "line", "cause", "remedy"),
    [
        ("jax/new.py", "def broken(:", "syntax-error", "correct that line"),
        ("jax/new.py", "return 1", "syntax-error", "correct that line"),
        ("jaxlib/new.py", "def broken(:", "syntax-error", "correct that line"),
        ("jax/table.json", "{}", "patched-file-not-packed", "'table.json' to `package_data`"),
        ("jax/a/b/c.py", "C = 1", "patched-file-not-packed", "jax/a/b/__init__.py and jax/a/__"),
        ("jaxlib/new.py", "X = 1", "patched-file-not-packed", "jaxlib/tools/"),
    ],
)
def test_a_broken_or_unpacked_file_fails_the_build_also_from_the_cache(
    quickly, path, line, cause, remedy
):
    quickly.add_patch("four.patch", FOUR)
    quickly.add_patch("mine.patch", new_file(path, line))
    for _ in ("made", "cached"):
        assert f"{path} (from mine.patch)" in quickly.refused(1, cause, "build")
        assert remedy in quickly.said and not quickly.dist.exists()


def test_following_the_remedy_packs_the_file_and_prose_needs_no_wheel(quickly):
    old = '    packages=["jax"],'
    quickly.add_patch(
        "mine.patch",
        new_file("jax/table.json", "{}")
        + edit("setup.py", old, f"{old} package_data={{'jax': ['table.json']}},", line=7)
        + "".join(
            new_file(f"jax/{name}", "# x") for name in ("BUILD", "a/README.md", "tests/a.py")
        ),
    )
    assert len(quickly.invoke("build")["wheels"]) == 2


def test_a_commits_own_syntax_error_fails_the_build(quickly, fork):
    fork.commit({"jax/theirs.py": "def broken(:\n"})
    assert "jax/theirs.py, line 1" in quickly.refused(1, "syntax-error", "build")


def test_files_are_compiled_by_the_wheels_python_and_not_by_ours(quickly):
    quickly.add_patch("mine.patch", new_file("jax/new.py", NEW_SYNTAX))
    assert quickly.invoke("build", f"--python={rig.PYTHON}")["python"] == "3.13"
    if sys.version_info < (3, 12):
        assert "Python 3.11" in quickly.refused(1, "syntax-error", "build")


def test_after_a_failed_build_the_old_set_is_tested_only_if_it_is_named(quickly):
    quickly.invoke("build")
    earlier = snapshot(quickly.dist)
    broken = quickly.add_patch("mine.patch", new_file("jax/new.py", "def broken(:"))
    for failing in (
        ["build"],
        ["build", "--cuda=banana"],
        ["build", "--typo"],
        ["nightly", "--skip=x"],
    ):
        assert quickly.run_task(*failing).returncode
        assert snapshot(quickly.dist) == earlier
        for task in ("verify", "audit", "bench"):
            quickly.refused(1, "stale-set", task)
        assert quickly.invoke("audit", "--wheels=dist")["wheels"]
        broken.unlink(missing_ok=True)
        quickly.invoke("build")
        assert quickly.run_task("build", "--dry-run", "--cuda=banana").returncode
        assert quickly.invoke("audit")["wheels"]
        earlier = snapshot(quickly.dist)
    assert json.loads((quickly.dist / "manifest.json").read_text())["wheels"]
