"""Builds that fail early, or finish in spite of faults. With real Bazel."""

import re
import signal
import time
from pathlib import Path

import pytest

from tests import rig
from tests.miniature import git
from tests.miniature.history import SOLVER, XLA_COMMIT
from tests.support.file_server import answer
from tests.support.namespaces import with_small_home
from tests.support.project import XLA_LEVEL, findings, origins, replace_in, snapshot, write_script


def wrapped_compiler(project, on_compile):
    """Runs a shell command before each compile of the miniature's sources."""
    script = f'case "$*" in *" -c "*xla/*|*" -c "*jaxlib/*) {on_compile};; esac\n'
    script += f'exec {rig.COMPILERS}/bin/clang "$@"'
    project.env["JAXKILN_COMPILER"] = str(write_script(project.folder / "cc/clang", script))


def appended(fork, name, text):
    return {name: git(fork.path, "show", f"HEAD:{name}") + text}


def test_a_killed_compiler_is_retried_with_fewer_jobs(forked):
    wrapped_compiler(forked, f"exec 9> {forked.folder}/busy; flock -n 9 || kill -9 $$; sleep 1")
    result = forked.invoke("build", "--jobs=2")
    assert origins(result) == ["built"]
    assert "--jobs=1" in findings(result)["compiler-oom-killed"]["remedy"]
    assert result["toolchain"]["jobs"] == 1  # the manifest has the plan that ran
    planned = forked.invoke("build", "--dry-run", "--rebuild")
    assert planned["jobs"] == 1 and "earlier build" in planned["jobs_reason"]


def test_a_server_that_runs_out_of_heap_is_retried_with_more(forked, fork):
    fork.commit(
        appended(fork, ".bazelrc", "startup --host_jvm_args=-Xmx96m\n")
        | appended(fork, "jaxlib/BUILD", 'HOG = len("x" * 200000000)\n')
    )
    result = forked.invoke("build")
    assert "with a heap of" in findings(result)["bazel-server-crashed"]["remedy"]
    assert "-Xmx" in str(forked.invoke("build", "--dry-run", "--rebuild")["commands"])
    assert forked.leftovers() == []


def test_a_download_that_fails_for_a_while(forked, fork, upstream, server):
    path = f"/{XLA_COMMIT}.tar.gz"
    server.files[path] = (upstream.path.parent / path[1:]).read_bytes()
    server.faults[path] += [answer(200, b"cut", **{"Content-Length": "9999"}), answer(503)]
    pin = "third_party/xla/workspace.bzl"
    fork.commit(
        {
            pin: git(fork.path, "show", f"HEAD:{pin}").replace(
                upstream.path.parent.as_uri(), server.url
            )
        }
    )
    # Without this, Bazel's own retries take a minute before ours are needed.
    result = forked.invoke(
        "build", "--bazel-options=--experimental_repository_downloader_retries=0"
    )
    assert origins(result) == ["built"] and "download-failed" in findings(result)
    assert len(list(forked.home.glob("cache/repository/*/*/*/file"))) == 1


@pytest.mark.parametrize("version", ["0.4.35", "0.8.1"])
def test_patched_files_are_compiled_first_and_an_error_is_never_retried(forked, version):
    forked.env["JAXKILN_REF"] = version
    forked.add_patch("xla/level.patch", XLA_LEVEL.replace("return 3", "return nope"))
    error = forked.invoke("build", code=1)
    assert error["error"]["cause"] == "build-failed"
    assert error["findings"][0]["cause"] == "undeclared-name"
    assert re.search("undeclared identifier 'nope'|nope.* not declared", error["error"]["message"])
    assert error["error"]["remedy"] in forked.said and len(error["error"]["remedy"]) > 10
    root = error["findings"][0]
    assert (root["owner"], root["repository"]) == ("patch", "xla")
    assert "level.patch" in error["error"]["remedy"]
    assert Path(error["log"]).read_text().count("Build did NOT complete") == 1
    assert "Compiling jaxlib" not in forked.said and "trying again" not in forked.said

    forked.add_patch("xla/level.patch", XLA_LEVEL)
    log = Path(forked.invoke("build")["log"]).read_text()
    early, main = log.rsplit("build/build.py", 1)
    assert "compilation_outputs" in early and re.search(r"xla//:xla\b", early)
    assert "discarding analysis cache" not in log and "Starting local Bazel server" not in main
    assert "(0 packages loaded, 0 targets configured)" in main


def test_a_broken_jax_wheel_stops_the_compiler(forked):
    wrapped_compiler(forked, f"sleep 300 # {forked.home}\n")
    replace_in(forked.tree() / "setup.py", "setup(", "raise SystemExit('error: broken'); setup(")
    forked.invoke("patch.new", "--name=broken")
    assert "jax wheel" in forked.refused(1, "build-failed", "build")
    assert forked.leftovers() == []


def test_a_disk_that_fills_up(forked, fork):
    trigger, filler = forked.folder / "fill", forked.home / "filler"
    wrapped_compiler(forked, f"[ ! -e {trigger} ] || cat /dev/zero >> {filler}")
    with with_small_home(forked, 200) as root:
        forked.invoke("build")
        earlier = snapshot(forked.dist)
        fork.commit(appended(fork, SOLVER, "int more;\n"))
        trigger.touch()
        for _ in ("during the build", "before the next"):
            forked.refused(3, "disk-full", "build")
            assert snapshot(forked.dist) == earlier and forked.leftovers() == []
        trigger.unlink()
        (root / filler.relative_to("/")).unlink()
        assert origins(forked.invoke("build")) == ["built"]


def test_after_ctrl_c_or_sigkill_at_each_step_the_next_run_goes_on(forked, fork):
    hold, calls = forked.folder / "hold", forked.folder / "calls"
    waits = (
        f'case "$*" in *solver*) while [ -e {hold} ]; do echo held > {hold}; sleep 0.1; done;; esac'
    )
    wrapped_compiler(forked, f'echo "$*" >> {calls}; {waits}')
    forked.invoke("build")
    earlier = snapshot(forked.dist)
    fork.commit(appended(fork, SOLVER, "int more;\n"))
    forked.add_patch("xla/level.patch", XLA_LEVEL)

    hold.touch()
    steps = ["applied", "jobs", "Log:", "Building jax", "Compiling the patched", "Compiling jaxlib"]
    for step, stop in [
        *((step, signal.SIGKILL) for step in steps),
        (None, signal.SIGKILL),
        (None, signal.SIGINT),
    ]:
        with forked.start("build") as build:
            assert any(line.startswith(step or "Compiling jaxlib") for line in build.stderr)
            hold.write_text("")
            while step is None and not hold.read_text():
                assert build.poll() is None
                time.sleep(0.02)
            build.send_signal(stop)
            assert build.wait() == (130 if stop == signal.SIGINT else -stop)
        assert snapshot(forked.dist) == earlier
    assert forked.leftovers() == []

    hold.unlink()
    calls.unlink()
    assert origins(forked.invoke("build")) == ["built"] and "level.cc" not in calls.read_text()
    python = forked.pip_install(forked.folder / "venv", "--no-index", *forked.dist.glob("*.whl"))
    assert forked.evaluate(python, "jax.xla_level()") == 3
