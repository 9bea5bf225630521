"""patch.pick, and what a conflict shows."""

from pathlib import Path

from tests.miniature import git
from tests.support.project import snapshot
from tests.support.topic import LINES, OTHER


def test_a_commit_is_merged_onto_the_pin_and_the_series(project, topic):
    mine = topic.add_patch("0001-mine", {LINES: {8: "mine"}})
    topic.commit({LINES: {12: "near"}, "CHANGELOG.md": "# Log\nfirst\n"})
    body = "\n\nUpstream: none\ndiff --git a/x b/x\n--- a/x"
    changes = {LINES: {10: "fix"}, "CHANGELOG.md": "# Log\nsecond\n", "tests/a_test.py": "b\n"}
    fix = topic.commit(changes, f"[Pallas] Fix ten (#12){body}")

    picked = project.invoke("patch.pick", f"--commit={fix[:10]}")
    (file,) = map(Path, picked["files"])
    assert file.name == f"0002-pallas-fix-ten-12-{fix[:7]}.patch"
    assert picked["left_out"] == ["CHANGELOG.md"]
    for header in ("Subject: [Pallas] Fix ten (#12)", f"Origin: commit {fix}", f"Upstream: {fix}"):
        assert f"{header}\n" in file.read_text()
    assert str(topic.fork.path) not in file.read_text()
    assert topic.patched() == {8: "mine", 10: "fix"}
    assert (project.tree() / "tests/a_test.py").read_text() == "b\n"
    assert project.invoke("patch.pick", f"--commit={fix}")["files"] == []
    mine.unlink()
    assert project.states("--ref=main") == {file.name: "already-upstream"}


def test_a_file_that_was_renamed_after_the_pin_is_followed(project, topic):
    git(topic.fork.path, "mv", LINES, "jax/moved.py")
    topic.commit({})
    project.invoke("patch.pick", f"--commit={topic.commit({'jax/moved.py': {3: 'fix'}})}")
    assert topic.patched() == {3: "fix"}


def test_a_conflict_names_every_file_and_the_commits_that_it_needs(project, topic):
    first = topic.commit({LINES: {10: "first"}}, "The first")
    topic.commit({LINES: {30: "far"}}, "Far away")
    second = topic.commit({OTHER: {5: "second"}, "jax/new.py": "NEW = 1\n"}, "The second")
    fix = topic.commit({LINES: {10: "fix"}, OTHER: {5: "fix"}, "jax/new.py": "NEW = 2\n"})
    before = snapshot(project.patches)

    result = project.invoke("patch.pick", f"--commit={fix}", code=1)
    assert [commit["commit"] for commit in result["needs"]] == [first, second]
    assert {conflict["file"]: conflict["problem"] for conflict in result["conflicts"]} == {
        LINES: "line 10 is 'L10 = 10', where the patch expects 'L10 = first'",
        "jax/new.py": "does not exist in the tree",
        OTHER: "line 5 is 'L5 = 5', where the patch expects 'L5 = second'",
    }
    assert first[:12] in result["error"]["remedy"] and snapshot(project.patches) == before
    for commit in (first, second, fix):
        project.invoke("patch.pick", f"--commit={commit}")
    assert topic.patched() == {10: "fix"}


def test_a_pull_request_is_all_its_commits_before_and_after_its_merge(project, topic):
    path = topic.fork.path
    git(path, "checkout", "--quiet", "-b", "feature")
    topic.commit({LINES: {2: "one"}}, "Start the feature")
    git(path, "update-ref", "refs/pull/7/head", topic.commit({LINES: {20: "two"}}))
    git(path, "checkout", "--quiet", "main")
    topic.commit({LINES: {35: "main"}})
    for source in (path, path.as_uri()):
        (file,) = project.invoke("patch.pick", "--pr=#7", f"--source={source}")["files"]
        assert "start-the-feature" in file and topic.patched() == {2: "one", 20: "two"}
        Path(file).unlink()
        git(path, "merge", "--quiet", "--no-ff", "--message=Merge", "feature")
        topic.commit({LINES: {38: source}})

    git(path, "update-ref", "refs/pull/8/head", topic.commit({LINES: {28: "direct"}}))
    topic.commit({LINES: {1: "later"}})
    project.invoke("patch.pick", "--pr=https://example.com/jax/pull/8", "--name=direct")
    assert topic.patched() == {28: "direct"}
    assert "pull" in project.refused(2, "unknown-ref", "patch.pick", "--pr=9")


def test_what_cannot_be_picked(project, topic):
    project.refused(2, "usage", "patch.pick")
    project.refused(2, "usage", "patch.pick", "--pr=1", "--commit=main")
    project.refused(2, "bad-setting", "patch.pick", "--pr=main")
    project.refused(2, "unknown-ref", "patch.pick", f"--commit={'1' * 40}")
    root = git(topic.fork.path, "rev-list", "--max-parents=0", "main").strip()
    project.refused(2, "bad-range", "patch.pick", f"--commit={root}")
    project.env["JAXKILN_NATIVE"] = "prebuilt"
    native = topic.commit({"jaxlib/new.cc": "int x;\n"})
    project.refused(2, "native-patch-needs-source", "patch.pick", f"--commit={native}")
    assert not any(project.patches.rglob("*.patch"))


def test_a_build_shows_every_file_in_conflict_with_the_line_that_differs(project, topic):
    topic.add_patch(
        "0001-two", {LINES: {10: "mine"}, OTHER: {20: "mine"}, "tests/a_test.py": "b\n"}
    )
    (topic.fork.path / "tests/a_test.py").unlink()
    topic.commit({LINES: {8: "theirs"}, OTHER: {20: "theirs"}})
    message = project.refused(1, "patch-conflict", "patch", "--ref=main")
    lines, other, test = message.splitlines()[1:]
    assert LINES in lines and "line 8 is 'L8 = theirs', where it expects 'L8 = 8'" in lines
    assert OTHER in other and "line 20 is 'L20 = theirs', where it expects 'L20 = 20'" in other
    assert test.strip() == "tests/a_test.py: does not exist in the tree"


def test_a_backport_that_the_tree_has_amid_other_lines_is_upstream(project, topic):
    file = topic.add_patch("0001-backport", {LINES: {10: "fix"}})
    topic.commit({LINES: {8: "theirs", 10: "fix", 13: "theirs"}})
    assert project.states("--ref=main") == {file.name: "already-upstream"}
    # Without the blob, as on another machine. Then half of the change is not enough.
    lines = file.read_text().splitlines(keepends=True)
    file.write_text("".join(line for line in lines if not line.startswith("index ")))
    assert project.states("--ref=main") == {file.name: "already-upstream"}
    topic.add_patch("0001-backport", {LINES: {10: "fix", 30: "more"}})
    project.refused(1, "patch-conflict", "patch", "--ref=main")
