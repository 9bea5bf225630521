"""A few kills at random points, and eight builds at once. `nox -s speed -- kills` does more."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack

import pytest

from tests import rig
from tests.speed._miniature import Miniature
from tests.speed._wholeness import half_written, litter
from tests.support.project import REPOSITORY, origins

KILLS = {"build": 6, "pin patch fetch": 5, "patch.new patch.refresh install purge clean verify": 3}


@pytest.mark.parametrize(("tasks", "kills"), KILLS.items())
def test_a_kill_damages_no_file_and_the_next_run_succeeds(tools, tasks, kills):
    argv = [sys.executable, "-m", "tests.speed.kills", f"--kills={kills}", *tasks.split()]
    env = os.environ | {"JAXKILN_RIG": str(rig.ROOT)}
    done = subprocess.run(argv, cwd=REPOSITORY, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert all(f"{task}: {kills} kills" in done.stdout for task in tasks.split())


@pytest.fixture
def miniature(tools, tmp_path):
    return Miniature(tmp_path)


def test_eight_builds_at_once_from_an_empty_home(miniature):
    """Each profile, key and output folder is shared by several, and there is no clone yet."""
    project, older = miniature.project, miniature.head
    commits = [older, miniature.move(native=True)]
    for name in "abc":
        miniature.add_profile(name)
    asked = [("abc"[n % 3], commits[n % 2], "shared" if n < 4 else f"own-{n}") for n in range(8)]
    with ExitStack() as stack:
        builds = [
            stack.enter_context(
                project.start("build", "--json", f"--profile={p}", f"--ref={c}", f"--out={o}")
            )
            for p, c, o in asked
        ]
        said = [build.communicate() for build in builds]
    assert [build.returncode for build in builds] == [0] * 8, [stderr for _, stderr in said]
    results = [json.loads(stdout) for stdout, _ in said]
    assert [result["commit"] for result in results] == [commit for _, commit, _ in asked]
    compiled = [result["commit"] for result in results if origins(result) == ["built"]]
    assert sorted(compiled) == sorted(commits)
    assert half_written(project.home, project.root) == litter(project.home, project.root) == []
    numbers = {older: miniature.python - 1, miniature.head: miniature.python}
    for out, commit in {out: commit for _, commit, out in asked}.items():
        if out == "shared":
            commit = json.loads((project.root / out / "manifest.json").read_text())["commit"]
        miniature.python = miniature.native = numbers[commit]
        miniature.check_set(project.root / out)


def test_the_checker_finds_truncated_files_and_a_broken_packer_is_repaired(miniature):
    project = miniature.project
    project.invoke("build")
    stored = ("store/*/*.json", "store/*/*/*.whl", "cache/jax/*/*/*.whl", "work/*/jax.json")
    files = [next(project.home.glob(pattern)) for pattern in stored]
    for file in (*files, *project.dist.iterdir(), project.root / "configs/mini.lock"):
        whole = file.read_bytes()
        file.write_bytes(whole[: len(whole) // 4].rstrip())
        assert file.name in str(half_written(project.home, project.root))
        file.write_bytes(whole)
    assert half_written(project.home, project.root) == litter(project.home, project.root) == []
    (project.home / "git/jax.git/shallow.lock").touch()
    assert "shallow.lock" in str(litter(project.home))

    packer = project.home / "work/mini/packer"
    shutil.rmtree(next(packer.glob("lib/*/site-packages/setuptools")))
    assert "packer" in str(half_written(project.home))
    (packer / "unfinished").touch()
    miniature.move()
    project.invoke("build", "--ref=topic")
    miniature.check_set(project.dist)
    assert half_written(project.home) == [] and not (packer / "unfinished").exists()
