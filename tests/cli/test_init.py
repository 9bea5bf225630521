"""What `init` writes for each kind of profile, and the shell steps of the workflows."""

import os
import shutil

import pytest
import yaml

from tests import rig
from tests.miniature import git
from tests.support.project import REPOSITORY, TYPENAME, write_script

ALWAYS = {
    *("README.md", "kiln", "kiln.cmd", "jaxkiln.txt", "tasks.py", "noxfile.py"),
    *(
        ".gitignore",
        ".gitattributes",
        ".github/workflows/pull-request.yml",
        ".github/workflows/tables.yml",
    ),
}
NIGHTLY = {".github/workflows/nightly.yml", ".github/actionlint.yaml"}
BESIDE_THOSE = {
    "quick": {"configs/quick.lock", "patches/jax/.gitkeep"},
    "cpu": {"configs/cpu.lock", f"patches/jax/{TYPENAME}"},
    "nightly": {"configs/nightly.lock", "patches/jax/.gitkeep", *NIGHTLY},
    "jetson-orin": {"patches/jax/.gitkeep"},
    "tensorflow": {"patches/tensorflow/.gitkeep"},
}


@pytest.fixture
def empty(project):
    shutil.rmtree(project.root)
    project.root.mkdir()
    shutil.copy(REPOSITORY / "tasks.py", project.root)  # by which the tests start a task
    return project


def run_step(project, workflow, job, name):
    """Run a step's script as GitHub does."""
    flow = yaml.safe_load((project.root / ".github/workflows" / workflow).read_text())
    (script,) = (step["run"] for step in flow["jobs"][job]["steps"] if name in step.get("name", ""))
    env = project.env | flow["env"] | {"RUNNER_TEMP": str(project.folder)}
    return project.execute("bash", "-e", "-c", script, env=env)


@pytest.mark.parametrize("profile", BESIDE_THOSE)
def test_only_what_the_profile_needs_is_written(empty, tools, profile):
    done = empty.invoke("init", f"--profile={profile}")
    expected = {*ALWAYS, f"configs/{profile}.toml", *BESIDE_THOSE[profile]}
    assert {*done["written"], *done["kept"]} == expected
    assert empty.invoke("init")["written"] == []
    git(empty.root, "init", "--quiet")
    linters = rig.ROOT / "actionlint/bin"
    linted = empty.execute(linters / "actionlint", f"-shellcheck={linters}/shellcheck")
    assert linted.returncode == 0, linted.stdout + linted.stderr


def test_the_only_profile_is_the_default_and_one_of_several_must_be_named(empty):
    empty.refused(2, "unknown-profile", "init", "--profile=quik")
    assert [file.name for file in empty.root.glob("[!_]*")] == ["tasks.py"]
    assert empty.invoke("init")["profile"] == "quick"
    assert "0.10.2" in empty.run_task("build", "--dry-run").stdout
    empty.invoke("init", "--profile=cpu")
    assert "cpu, quick" in empty.refused(2, "usage", "build", "--dry-run")


def test_the_nightly_workflow_follows_a_profile_of_ones_own(empty):
    (empty.root / "configs").mkdir()
    (empty.root / "configs/lab.toml").write_text('ref = "main"\nrepin = true\npython = "3.13-ft"\n')
    assert "configs/lab.toml" in empty.invoke("init")["kept"]
    text = (empty.root / ".github/workflows/nightly.yml").read_text()
    assert yaml.safe_load(text)["env"] == {"JAXKILN_PROFILE": "lab", "WHEEL_PYTHONS": "3.13t"}
    assert "gpu" not in text


def test_a_failed_nights_logs_are_collected_and_no_older_ones(empty):
    empty.invoke("init", "--profile=nightly")
    (empty.home / "logs").mkdir(parents=True)
    for time, file in enumerate(("home/logs/old.log", "started", "home/logs/new.log")):
        (empty.folder / file).touch()
        os.utime(empty.folder / file, (time, time))
    assert run_step(empty, "nightly.yml", "nightly", "Collect the logs").returncode == 0
    assert [file.name for file in empty.root.glob("reports/logs/*")] == ["new.log"]


def test_only_a_changed_lock_is_proposed(empty):
    """With real git, and a stand-in for gh."""
    empty.invoke("init", "--profile=nightly")
    origin, night = empty.folder / "origin", empty.folder / "night"
    git(empty.folder, "init", "--quiet", "--bare", "origin")
    for words in (["init"], ["add", "."], ["commit", "-mAll"], ["remote", "add", "origin", origin]):
        git(empty.root, *words)
    gh = write_script(empty.folder / "bin/gh", f'echo "$2" >> "{empty.folder}/asked"')
    empty.env |= {"PATH": f"{gh.parent}:{empty.env['PATH']}", "GITHUB_REF_NAME": "main"}
    shutil.copytree(empty.root / "configs", night / "configs")
    (night / "configs/nightly.toml").write_text("# not the lock")

    assert run_step(empty, "nightly.yml", "propose", "pull request").returncode == 0
    assert not git(origin, "for-each-ref")
    (night / "configs/nightly.lock").write_text("# new")
    assert run_step(empty, "nightly.yml", "propose", "pull request").returncode == 0
    changed = git(origin, "show", "--format=", "--name-only", "nightly-lock/main")
    assert changed.split() == ["configs/nightly.lock"]
    assert (empty.folder / "asked").read_text().split() == ["list", "create"]
