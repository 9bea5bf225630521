"""A JAXKILN_HOME in which Bazel cannot work."""

import sys

import pytest

from jaxkiln.build.dry_run import dry_run
from jaxkiln.config import fallback_workdir, paths
from jaxkiln.config.loading import load_request
from jaxkiln.model.workdir import suits_bazel
from jaxkiln.util.errors import HostError, InputError
from tests.support.project import write_script


@pytest.fixture(autouse=True)
def home(own_home, tmp_path, monkeypatch):
    monkeypatch.setenv("JAXKILN_HOME", str(tmp_path / "Zoë"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "Zoë"


def work(**flags):
    return paths.workdir(load_request(flags))


def test_only_what_bazel_runs_in_leaves_the_home(home, tmp_path):
    assert work(profile="quick").root == home / "work/quick"
    assert work().root.is_relative_to(tmp_path / "cache") and not (tmp_path / "cache").exists()
    moved = paths.make_workdir(load_request({}))
    assert moved.root.is_relative_to(tmp_path / "cache") and not moved.installs_bazel
    assert moved.root.parents[1].stat().st_mode & 0o077 == 0
    assert paths.work_folders() == [home / "work", moved.root.parent]
    seen = moved.for_bazel(moved.disk_cache)
    assert suits_bazel(seen) and seen.resolve() == home / "cache/actions"


@pytest.mark.skipif(sys.platform != "linux", reason="the cache folder is XDG's")
def test_a_user_whose_own_folder_has_an_accent(home, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(home / ".cache"))
    assert str(fallback_workdir.folder_for(home).parent) == "/var/tmp"
    monkeypatch.setenv("JAXKILN_WORK_ROOT", str(tmp_path / "disk"))
    assert work().installs_bazel and work().bazel_install.is_relative_to(tmp_path / "disk")
    monkeypatch.setenv("JAXKILN_WORK_ROOT", str(tmp_path / "a b"))
    with pytest.raises(InputError, match="JAXKILN_WORK_ROOT"):
        work()


@pytest.mark.parametrize("own_root", [False, True])
def test_bazel_unpacks_itself_at_a_plain_path(home, tmp_path, monkeypatch, own_root):
    monkeypatch.setenv("HOME", str(home))
    body = "echo bazel 6.5.0" + ("  # --output_user_root=/conda" if own_root else "")
    bazel = write_script(tmp_path / "bazel", body)
    argv = dry_run(load_request({"profile": "cpu", "bazel": str(bazel)})).compile.build.argv
    option = f"--bazel_startup_options=--output_user_root={work(profile='cpu').bazel_install}"
    assert f"--bazel_path={bazel}" in argv and (option in argv) != own_root


@pytest.mark.parametrize("kind", ["link", "open"])
def test_a_folder_that_others_could_change_is_not_used(home, tmp_path, kind):
    (folder := fallback_workdir.folder_for(home)).parent.mkdir()
    if kind == "link":
        folder.symlink_to(tmp_path)
    else:
        folder.mkdir()
        folder.chmod(0o777)
    with pytest.raises(HostError, match="not yours alone"):
        work()
    assert paths.work_folders() == [home / "work"]


@pytest.mark.parametrize("name", ["lab", "büro", "日本"])
def test_a_profiles_folder_has_no_accent(tmp_path, name):
    root = tmp_path / paths.folder_name(name)
    assert suits_bazel(root) and paths.profile_of(root) == name


@pytest.mark.parametrize("task", [["doctor"], ["versions"], ["build", "--dry-run"]])
def test_a_task_that_only_looks_makes_no_fallback_folder(project, task):
    project.env["JAXKILN_HOME"] = str(project.folder / "a home")
    project.env["JAXKILN_WORK_ROOT"] = str(project.folder / "disk")
    assert "commit" in project.run_task(*task, "--json").stdout
    assert not (project.folder / "disk").exists()
