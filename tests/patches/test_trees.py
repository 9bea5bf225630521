import json
import os
import shutil
from pathlib import Path

import pytest

from tests.miniature import git
from tests.miniature.history import BROKEN, FIXED, HERE, SOLVER, XLA_COMMIT
from tests.support.project import FOUR, TYPENAME, XLA_LEVEL, edit, new_file, replace_in, snapshot

REAL_FIX = "218f7632556f9af187d273fd2a33628f4b9411f7"
TYPENAME_STATES = {
    "jax-v0.4.13": "not-applicable",
    "jax-v0.4.33": "not-applicable",
    "before-the-line": "not-applicable",
    "line-introduced": "applied",
    "jax-v0.4.34": "applied",  # although it reverses there too, on a twin line
    "jax-v0.4.35": "applied",
    "before-the-fix": "applied",
    "the-fix": "already-upstream",
    "jax-v0.4.36": "already-upstream",
    "jax-v0.4.38": "already-upstream",
    "jax-v0.8.1": "already-upstream",
}


@pytest.fixture
def mini(mini):
    mini.env["JAXKILN_REF"] = "0.4.35"
    return mini


def test_the_typename_patch_through_history(mini, upstream):
    replace_in(mini.patches / "jax" / TYPENAME, REAL_FIX, upstream.commits["the-fix"])
    for name, state in TYPENAME_STATES.items():
        result = mini.invoke("patch", f"--ref={upstream.commits[name]}")
        assert (name, result["patches"][0]["state"]) == (name, state)
        assert state in mini.said
        gesvdj = Path(result["tree"], SOLVER).read_text().partition("void GesvdjImpl")[2]
        assert BROKEN not in gesvdj
        assert state != "applied" or FIXED in gesvdj


def test_the_typename_patch_where_history_has_other_ids(mini):
    assert mini.states("--ref=0.4.36") == {TYPENAME: "already-upstream"}
    assert mini.states("--ref=0.4.38") == {TYPENAME: "not-applicable"}


def test_the_typename_patch_conflicts_with_another_change_to_its_line(mini, fork):
    git(fork.path, "checkout", "--quiet", "jax-v0.4.35")
    fork.commit({SOLVER: (fork.path / SOLVER).read_text().replace("(s->", "(out->")})
    mini.refused(1, "patch-conflict", "patch", f"--source={fork.path}", "--ref=HEAD")


def test_a_second_run_touches_nothing_and_a_new_patch_only_its_files(mini, upstream):
    tree = mini.tree()
    before = snapshot(tree)
    assert mini.states() == {TYPENAME: "applied"}
    assert snapshot(tree) == before

    mini.add_patch("four.patch", FOUR)
    after = snapshot(mini.tree())
    assert [file for file in after if after[file] != before[file]] == [tree / "jax/constants.py"]
    assert git(tree, "rev-parse", "HEAD").strip() == upstream.commits["jax-v0.4.35"]

    (mini.patches / "four.patch").unlink()
    assert "FOUR = 4\n" in (mini.tree() / "jax/constants.py").read_text()


@pytest.mark.parametrize("maker", ["diff", "no-prefix", "format-patch"])
def test_adding_deleting_renaming_modes_and_binary_files(mini, fork, maker):
    work = fork.path
    git(work, "checkout", "--quiet", "jax-v0.4.35")
    (work / "jax/constants.py").rename(work / "jax/números dos.py")
    (work / "jaxlib/cuda/kernel.cu").unlink()
    (work / "setup.py").chmod(0o755)
    (work / "jax/data.bin").write_bytes(bytes(range(256)))
    fork.commit({"jax/new/a b.py": "X = 1\n", "jax/new/__init__.py": ""})
    fork.commit({"jax/new/a b.py": "X = 2\n"})
    arguments = {
        "diff": ("diff", "--binary", "HEAD~2"),
        "no-prefix": ("diff", "--binary", "--no-prefix", "HEAD~2"),
        "format-patch": ("format-patch", "--stdout", "-2"),
    }
    mini.add_patch("jax/all.patch", git(work, *arguments[maker]))

    result = mini.invoke("patch")
    tree = Path(result["tree"])
    assert result["patches"][1]["state"] == "applied"
    assert {"jax/constants.py", "jax/números dos.py", "setup.py"} < {*result["patches"][1]["files"]}
    assert "TEN = 10" in (tree / "jax/números dos.py").read_text()
    assert not (tree / "jax/constants.py").exists() and not (tree / "jaxlib/cuda").exists()
    assert os.access(tree / "setup.py", os.X_OK)
    assert (tree / "jax/data.bin").read_bytes() == bytes(range(256))
    assert (tree / "jax/new/a b.py").read_text() == "X = 2\n"
    assert mini.states(f"--source={work}", "--ref=HEAD")["all.patch"] == "already-upstream"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("jax/constants.py.orig", "jax/constants.py"),
        ("jax/constants.py", "jax/constants.py.new"),
        ("before/jax/constants.py", "after/jax/constants.py"),
        ("/home/me/jax/jax/constants.py.orig", "/home/me/jax/jax/constants.py"),
        ("./jax/constants.py", "./jax/constants.py"),
    ],
)
def test_diff_u_from_wherever_it_was_run(mini, old, new):
    stamp = "\t2026-01-01 00:00:00.000000000 +0000"
    text = FOUR.replace("a/jax/constants.py", old + stamp).replace(
        "b/jax/constants.py", new + stamp
    )
    mini.add_patch("four.diff", text)
    assert "FOUR = 44" in (mini.tree() / "jax/constants.py").read_text()


def test_patches_apply_in_name_order_across_both_folders(mini):
    mini.add_patch("2.patch", edit("jax/n.py", "N = 1", "N = 2", line=1))
    mini.add_patch("jax/1.patch", new_file("jax/n.py", "N = 1"))
    mini.add_patch("jax/3", edit("jax/n.py", "N = 2", "N = 3", line=1))
    mini.add_patch("jax/3.patch~", "an editor's backup")
    assert list(mini.states()) == [TYPENAME, "1.patch", "2.patch", "3"]
    assert (mini.tree() / "jax/n.py").read_text() == "N = 3\n"


def test_a_conflict_names_file_and_hunk_and_leaves_the_tree(mini):
    tree = mini.tree()
    before = snapshot(tree)
    mini.add_patch("a.patch", new_file("jax/a.py", "A = 1"))
    # `patch` would take this second hunk, with fuzz.
    fuzzy = "@@ -9,3 +9,3 @@\n SEVEN = 77\n-EIGHT = 8\n+EIGHT = 88\n NINE = 9\n"
    mini.add_patch("b.patch", FOUR + fuzzy)

    result = mini.invoke("patch", code=1)
    assert "jax/constants.py: hunk 2 (@@ -9,3 +9,3 @@)" in result["error"]["message"]
    assert [patch["state"] for patch in result["patches"]] == ["applied", "applied", "conflict"]
    assert snapshot(tree) == before


def test_a_mode_that_is_set_already_is_upstream(mini):
    script = "jaxlib/tools/run.sh"
    header = f"diff --git a/{script} b/{script}\n"
    mini.add_patch("mode.patch", f"{header}old mode 100644\nnew mode 100755\n")
    assert mini.states()["mode.patch"] == "already-upstream"


def test_an_insertion_that_is_there_already_is_not_made_twice(mini):
    header = "--- a/jax/constants.py\n+++ b/jax/constants.py\n"
    mini.add_patch("there.patch", header + "@@ -5,0 +6 @@\n+FOUR = 4\n")
    assert mini.states()["there.patch"] == "already-upstream"


@pytest.mark.slow
@pytest.mark.parametrize("how", ["edit", "add", "delete", "stage", "commit", "mode"])
def test_unsaved_edits_are_never_discarded(mini, how):
    tree = mini.tree()
    file = tree / "jax/constants.py"
    if how == "add":
        (tree / "jax/mine.py").write_text("MINE = 1\n")
    elif how == "delete":
        file.unlink()
    elif how == "mode":
        file.chmod(0o755)
    else:
        replace_in(file, "ONE = 1", "ONE = 7")
    if how == "stage":
        git(tree, "add", "--all")
    if how == "commit":
        git(tree, "commit", "--quiet", "--all", "--message=Mine")
    before = snapshot(tree)

    assert "jax/" in mini.refused(2, "unsaved-edits", "patch", "--ref=0.4.38")
    mini.refused(2, "unsaved-edits", "build", "--cpu")
    assert snapshot(tree) == before


def test_edits_that_are_set_aside_can_be_brought_back(mini):
    mine = mini.tree() / "jax/mine.py"
    mine.write_text("MINE = 1\n")
    mini.invoke("patch", "--set-aside")
    assert not mine.exists()
    shutil.copy(next(mini.home.glob("set-aside/*")), mini.patches)
    mini.invoke("patch")
    assert mine.read_text() == "MINE = 1\n"


def test_an_interrupted_checkout_is_not_taken_for_edits(mini):
    tree = mini.tree()
    record_file = tree.with_suffix(".json")
    old = json.loads(record_file.read_text())
    mini.add_patch("a.patch", new_file("jax/a.py", "A = 1") + new_file("jax/b.py", "B = 1") + FOUR)
    mini.invoke("patch")
    killed = json.loads(record_file.read_text()) | {"previous": old["tree"]}

    record_file.write_text(json.dumps(killed))
    (tree / "jax/b.py").unlink()
    (tree / "jax/constants.py").write_text("")
    assert "FOUR = 44" in (mini.tree() / "jax/constants.py").read_text()

    record_file.write_text(json.dumps(killed))
    (tree / "jax/b.py").write_text("B = 'mine'\n")
    mini.refused(2, "unsaved-edits", "patch")


def test_a_deleted_tree_comes_back_and_an_orphaned_one_is_kept(mini):
    shutil.rmtree(mini.tree())
    tree = mini.tree()
    assert FIXED in (tree / SOLVER).read_text()
    shutil.rmtree(mini.home / "git")
    mini.refused(1, "work-tree-damaged", "patch")
    assert (tree / SOLVER).exists()


def test_the_users_git_configuration_changes_nothing(mini):
    config = mini.folder / "gitconfig"
    config.write_text(
        "[core]\nautocrlf = true\n[diff]\nnoprefix = true\n[apply]\nwhitespace = fix\n"
    )
    mini.env |= {"GIT_CONFIG_GLOBAL": str(config), "GIT_DIR": "/nowhere", "GIT_INDEX_FILE": "/no"}
    mini.add_patch("a.patch", new_file("jax/a.py", "A = 1 "))
    assert (mini.tree() / "jax/a.py").read_bytes() == b"A = 1 \n"


def test_bad_patches_are_refused_before_anything_is_made(mini):
    file = mini.add_patch("cut.patch", FOUR[:-12])
    assert "cut.patch" in mini.refused(2, "malformed-patch", "build")
    file.unlink()
    mini.add_patch("jaxlib/four.patch", FOUR)
    mini.refused(2, "misplaced-patch", "patch")
    mini.refused(2, "bad-setting", "patch", "--patches=absent")
    assert not mini.home.exists()


def test_xla_patches_apply_after_the_xla_patches_that_jax_ships(mini):
    assert mini.invoke("patch")["xla_tree"] is None
    mini.add_patch("xla/level.patch", XLA_LEVEL)
    result = mini.invoke("patch")
    assert (result["patches"][1]["project"], result["patches"][1]["state"]) == ("xla", "applied")
    assert "return 3;" in Path(result["xla_tree"], "xla/level.cc").read_text()

    mini.add_patch("xla/level.patch", XLA_LEVEL.replace("return 2", "return 1"))
    states = [patch["state"] for patch in mini.invoke("patch", code=1)["patches"]]
    assert states == ["applied", "conflict"]


def test_xla_is_checked_against_its_pin_or_taken_from_a_clone(mini, fork):
    mini.add_patch("xla/level.patch", XLA_LEVEL)
    mini.env |= {"JAXKILN_SOURCE": str(fork.path), "JAXKILN_REF": "main"}
    pin = "third_party/xla/workspace.bzl"
    text = (fork.path / pin).read_text().replace("XLA_SHA256,", f'"{"0" * 64}",')
    fork.commit({pin: text})
    mini.refused(1, "checksum-mismatch", "patch")

    clone = shutil.copytree(HERE / "xla", mini.folder / "xla")
    for arguments in (("init", "-q"), ("add", "."), ("commit", "-qm", "XLA")):
        git(clone, *arguments)
    fork.commit({pin: text.replace(XLA_COMMIT, git(clone, "rev-parse", "HEAD").strip())})
    mini.refused(3, "source-unreachable", "patch")
    assert mini.states(f"--xla-source={clone}")["level.patch"] == "applied"


def test_a_patchs_name_cannot_forge_a_line(mini):
    name, escaped = "a\x1b[2K\napplied b.patch", r"a\x1b[2K\napplied b.patch"
    file = mini.add_patch(name, FOUR)
    mini.add_patch(f"{name}.off", FOUR)
    assert mini.states()[escaped] == "applied"
    said = mini.said
    file.write_text(FOUR.replace("= 4\n", "= 0\n"))
    assert escaped in mini.refused(1, "patch-conflict", "patch")
    said += mini.said
    file.write_text(new_file("jax/\x1b[2K.py", "A = 1"))
    assert "control character" in mini.refused(2, "malformed-patch", "patch")
    assert "\x1b" not in said + mini.said and "\napplied b" not in said + mini.said
