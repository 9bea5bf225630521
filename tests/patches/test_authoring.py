import shutil
from pathlib import Path

import pytest

from jaxkiln.util.files import locked
from tests.miniature import Upstream, git
from tests.support.project import FOUR, TYPENAME, XLA_LEVEL, new_file, replace_in

CONSTANTS = "jax/constants.py"


@pytest.fixture
def mine(project, fork):
    """A project that is pinned to the fork's main."""
    project.invoke("pin", f"--source={fork.path}", "--ref=main")
    return project


def change_upstream(project, fork, old, new):
    fork.commit({CONSTANTS: (fork.path / CONSTANTS).read_text().replace(old, new)})
    project.invoke("pin", f"--source={fork.path}", "--ref=main")


def test_edits_become_a_patch_that_gives_the_same_tree(mine):
    tree = mine.tree()
    mine.refused(2, "no-edits", "patch.new", "--name=nothing")
    replace_in(tree / CONSTANTS, "TWO = 2", "TWO = 22")
    (tree / "jax/added.py").write_text("ADDED = 1\n")
    (tree / "jaxlib/cuda/kernel.cu").rename(tree / "jaxlib/cuda/moved.cu")
    mine.refused(2, "usage", "patch.new")
    mine.refused(2, "bad-setting", "patch.new", "--name=../outside")

    assert mine.invoke("patch.new", "--name=two")["files"] == [f"{mine.patches}/jax/0002-two.patch"]
    mine.env["JAXKILN_HOME"] = str(mine.folder / "elsewhere")
    fresh = mine.tree()
    assert "TWO = 22" in (fresh / CONSTANTS).read_text()
    assert (fresh / "jax/added.py").exists() and (fresh / "jaxlib/cuda/moved.cu").exists()


def test_a_new_patch_sorts_last_and_overwrites_none(mine):
    mine.add_patch("zebra.patch", FOUR)
    replace_in(mine.tree() / CONSTANTS, "FOUR = 44", "FOUR = 444")
    mine.refused(2, "patch-exists", "patch.new", "--name=zebra")
    mine.invoke("patch.new", "--name=ant")
    assert list(mine.states()) == [TYPENAME, "zebra.patch", "zebra_ant.patch"]


def test_patch_new_needs_none_of_the_flags_that_patch_had(mini):
    folder = mini.folder / "own patches"
    folder.mkdir()
    result = mini.invoke("patch", "--profile=cpu", "--ref=0.4.35", f"--patches={folder}", "--xla")
    replace_in(Path(result["tree"], CONSTANTS), "ONE = 1", "ONE = 11")
    replace_in(Path(result["xla_tree"], "xla/level.cc"), "return 2", "return 5")
    files = mini.invoke("patch.new", "--name=both")["files"]
    assert files == [f"{folder}/jax/0001-both.patch", f"{folder}/xla/0001-both.patch"]
    assert "-  return 2;\n+  return 5;" in Path(files[1]).read_text()


def test_refresh_adds_edits_to_an_earlier_patch_and_keeps_its_headers(mine):
    first = mine.add_patch("1-four.patch", "Why.\n\nApplies-To: >=0.8\n\n" + FOUR)
    mine.add_patch("2-later.patch", new_file("jax/later.py", "LATER = 1"))
    tree = mine.tree()
    replace_in(tree / CONSTANTS, "TEN = 10", "TEN = 100")
    mine.invoke("patch.refresh", "--name=four")
    text = first.read_text()
    assert text.startswith("Why.\n\nApplies-To: >=0.8\n\ndiff --git")
    assert "+FOUR = 44" in text and "+TEN = 100" in text and "LATER" not in text
    mine.invoke("patch")

    replace_in(tree / "jax/later.py", "1", "2")
    mine.refused(1, "patch-conflict", "patch.refresh", "--name=four")
    mine.refused(2, "unknown-patch", "patch.refresh", "--name=five")
    assert first.read_text() == text and (tree / "jax/later.py").read_text() == "LATER = 2\n"


def test_refresh_merges_a_patch_whose_context_has_changed(mine, fork):
    replace_in(mine.tree() / CONSTANTS, "FOUR = 4", "FOUR = 44")
    mine.invoke("patch.new", "--name=four")
    change_upstream(mine, fork, "TWO = 2", "TWO = 22")
    mine.refused(1, "patch-conflict", "patch")

    assert mine.invoke("patch.refresh", "--name=four")["result"] == "merged three ways"
    assert "TWO = 22\nTHREE = 3\nFOUR = 44\n" in (mine.tree() / CONSTANTS).read_text()


def test_refresh_hands_a_real_conflict_to_the_user(mine, fork):
    file = mine.add_patch("four.patch", FOUR + new_file("jax/fits.py", "FITS = 1"))
    original = file.read_text()
    change_upstream(mine, fork, "FOUR = 4", "FOUR = 2 * 2")

    tree = Path(mine.invoke("patch.refresh", "--name=four", code=1)["tree"])
    assert ".rej" in mine.refused(1, "patch-conflict", "patch.refresh", "--name=four")
    mine.refused(2, "unsaved-edits", "patch.new", "--name=other")
    assert file.read_text() == original

    replace_in(tree / CONSTANTS, "2 * 2", "44")
    (tree / f"{CONSTANTS}.rej").unlink()
    mine.invoke("patch.refresh", "--name=four")
    assert mine.states()["four.patch"] == "applied"
    assert "-FOUR = 2 * 2\n+FOUR = 44" in file.read_text() and "+FITS = 1" in file.read_text()
    assert [backup.read_text() for backup in mine.home.glob("set-aside/*")] == [original]


def test_refresh_leaves_a_patch_that_has_gone_upstream(mine, fork):
    file = mine.add_patch("four.patch", FOUR)
    change_upstream(mine, fork, "FOUR = 4", "FOUR = 44")
    assert "already-upstream" in mine.invoke("patch.refresh", "--name=four")["result"]
    assert file.read_text() == FOUR


def test_another_profiles_damaged_tree_stops_only_that_profile(mini):
    mini.env["JAXKILN_REF"] = "0.4.38"
    mini.tree("--profile=cpu").with_suffix(".json").unlink()
    replace_in(mini.tree("--profile=nightly") / CONSTANTS, "ONE = 1", "ONE = 11")
    mini.refused(1, "work-tree-damaged", "patch.new", "--name=one", "--profile=cpu")
    assert mini.invoke("patch.new", "--name=one")["files"] == [f"{mini.patches}/jax/0002-one.patch"]
    assert "The profile cpu is skipped" in mini.said


def test_a_rebase_waits_for_the_profile_whose_tree_it_uses(mini):
    mini.env["JAXKILN_REF"] = "0.4.38"
    replace_in(mini.tree("--profile=cpu") / CONSTANTS, "ONE = 1", "ONE = 11")
    mini.add_patch("xla/level.patch", XLA_LEVEL)
    with locked(mini.home / "work/default", "this test"):
        task = mini.start("patch.refresh", "--name=level")
        assert "Waiting for this test" in task.stderr.readline()
    task.communicate()
    assert task.returncode == 0


def test_a_new_file_is_saved_or_reported_as_left_out(project, fork):
    fork.commit({".gitignore": "*_pb2.py\n*.bin\n"})
    project.invoke("pin", f"--source={fork.path}", "--ref=main")
    tree = project.tree()
    (tree / "jax/data.bin").write_text("1\n")
    assert "jax/data.bin" in project.refused(2, "no-edits", "patch.new", "--name=mine")

    (tree / "jax/event_pb2.py").write_text("EVENT = 1\n")
    (nested := tree / "jax/vendored").mkdir()
    (nested / "a.py").write_text("A = 1\n")
    git(nested, "init", "--quiet")
    assert "jax/vendored" in project.refused(2, "unsaved-edits", "patch.new", "--name=mine")
    Upstream(nested, {}).commit({})
    assert "jax/vendored" in project.refused(2, "unsaved-edits", "patch.new", "--name=mine")

    shutil.rmtree(nested / ".git")
    text = Path(project.invoke("patch.new", "--name=mine")["files"][0]).read_text()
    assert "+EVENT = 1" in text and "+A = 1" in text and "jax/data.bin" in project.said
    git(tree, "add", "--force", "jax/data.bin")
    file = Path(project.invoke("patch.refresh", "--name=mine")["files"][0])
    assert "jax/data.bin" in file.read_text() and "hides" not in project.said
