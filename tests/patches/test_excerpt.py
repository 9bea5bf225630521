"""A long series gives the same through an excerpt as on the whole tree."""

from pathlib import Path

import pytest

from jaxkiln.patches import excerpt
from jaxkiln.patches.apply import ConflictError, apply_series
from jaxkiln.patches.parse import parse_patch
from jaxkiln.patches.states import Circumstances
from jaxkiln.util.errors import KilnError
from jaxkiln.util.git import Git
from tests.miniature import git
from tests.miniature.history import Upstream
from tests.support.project import edit, new_file

FILES = [
    f"{top}/sub/{name}" for top in ("jax", "tests") for name in ("a", "b", "c", "d", "e", "ü x")
]
MOVE = "diff --git a/{0} b/{1}\nsimilarity index 100%\nrename from {0}\nrename to {1}\n"


def change(path, old="0", new="1"):
    return edit(path, old, new, line=1)


SERIES = [
    (change("jax/sub/b"), "applied"),
    (change("jax/sub/b", "1", "2"), "applied"),
    (change("jax/sub/c", "7", "0"), "already-upstream"),
    (change("jax/sub/c", "7", "8"), "conflict"),
    (change("tests/sub/ü x").replace("ü x\n", "ü x\t\n"), "applied"),
    (change("tests/sub/b").replace(" a/", " old/tree/").replace(" b/", " new/tree/"), "applied"),
    (MOVE.format("jax/sub/d", "ci/d"), "applied"),
    (MOVE.format("tests/sub/c", "tests/sub/d"), "conflict"),
    ("--- a/jax/sub/e\n+++ /dev/null\n@@ -1 +0,0 @@\n-0\n", "applied"),
    (new_file("jax/sub/e/inside", "1"), "applied"),
    ("diff --git a/tests/sub/a b/tests/sub/a\nold mode 100644\nnew mode 100755\n", "applied"),
    (change("examples/absent"), "conflict"),
    (change("benchmarks/file"), "conflict"),
]


@pytest.fixture
def commit(tmp_path):
    git(tmp_path, "init", "--quiet")
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/link").symlink_to("..")
    others = ["build/BUILD", "build/build.py", "docs/a", "docs/deep/b"]
    others += [f"examples/{number}" for number in range(100)]
    return Upstream(tmp_path, {}).commit(dict.fromkeys([*FILES, *others], "0\n"))


def parsed(texts):
    return [parse_patch(Path(f"{n}.patch"), "jax", text.encode()) for n, text in enumerate(texts)]


def test_a_checkouts_tests_are_patched_in_a_prebuilt_build_too(tmp_path, commit):
    patches = parsed(change("tests/sub/a", str(n), str(n + 1)) for n in range(8))
    given, repository = Circumstances("1.0", True, lambda _: False), Git(tmp_path)
    done = excerpt.apply_through_excerpt(repository, commit, patches, given)
    assert repository.read(done.tree, "tests/sub/a") == b"8\n"


@pytest.mark.parametrize("prebuilt", [False, True])
def test_the_tree_and_every_state_are_the_same(tmp_path, commit, monkeypatch, prebuilt):
    patches = parsed(text for text, _ in SERIES)
    given, shown = Circumstances("1.0", prebuilt, lambda _: False), []

    def watched(repository, tree, *arguments, **options):
        shown.append(repository.names("ls-tree", "-r", "--name-only", tree))
        return apply_series(repository, tree, *arguments, **options)

    monkeypatch.setattr(excerpt, "apply_series", watched)
    done = excerpt.apply_through_excerpt(Git(tmp_path), commit, patches, given, keep_going=True)
    assert [result.state for result in done.results] == [state for _, state in SERIES]
    assert done == apply_series(Git(tmp_path), commit, patches, given, keep_going=True)
    assert len(shown) == 1 and len(shown[0]) < 20 and "docs/link" in shown[0]


def test_batches_give_the_same_and_a_conflict_lists_all_before_it(tmp_path, commit, monkeypatch):
    monkeypatch.setattr(excerpt, "_BATCH", 8)
    patches = parsed(text for text, _ in sorted(SERIES, key=lambda row: row[1] == "conflict"))
    arguments = (Git(tmp_path), commit, patches, Circumstances("1.0", False, lambda _: False))
    whole = apply_series(*arguments, keep_going=True)
    assert excerpt.apply_through_excerpt(*arguments, keep_going=True) == whole
    with pytest.raises(ConflictError) as caught:
        excerpt.apply_through_excerpt(*arguments)
    assert caught.value.results == whole.results[:10]


@pytest.mark.parametrize("path", ["tests/sub/e/inside", "docs/deep"])
def test_a_file_or_folder_that_is_in_the_way_is_not_overwritten(tmp_path, commit, path):
    patches = parsed(new_file(name, "1") for name in (path, *"abcdefgh"))
    given = Circumstances("1.0", False, lambda _: False)
    with pytest.raises(KilnError, match="both a file and"):
        excerpt.apply_through_excerpt(Git(tmp_path), commit, patches, given)
