import tomllib
from pathlib import Path

import pytest

from tests.support.project import edit, replace_in, snapshot
from tests.support.topic import LINES, OTHER

UPGRADE = ("upgrade", "--ref=0.5.0")


def actions(result):
    return {patch["name"].removesuffix(".patch"): patch["action"] for patch in result["patches"]}


def texts(project):
    files = {**snapshot(project.root / "configs"), **snapshot(project.patches)}
    return {file: content for file, (content, *_) in files.items()}


@pytest.fixture
def four(topic):
    """A patch that stays, one that must be merged, and two that upstream takes."""
    topic.add_patch("1-stays", {OTHER: {30: "mine"}})
    topic.add_patch("2-moves", {LINES: {10: "mine"}}, "Why we need it.\n\n")
    topic.add_patch("3-taken", {LINES: {20: "fix"}})
    topic.add_patch("4-reworked", {LINES: {30: "fix"}})
    topic.commit({LINES: {8: "theirs", 20: "fix", 28: "theirs", 30: "fix"}})
    topic.release("0.5.0")
    return topic


def test_the_profile_the_lock_and_the_patches_move_together(project, four):
    names = ("1-stays", "2-moves", "3-taken", "4-reworked")
    (project.patches / "jax/series").write_text("# In order\n" + ".patch\n".join([*names, ""]))
    before, expected = texts(project), ["unchanged", "rebased", "retired", "retired"]
    assert [*actions(project.invoke(*UPGRADE, "--dry-run")).values()] == expected
    assert texts(project) == before

    result = project.invoke(*UPGRADE)
    assert actions(result) == dict(zip(names, expected, strict=True))
    profile = (project.root / "configs/default.toml").read_text()
    assert profile.startswith('# Ours\nref = "0.5.0"  # pinned\nsource')
    assert tomllib.loads((project.root / "configs/default.lock").read_text())["version"] == "0.5.0"
    assert (
        project.patches / "jax/series"
    ).read_text() == "# In order\n1-stays.patch\n2-moves.patch\n"
    assert (project.patches / "jax/2-moves.patch").read_text().startswith("Why we need it.\n")
    assert four.patched() == {8: "theirs", 10: "mine", 20: "fix", 28: "theirs", 30: "fix"}

    kept = {content for content, *_ in snapshot(Path(result["backup"])).values()}
    lost = {
        file.name for file, text in before.items() if text not in {*kept, *texts(project).values()}
    }
    assert lost == {"series"}
    assert "unchanged  2-moves.patch" in project.run_task(*UPGRADE).stdout


def test_what_another_profile_needs_stays_as_it_needs_it(project, four):
    four.add_profile("old")
    old = four.patched("--profile=old")
    taken = (project.patches / "jax/3-taken.patch").read_bytes()
    result = project.invoke(*UPGRADE)
    assert [*actions(result).values()] == ["unchanged", "split", "kept", "kept"]
    assert result["patches"][2]["needed_by"] == ["old"]
    assert (project.patches / "jax/3-taken.patch").read_bytes() == taken
    assert four.patched("--profile=old") == old == {10: "mine", 20: "fix", 30: "fix"}
    assert four.patched()[10] == "mine"

    # With the last user gone, what upstream has is retired after all.
    assert actions(project.invoke(*UPGRADE, "--profile=old"))["3-taken"] == "retired"
    assert four.patched("--profile=old") == four.patched()


def test_profiles_at_one_version_cannot_share_a_patch_that_changes(project, topic):
    topic.add_patch("moves", {LINES: {10: "mine"}})
    topic.add_profile("old")
    topic.commit({LINES: {8: "theirs"}})
    before = texts(project)
    assert "old" in project.refused(2, "patch-shared", "upgrade", "--ref=main")
    assert texts(project) == before


def test_a_patch_whose_commit_upstream_has_is_retired_even_if_its_lines_changed(project, topic):
    fix = topic.commit({LINES: {10: "fix"}})
    project.invoke("patch.pick", f"--commit={fix}", "--name=fix")
    topic.commit({LINES: {9: "later", 10: "better", 11: "later"}})
    topic.release("0.5.0")
    assert actions(project.invoke(*UPGRADE)) == {"0001-fix": "retired"}


@pytest.fixture
def stopped(project, topic):
    """An upgrade at the first of two conflicts. Returns the file with the conflict markers."""
    topic.add_patch("1-first", {LINES: {10: "mine"}, OTHER: {10: "mine"}})
    topic.add_patch("2-second", {LINES: {30: "mine"}})
    topic.commit({LINES: {10: "theirs", 30: "theirs"}})
    topic.release("0.5.0")
    topic.before = texts(project)
    result = project.invoke(*UPGRADE, code=1)
    assert set(actions(result).values()) == {"conflict"} and texts(project) == topic.before
    assert "line 10 is 'L10 = theirs'" in result["error"]["message"]
    return Path(result["tree"], LINES)


def resolve(file, number, value):
    head, _, rest = file.read_text().partition("<<<<<<< ")
    file.write_text(f"{head}L{number} = {value}\n" + rest.partition(">>>>>>> patch\n")[2])


def test_after_each_conflict_it_is_carried_on(project, topic, stopped):
    assert "markers" in project.refused(1, "patch-conflict", "upgrade", "--continue")
    project.refused(2, "upgrade-unfinished", "upgrade", "--ref=main")
    resolve(stopped, 10, "both")
    result = project.invoke("upgrade", "--continue", code=1)
    assert actions(result) == {"1-first": "rebased", "2-second": "conflict"}
    assert texts(project) == topic.before
    resolve(stopped, 30, "theirs")
    assert actions(project.invoke(*UPGRADE)) == {"1-first": "rebased", "2-second": "retired"}
    assert (topic.patched(), topic.patched(path=OTHER)) == (
        {10: "both", 30: "theirs"},
        {10: "mine"},
    )
    project.refused(2, "usage", "upgrade", "--continue")


def test_it_is_undone_and_the_work_by_hand_is_kept(project, topic, stopped):
    resolve(stopped, 10, "first-by-hand")
    project.invoke("upgrade", "--continue", code=1)
    resolve(stopped, 30, "second-by-hand")
    assert project.invoke("upgrade", "--abort")["aborted"] and texts(project) == topic.before
    kept = "".join(file.read_text() for file in project.home.glob("set-aside/*.patch"))
    assert "first-by-hand" in kept and "second-by-hand" in kept
    assert topic.patched() == {10: "mine", 30: "mine"}
    assert not project.invoke("upgrade", "--abort")["aborted"]


def test_editing_or_deleting_the_patch_resolves_its_conflict_too(project, topic, stopped):
    (project.patches / "jax/1-first.patch").unlink()
    replace_in(project.patches / "jax/2-second.patch", "-L30 = 30", "-L30 = theirs")
    assert actions(project.invoke("upgrade", "--continue")) == {"2-second": "unchanged"}


def test_a_conflict_without_markers_is_not_resolved_by_doing_nothing(project, topic):
    topic.add_patch("gone", {LINES: {10: "mine"}, OTHER: {10: "mine"}})
    (topic.fork.path / OTHER).unlink()
    topic.release("0.5.0")
    assert "does not exist" in project.refused(1, "patch-conflict", *UPGRADE)
    assert "nothing has been edited" in project.refused(1, "patch-conflict", *UPGRADE)


def test_unsaved_edits_come_first(project, four):
    replace_in(project.tree() / LINES, "L1 = 1\n", "L1 = unsaved\n")
    project.refused(2, "unsaved-edits", *UPGRADE)


@pytest.mark.slow
def test_between_releases_of_real_jax_no_hunk_is_lost(project):
    """The release's source archives have no tests/ or changelog."""
    for file in project.root.glob("configs/*.lock"):
        file.unlink()
    (project.root / "configs/mine.toml").write_text('ref = "0.10.1"\nnative = "prebuilt"\n')
    project.env["JAXKILN_PROFILE"] = "mine"
    new = (project.tree("--ref=0.10.2") / "jax/_src/api.py").read_text().splitlines()
    file = project.tree() / "jax/_src/api.py"
    old = file.read_text().splitlines()
    # Two lines above a line that upstream has changed, so the patch must be merged.
    at = next(n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b) - 2
    file.write_text("\n".join([*old[:at], "# Ours", *old[at:], ""]))
    (patch,) = map(Path, project.invoke("patch.new", "--name=ours")["files"])
    others = edit("CHANGELOG.md", "old", "new") + edit("tests/api_test.py", "old", "new")
    patch.write_text(patch.read_text() + others)
    assert project.invoke("patch")["patches"][-1]["set_aside"] == [
        "CHANGELOG.md",
        "tests/api_test.py",
    ]

    assert actions(project.invoke("upgrade", "--ref=0.10.2"))[patch.stem] == "rebased"
    assert patch.read_text().endswith(others)
    replace_in(project.tree() / "jax/_src/api.py", "# Ours\n", "# Still ours\n")
    project.invoke("patch.refresh", "--name=ours")
    assert "+# Still ours" in patch.read_text() and patch.read_text().endswith(others)
