"""No hunk is applied twice or to a duplicate of its code, and a revert is noticed."""

from pathlib import Path

import pytest

from jaxkiln.patches.apply import apply_series, with_detected_strip
from jaxkiln.patches.parse import parse_patch
from jaxkiln.patches.rebase import apply_what_fits, rebase
from jaxkiln.patches.states import PatchContext
from jaxkiln.util.errors import InputError
from jaxkiln.util.git import Git
from tests.miniature import git
from tests.support.project import new_file

NAMES = "--- a/f\n+++ b/f\n"
OTHER_FILES = "diff --git a/f b/f\nindex 1111111..2222222 100644\n"
MERGED = "Upstream: abcdef1\n\n"


def hunk(header, lines):
    """Each word is a line; one without a sign is context."""
    body = "".join(f"{w}\n" if w[0] in "+-" else f" {w}\n" for w in lines.split())
    return f"{header}\n{body}"


def parsed(text):
    return parse_patch(Path("p.patch"), "jax", text.encode())


@pytest.fixture
def repository(tmp_path):
    git(tmp_path, "init", "--quiet")
    return Git(tmp_path)


def tree_of(repository, words):
    (repository.folder / "f").write_text("".join(f"{word}\n" for word in words.split()))
    repository.output("add", "f")
    return repository.write_tree()


def outcome(repository, words, text):
    """The file's words if the patch was applied, or else its state and the reason."""
    tree, merged = tree_of(repository, words), lambda _: True
    given = PatchContext("1", False, merged)
    done = apply_series(repository, tree, [parsed(text)], given, keep_going=True)
    (result,) = done.results
    if result.state == "applied":
        return " ".join(repository.read(done.tree, "f").decode().split())
    assert done.tree == tree
    return f"{result.state}: {result.reason}"


# The added lines end as the context above them does, so the hunk fits its own result.
SELF_FITTING = hunk("@@ -3,2 +3,4 @@", "} +2 +} 3")
CHANGE = hunk("@@ -2,3 +2,3 @@", "1 -2 +9 3")
BARE = hunk("@@ -9 +9 @@", "-2 +9")
UNDER_G = hunk("@@ -9 +9 @@ g(int)", "-2 +9")


@pytest.mark.parametrize(
    ("words", "hunks", "expected"),
    [
        ("0 0 0 1 } 3", SELF_FITTING, "0 0 0 1 } 2 } 3"),
        ("0 0 0 1 } 2 } 3", SELF_FITTING, "already-upstream"),
        ("} 2 } 3", SELF_FITTING, "conflict: f: hunk 1 (@@ -3,2 +3,4 @@) is ambiguous"),
        ("0 1 } 5 6 x } 3", hunk("@@ -3,2 +3,6 @@", "} +5 +6 +7 +} 3"), "conflict"),
        ("0 1 2 3 1 2 3", CHANGE, "0 1 9 3 1 2 3"),
        ("0 1 9 3 1 2 3", CHANGE, "already-upstream"),
        ("0 0 1 2 3 1 2 3", CHANGE, "conflict: f: hunk 1 (@@ -2,3 +2,3 @@) is ambiguous: it fits"),
        ("0 0 1 9 3 1 2 3", CHANGE, "conflict: f: hunk 1 (@@ -2,3 +2,3 @@) is ambiguous: it may"),
        ("1 2 3", BARE, "1 9 3"),
        ("1 2 3 2", BARE, "conflict"),
        ("f() 9 g(long) 2", UNDER_G, "f() 9 g(long) 9"),
        ("f() 2 g() 9", UNDER_G, "already-upstream"),
        ("f() 2 g() 5", UNDER_G, "conflict"),
        ("g() 2 f() 2", UNDER_G, "conflict: f: a hunk is ambiguous: git would"),
        ("1 5 3", hunk("@@ -2 +1,0 @@", "-2"), "conflict: f: hunk 1 (@@ -2 +1,0 @@) does not"),
        ("0 0 1 9 2", hunk("@@ -1,0 +2 @@", "+9"), "conflict"),
        ("0 0 1 2", hunk("@@ -1,0 +2 @@", "+9"), "conflict"),
        ("1 2", hunk("@@ -2,0 +3 @@", "+9"), "1 2 9"),
        ("1 2 3", hunk("@@ -1,0 +2 @@", "+9") + hunk("@@ -3 +4 @@", "-3 +4"), "1 9 2 4"),
    ],
)
def test_where_a_hunk_goes(repository, words, hunks, expected):
    found = outcome(repository, words, NAMES + hunks)
    assert found == expected if expected[:4] not in ("conf", "alre") else found.startswith(expected)


def test_a_hunk_without_context_is_refused_if_the_file_hash_differs(repository):
    text = OTHER_FILES + NAMES + hunk("@@ -2,0 +3 @@", "+9")
    assert "has no context" in outcome(repository, "1 2", text)
    text = OTHER_FILES + NAMES + hunk("@@ -1 +0,0 @@", "-2")
    assert "has no context" in outcome(repository, "1 2", text)


def test_a_patch_is_not_upstream_if_its_mode_change_is_missing(repository):
    text = f"diff --git a/f b/f\nold mode 100644\nnew mode 100755\n{NAMES}{CHANGE}"
    assert outcome(repository, "0 1 9 3", text).startswith("conflict")


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("0 1 9 3", "already-upstream"),
        ("0 1 8 3", "already-upstream"),
        ("0 7", "already-upstream"),
        ("0 1 2 3", "0 1 9 3"),
        ("0 7 2 3", "conflict"),
    ],
    ids=["kept", "reworded", "rewritten", "reverted", "reverted-and-moved-on"],
)
def test_the_content_decides_for_an_upstream_ancestor(repository, words, expected):
    assert outcome(repository, words, MERGED + NAMES + CHANGE).startswith(expected)


def test_a_reverted_patch_for_other_versions_is_not_called_upstream(repository):
    text = f"Applies-To: <1\n{MERGED}{NAMES}{CHANGE}"
    assert outcome(repository, "0 1 2 3", text).startswith("not-applicable")
    assert outcome(repository, "0 1 8 3", text).startswith("already-upstream")


def test_with_prebuilt_wheels_the_release_decides_for_native_code(repository):
    def state(release, tree):
        trees = []
        for value in (release, tree):
            (file := repository.folder / "jaxlib/a.cc").parent.mkdir(exist_ok=True)
            file.write_text(f"0\n1\n{value}\n3\n")
            repository.output("add", "jaxlib")
            trees.append(repository.write_tree())
        given = PatchContext("1", True, lambda _: True, lambda _: True, trees[0])
        patch = parsed(MERGED + NAMES.replace("/f", "/jaxlib/a.cc") + CHANGE)
        return apply_series(repository, trees[1], [patch], given).results[0].state

    assert state(release=9, tree=2) == "already-upstream"
    with pytest.raises(InputError, match="prebuilt native wheels would not have that change"):
        state(release=2, tree=9)


def test_a_rebase_does_not_guess_and_loses_no_hunk(repository):
    tree = tree_of(repository, "0 0 1 2 3 1 2 3")
    assert rebase(repository, tree, parsed(OTHER_FILES + NAMES + CHANGE)) is None

    misfits = [NAMES + hunk("@@ -2,3 +2,3 @@", f"1 -5 +{new} 3") for new in ("x", "y")]
    absent = NAMES.replace("/f", "/gone") + hunk("@@ -1 +1 @@", "-1 +z")
    apply_what_fits(repository, parsed("".join([NAMES, CHANGE, *misfits, absent])))
    assert "9" not in (repository.folder / "f").read_text()
    rejected = "".join(file.read_text() for file in repository.folder.glob("*.rej"))
    assert all(f"+{new}\n" in rejected for new in "9xyz")


def test_a_rebase_with_less_context(repository):
    patch = parsed(NAMES + hunk("@@ -2,5 +2,5 @@", "5 1 -2 +9 3 6"))
    tree, how = rebase(repository, tree_of(repository, "0 7 1 2 3 8"), patch)
    assert repository.read(tree, "f").split() == b"0 7 1 9 3 8".split() and "one line" in how
    assert rebase(repository, tree_of(repository, "0 0 0 1 2 3 1 2 3"), patch) is None


def test_the_trees_folder_name_is_stripped_from_a_new_file_made_by_quilt():
    text = f"Index: mine/jax/a.py\n{'=' * 67}\n" + new_file("jax/a.py", "1").replace("b/", "mine/")
    assert with_detected_strip(parsed(text), ["jax/b.py"]).files == ("jax/a.py",)
