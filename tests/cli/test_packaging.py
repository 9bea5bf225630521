"""jaxkiln installed outside its checkout, and the repository that `init` starts."""

import json
import os
import re
import shutil
import subprocess
import tempfile
import tomllib
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import jaxkiln
from jaxkiln.index.settings import read_settings
from tests import rig
from tests.cli.test_front_ends import copy_of_repository
from tests.miniature import git
from tests.support.made_wheels import make_wheel
from tests.support.project import BIN, REPOSITORY, TYPENAME

NOBODY = 65534


@pytest.fixture
def source(project):
    folder = copy_of_repository(project.folder / "source")
    git(folder, "init", "--quiet")
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--message=All")
    return folder


def test_from_a_wheel_with_uv_on_the_newest_python_as_a_user_who_is_not_root(
    project, source, tools
):
    # Outside pytest's folders, which only their owner may enter.
    with tempfile.TemporaryDirectory(prefix="jaxkiln é ") as name:
        folder = Path(name)
        folder.chmod(0o755)
        python = shutil.copytree(rig.PYTHON.parents[1], folder / "python", symlinks=True)
        project.uv("build", "--wheel", f"--out-dir={project.folder}", source)
        packed = zipfile.ZipFile(next(project.folder.glob("*.whl"))).namelist()
        assert "jaxkiln/_bundled/kiln.lock" in packed
        assert not [name for name in packed if re.search("/(tests|tool|speed)/", name)]
        project.uv("venv", f"--python={python}/bin/{rig.PYTHON.name}", folder / "venv")
        project.uv("pip", "install", f"--python={folder}/venv", *project.folder.glob("*.whl"))
        (here := folder / "empty").mkdir()
        user = {}
        if os.geteuid() == 0:
            os.chown(here, NOBODY, NOBODY)
            user = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
        env = {
            k: v
            for k, v in project.env.items()
            if not re.search("JAXKILN_HOME|XDG|CACHE|TMPDIR", k)
        }
        env |= read_settings().uv_environment() | {"HOME": str(here), "PATH": "/usr/bin:/bin"}
        for words in (["build", "--profile=quick"], ["verify"]):
            done = project.execute(folder / "venv/bin/jaxkiln", *words, cwd=here, env=env, **user)
            assert done.returncode == 0, done.stderr
        assert "cpu_smoke passed" in done.stdout and any(here.glob("dist/jaxlib-*-cp313-*.whl"))


def test_from_a_git_url_with_pip_and_on_to_a_repository_of_ones_own(
    project, source, upstream, tools
):
    installed = project.pip_install(project.folder / "venv", f"git+{source.as_uri()}").parent
    (here := project.folder / "mine").mkdir()

    def run(program, *words):
        done = project.execute(program, *words, cwd=here)
        assert done.returncode == 0, done.stderr
        return done.stdout

    run(installed / "jaxkiln", "pin", f"--source={upstream.path}", "--ref=0.4.35")
    (
        Path(json.loads(run(installed / "jaxkiln", "patch", "--json"))["tree"]) / "jax/mine.py"
    ).touch()
    run(installed / "jaxkiln", "patch.new", "--name=mine")
    started = json.loads(run(installed / "jaxkiln", "init", "--json"))
    assert started["kept"] == ["configs/default.lock", f"patches/jax/{TYPENAME}"]
    commit = git(source, "rev-parse", "HEAD").strip()
    assert f"jaxkiln @ git+{source.as_uri()}@{commit}" in (here / "jaxkiln.txt").read_text()
    assert json.loads(run(installed / "jaxkiln", "init", "--json"))["written"] == []

    (quick := project.folder / "quick").mkdir()
    mine, here = next(here.glob("patches/jax/*mine*")), quick
    run(installed / "jaxkiln", "init")
    shutil.copy(mine, here / "patches/jax")
    assert run(installed / "jaxkiln", "patch.check") == "No conflict for quick.\n"
    run(installed / "invoke", "build")
    run(installed / "nox", "-s", "cpu_smoke")
    assert "+p" in next(here.glob("dist/jax-*.whl")).name
    assert "nightly.yml" in run(installed / "jaxkiln", "init", "--profile=nightly")


@pytest.mark.slow
def test_the_launcher_of_a_started_repository_installs_what_jaxkiln_txt_names(project):
    """Here that is a stand-in: the tests above install the real one."""
    (here := project.folder / "mine").mkdir()
    shutil.copytree(
        project.root / "configs", here / "configs", ignore=shutil.ignore_patterns("*.lock")
    )
    assert project.execute(BIN / "jaxkiln", "init", cwd=here).returncode == 0
    assert not any(here.glob("configs/*.lock"))
    wheel = make_wheel(
        project.folder, "jaxkiln", "9", files={"jaxkiln/__main__.py": b"print('the named one')"}
    )
    (here / "jaxkiln.txt").write_text(f"jaxkiln @ {wheel.as_uri()}\n")
    assert project.execute(here / "kiln", "--list", cwd=here).stdout == "the named one\n"


def test_version_completion_and_a_reader_that_stops_early(project):
    assert project.run_task("--version").stdout == f"jaxkiln {jaxkiln.__version__}\n"
    script = project.run_task("--print-completion-script=bash").stdout
    ask = 'COMP_WORDS=(jaxkiln {}); _complete_jaxkiln jaxkiln {}; echo "${{COMPREPLY[@]}}"'
    project.env["PATH"] += f":{BIN}"
    for typed, offered in (("bis", "bisect"), ("build --cudnn-", "--cudnn-path")):
        done = project.execute("bash", "-c", script + ask.format(typed, typed.split()[-1]))
        assert done.stdout == f"{offered}\n"
    for words in (["--help"], ["versions"]):
        with subprocess.Popen(
            [BIN / "jaxkiln", *words], stdout=-1, stderr=-1, env=project.env
        ) as task:
            task.stdout.close()
            assert task.stderr.read() == b""


def test_the_launchers_lock_has_a_fitting_version_of_every_dependency():
    lines = (REPOSITORY / "kiln.lock").read_text().splitlines()
    locked = [Requirement(line) for line in lines if not line.startswith("#")]
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    for needed in map(Requirement, project["dependencies"]):
        versions = [next(iter(r.specifier)).version for r in locked if r.name == needed.name]
        assert versions and all(map(needed.specifier.contains, versions)), "./kiln nox -s lock"
