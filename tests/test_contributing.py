"""The walkthroughs in CONTRIBUTING.md are applied to a copy of the source, and must work."""

import re
import shutil
import sys

from tests.miniature.moving import without_bazel
from tests.support.project import REPOSITORY

TASK, SETTING = re.findall(r"```diff\n(.*?)```", (REPOSITORY / "CONTRIBUTING.md").read_text(), re.S)


def follow(project, walkthrough):
    """Make the project a checkout of jaxkiln with that change. Returns the changed files."""
    shutil.copytree(REPOSITORY / "src", project.root / "src")
    shutil.copytree(REPOSITORY / "benchmarks", project.root / "benchmarks")
    shutil.copytree(REPOSITORY / "configs/data", project.root / "configs/data")
    shutil.copy(REPOSITORY / "kiln", project.root)
    project.env["PYTHONPATH"] = str(project.root / "src")
    project.prefix = ["env"]  # and so not through the fork server, which has the unchanged source
    changes = re.findall(r"\+\+\+ b/(\S+)\n@@\n((?:[ +].*\n)+)", walkthrough)
    for name, hunk in changes:
        lines, text = hunk.splitlines(keepends=True), (project.root / name).read_text()
        before = "".join(line[1:] for line in lines if line[0] == " ")
        assert text.count(before) == 1, f"CONTRIBUTING.md is out of date for {name}"
        (project.root / name).write_text(text.replace(before, "".join(line[1:] for line in lines)))
    return [name for name, _ in changes]


def test_a_task_takes_two_files(project):
    assert len(follow(project, TASK)) == 2
    assert project.invoke("where", "--out=there") == {
        "out": str(project.root / "there"),
        "reports": str(project.root / "reports"),
    }
    code = "from jaxkiln.cli.program import main; main()"  # the command, which reads no tasks.py
    assert "where" in project.execute(sys.executable, "-c", code, "--list").stdout.split()


def test_a_setting_takes_two_files_and_is_a_flag_a_variable_and_a_key(project):
    assert len(follow(project, SETTING)) == 2
    (project.root / "configs/mine.toml").write_text('ref = "0.4.38"\nopt_level = 1\n')
    plan = ("build", "--dry-run", "--profile=mine")
    plans = {"1": project.invoke(*plan), "3": project.invoke(*plan, "--opt-level=3")}
    project.env["JAXKILN_OPT_LEVEL"] = "2"
    plans["2"] = project.invoke(*plan)
    assert all(f"--copt=-O{level}" in str(found["commands"]) for level, found in plans.items())
    assert len({found["native_key"] for found in plans.values()}) == 3
    project.refused(2, "bad-setting", *plan, "--opt-level=9")
    assert "optimisation level" in project.said


def test_the_manifest_records_and_repeats_such_a_setting(forked, fork):
    without_bazel(fork)
    follow(forked, SETTING)
    built = forked.invoke("build", "--opt-level=3")
    assert built["flags"]["settings"] == {"opt_level": "3"}
    repeat = ("build", "--from-manifest=dist", "--out=again")
    assert forked.invoke(*repeat)["native_key"] == built["native_key"]
    assert "--opt-level" in forked.refused(2, "bad-setting", *repeat, "--opt-level=1")
