import functools
import http.server
import shutil
import threading
import tomllib

import pytest

from tests.miniature import git
from tests.miniature.history import XLA_COMMIT
from tests.support.project import replace_in, snapshot


@pytest.fixture
def served(fork, tmp_path):
    """The fork over HTTP, on this machine."""
    git(fork.path, "update-server-info")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/fork/.git"
        server.shutdown()


@pytest.mark.parametrize("remote", [False, True])
def test_every_kind_of_ref_resolves(project, fork, served, remote):
    source, commits = served if remote else fork.path, fork.commits
    for ref, name in [
        ("jax-v0.4.35", "jax-v0.4.35"),
        ("0.4.34", "jax-v0.4.34"),
        ("v0.4.33", "jax-v0.4.33"),
        ("main", "jax-v0.8.1"),
        ("HEAD", "jax-v0.8.1"),
        (commits["the-fix"], "the-fix"),
        (commits["before-the-fix"][:9], "before-the-fix"),
    ]:
        assert (
            project.invoke("pin", f"--source={source}", f"--ref={ref}")["commit"] == commits[name]
        )
    for ref in ("no-such-branch", "9.9.9", "abcdef1", "e" * 40):
        assert ref in project.refused(2, "unknown-ref", "pin", f"--source={source}", f"--ref={ref}")

    lock = tomllib.loads((project.root / "configs/default.lock").read_text())
    assert (lock["format"], lock["commit"]) == (1, commits["before-the-fix"])
    assert (lock["version"], lock["xla"]["commit"]) == ("0.4.36", XLA_COMMIT)
    assert [clone.name for clone in project.home.glob("git/*.git")] == ["jax.git"]


def test_the_lock_holds_until_the_next_pin(project, fork):
    pinned = project.invoke("pin", f"--source={fork.path}", "--ref=main")["commit"]
    lock = (project.root / "configs/default.lock").read_bytes()
    moved = fork.commit({"jax/later.py": ""})

    assert project.invoke("patch")["commit"] == pinned
    assert project.invoke("build", "--dry-run", "--cpu")["commit"] == pinned
    assert project.invoke("patch", "--ref=main")["commit"] == moved
    assert (project.root / "configs/default.lock").read_bytes() == lock
    shutil.move(fork.path, fork.path.with_name("gone"))
    assert project.invoke("patch")["commit"] == pinned


def test_nightly_pins_again_on_each_run(project, fork):
    flags = ("--profile=nightly", f"--source={fork.path}")
    for name in ("a", "b"):
        newest = fork.commit({f"jax/{name}.py": ""})
        assert project.invoke("patch", *flags)["commit"] == newest
        assert newest in (project.root / "configs/nightly.lock").read_text()


def test_a_new_profile_gets_a_lock_and_an_edited_one_needs_a_pin(project, fork):
    profile = project.root / "configs/mine.toml"
    profile.write_text(f'ref = "main"\nsource = "{fork.path}"\n')
    first = project.invoke("patch", "--profile=mine")["commit"]
    fork.commit({"jax/later.py": ""})
    assert project.invoke("patch", "--profile=mine")["commit"] == first

    replace_in(profile, "main", "0.4.35")
    project.refused(2, "stale-lock", "patch", "--profile=mine")
    project.invoke("pin", "--profile=mine")
    assert project.invoke("patch", "--profile=mine")["commit"] == fork.commits["jax-v0.4.35"]


@pytest.mark.parametrize("kind", ["checkout", "--bare", "--depth=1"])
def test_a_source_is_only_read(project, fork, kind):
    source = fork.path
    if kind == "checkout":
        (source / "jax/constants.py").write_text("uncommitted")
    else:
        source = project.folder / "clone"
        git(project.folder, "clone", "--quiet", kind, fork.path.as_uri(), str(source))
    before = snapshot(source)
    project.invoke("pin", f"--source={source}", "--ref=main")
    project.invoke("build", "--dry-run", "--cpu")
    assert "ONE = 1" in (project.tree() / "jax/constants.py").read_text()
    assert snapshot(source) == before


def test_a_commit_must_be_in_the_source_that_is_named(project, upstream, fork):
    own = fork.commit({"jax/own.py": ""})
    project.invoke("pin", f"--source={fork.path}", "--ref=main")
    assert own in project.refused(2, "unknown-ref", "patch", f"--source={upstream.path}")


def test_credentials_reach_neither_the_lock_nor_a_message(project, served, closed_port):
    project.invoke("pin", f"--source={served.replace('//', '//me:hunter2@')}", "--ref=main")
    assert "hunter2" not in (project.root / "configs/default.lock").read_text() + project.said
    dead = f"--source=http://me:hunter2@127.0.0.1:{closed_port}/jax"
    assert "hunter2" not in project.refused(3, "source-unreachable", "pin", dead) + project.said


@pytest.mark.slow
def test_the_default_build_gives_up_on_a_host_that_never_answers(project, silent_port):
    project.env |= {
        "https_proxy": f"http://127.0.0.1:{silent_port}",
        "NO_PROXY": "",
        "no_proxy": "",
    }
    project.env |= {"GIT_CONFIG_GLOBAL": "/dev/null", "GIT_CONFIG_COUNT": "0"}
    message = project.refused(3, "source-unreachable", "build", "--cuda=12.4.0", "--cudnn=9.5.0")
    assert "github.com" in message and "no answer in 20 s" in message
    assert not project.dist.exists()


def test_a_folder_that_is_not_a_jax_repository_is_refused(project, fork):
    for source in (project.folder / "absent", project.root, fork.path / "jax"):
        project.refused(2, "source-unreachable", "pin", f"--source={source}", "--ref=main")
    fork.commit({"jax/version.py": ""})
    project.refused(2, "not-a-jax-tree", "pin", f"--source={fork.path}", "--ref=main")


def test_a_missing_git_is_reported(mini):
    mini.env["PATH"] = str(mini.folder)
    assert "git" in mini.refused(3, "tool-missing", "pin", "--ref=main")


@pytest.mark.parametrize(("old", "new"), [("0.4.35", "0.4.38"), ("before-the-fix", "the-fix")])
def test_a_pin_shows_old_and_new_and_goes_back_only_if_asked(mini, upstream, old, new):
    old, new = (upstream.commits.get(ref, ref) for ref in (old, new))
    (mini.root / "configs/lab.toml").write_text(f'ref = "{old}"\n')
    first = mini.invoke("pin", "--profile=lab")
    moved = mini.run_task("pin", "--profile=lab", f"--ref={new}")
    assert f"was        {first['version']} at {first['commit'][:9]}" in moved.stdout
    before = (mini.root / "configs/lab.lock").read_text()
    assert first["commit"][:9] in mini.refused(2, "pin-goes-back", "pin", "--profile=lab")
    assert (mini.root / "configs/lab.lock").read_text() == before
    back = mini.invoke("pin", "--profile=lab", f"--ref={old}")
    assert back["commit"] == first["commit"] != back["previous"]["commit"]
