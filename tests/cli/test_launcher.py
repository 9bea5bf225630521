"""./kiln on a system as old as JetPack 5: Python 3.8 without pip or distutils, and git 2.25."""

import json
import shutil
import sys
import tarfile

import platformdirs
import pytest

from jaxkiln.index.settings import read_settings
from jaxkiln.source import contents
from jaxkiln.util.git import Git
from tests import rig
from tests.cli.test_front_ends import copy_of_repository
from tests.miniature import git
from tests.support.project import REPOSITORY

UNSUPPORTED = "python-version-unsupported"
UV_RELEASES = "https://github.com/astral-sh/python-build-standalone/releases/download"


@pytest.fixture
def old(project, tools):
    """A user who has no other Python, and whose mirror of uv's Pythons is empty."""
    system, user = project.folder / "system", project.folder / "user"
    project.execute(rig.OLDEST / "python3", "-m", "venv", "--without-pip", system, check=True)
    hidden = "import sys; sys.modules['distutils'] = None\n"
    (system / "lib/python3.8/site-packages/stock.pth").write_text(hidden)
    (system / "bin/git").symlink_to(rig.OLDEST / "git")
    user.mkdir()
    elsewhere = ("PYENV", "CONDA_PREFIX", "MAMBA", "XDG_DATA", "UV_PYTHON")
    project.env = {k: v for k, v in project.env.items() if not k.startswith(elsewhere)}
    project.env |= {
        "HOME": str(user),
        "PATH": str(system / "bin"),
        "PIP_INDEX_URL": read_settings().indexes[0],
        "PIP_CACHE_DIR": platformdirs.user_cache_dir("pip"),
        "UV_CACHE_DIR": project.uv("cache", "dir").strip(),
        "UV_PYTHON_INSTALL_MIRROR": (project.folder / "mirror").as_uri(),
        "GIT_ALLOW_PROTOCOL": "file",
    }
    return project


def without_jaxkiln(project, name):
    """Start a launcher whose set-up ends as soon as it has a Python."""
    (folder := project.folder / name).mkdir(exist_ok=True)
    (folder / "jaxkiln.txt").write_text("--no-such-option")
    done = project.execute(shutil.copy(REPOSITORY / "kiln", folder), "--json")
    assert done.returncode == 3 and "Traceback" not in done.stderr, done.stderr
    return json.loads(done.stdout)["error"]["cause"], done.stderr


def make_mirror(project, prefix):
    """uv checks each archive against a list, so a mirror of our own needs its own list too."""
    (mirror := project.folder / "mirror").mkdir()
    with tarfile.open(mirror / "python.tar", "w") as archive:
        archive.add(prefix, "python", filter=lambda f: None if "__pycache__" in f.name else f)
    entry = {"name": "cpython", "major": 3, "minor": 12, "patch": 0, "os": "linux", "libc": "gnu"}
    entry |= {"arch": {"family": "x86_64"}, "url": f"{UV_RELEASES}/python.tar"}
    (mirror / "list.json").write_text(json.dumps({"cpython-3.12.0-linux-x86_64-gnu": entry}))
    project.env["UV_PYTHON_DOWNLOADS_JSON_URL"] = (mirror / "list.json").as_uri()


def test_a_fresh_clone_obtains_a_python_and_sets_itself_up_once_for_any_front_end(old):
    clone = copy_of_repository(old.folder / "fresh clone")
    foreign = old.folder / "foreign/bin"
    old.uv("venv", f"--python={rig.OLDEST}/python3", foreign.parent)
    old.uv("pip", "install", f"--python={foreign.parent}", "invoke", "nox")

    flags = ("build", "--profile=quick", f"--patches={old.patches}", "--json")
    first = old.execute(foreign / "invoke", *flags, cwd=clone)
    assert first.returncode == 0 and "from conda-forge" in first.stderr, first.stderr
    assert all((clone / "dist" / w["file"]).exists() for w in json.loads(first.stdout)["wheels"])
    for argv in ((clone / "kiln", "patch.check", flags[1]), (foreign / "nox", "-s", "cpu_smoke")):
        done = old.execute(*argv, cwd=clone)
        assert done.returncode == 0 and "Setting up" not in done.stderr, done.stderr

    make_mirror(old, old.home / "python/conda-forge")
    old.env["JAXKILN_HOME"] = str(old.folder / "other home")
    _, said = without_jaxkiln(old, "with a mirror")
    assert f"Using {old.folder}/other home/python/uv/" in said and "conda-forge" not in said, said


def test_an_installed_python_is_found_and_without_one_the_remedy_is_given(old, closed_port):
    old.env["PIP_INDEX_URL"] = f"http://me:SECRET@127.0.0.1:{closed_port}"
    cause, said = without_jaxkiln(old, "mine")
    assert cause == UNSUPPORTED and "CONDA_CHANNEL_ALIAS" in said and "SECRET" not in said

    (versions := old.folder / "user/.pyenv/versions").mkdir(parents=True)
    (versions / "3.08").symlink_to(rig.OLDEST.parent)
    (versions / "new").symlink_to(sys.base_prefix)
    assert f"Using {versions}/new/" in without_jaxkiln(old, "mine")[1]


def test_a_venv_of_an_old_python_is_left_alone(old):
    venv = shutil.copytree(old.folder / "system", old.folder / "mine/.venv", symlinks=True)
    cause, said = without_jaxkiln(old, "mine")
    assert cause == UNSUPPORTED and "rename" in said and (venv / "bin/git").exists()


@pytest.mark.parametrize("is_old", [True, False], ids=["oldest", "installed"])
def test_git_lists_what_a_merge_changes_against_its_first_parent(fork, tools, monkeypatch, is_old):
    start = fork.commit({"before": ""})
    git(fork.path, "checkout", "--quiet", "-b", "side")
    fork.commit({"on-the-side": ""})
    git(fork.path, "checkout", "--quiet", "-")
    fork.commit({"on-the-line": ""})
    git(fork.path, "merge", "--quiet", "--no-edit", "side")
    if is_old:
        monkeypatch.setenv("PATH", str(rig.OLDEST))
    line = contents.first_parents(Git(fork.path), "HEAD", start)
    assert [commit.files for commit in line] == [("on-the-line",), ("on-the-side",)]
    assert contents.describe(Git(fork.path), "HEAD") == line[1] and len(line[1].parents) == 2


def test_the_oldest_git_merges_a_patch_three_ways(fork, tools, monkeypatch):
    base = fork.commit({"file": "1\n2\n3\n4\n"})
    diff = git(fork.path, "diff", base, fork.commit({"file": "1\n2\n3\nfour\n"}))
    moved = fork.commit({"file": "one\n2\n3\n4\n"})
    monkeypatch.setenv("PATH", str(rig.OLDEST))
    with Git(fork.path).staging(moved) as index:
        assert index.apply("--cached", "--3way", diff=diff.encode()).ok
        assert index.read(index.write_tree(), "file") == b"one\n2\n3\nfour\n"
    assert (fork.path / "file").read_text() == "one\n2\n3\n4\n"
