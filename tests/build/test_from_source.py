"""Full builds of the miniature upstream, through real Bazel and real compilers."""

import hashlib
import json
import re
import shlex
import shutil
import signal
import time
import zipfile
from pathlib import Path

import pytest

from tests import rig
from tests.doctor.test_examine import lay_out
from tests.miniature import git
from tests.support.nvidia.files import cudnn_header, toolkit_archives
from tests.support.project import XLA_LEVEL, snapshot, write_script

pytestmark = pytest.mark.usefixtures("tools")

PLUGIN_SET = ["jax", "jaxlib", "jax-cuda12-plugin", "jax-cuda12-pjrt"]
ERAS = {
    "monolithic": "0.4.13",
    "plugin-flags": "0.4.30",
    "hermetic-flags": "0.4.35",
    "subcommand-run": "0.4.38",
    "subcommand-build": "0.8.1",
}


def installed(project):
    """The set's own wheels; its NVIDIA packages are gigabytes."""
    return project.pip_install(project.folder / "venv", "--no-index", *project.dist.glob("*.whl"))


def architectures(project, wheel):
    with zipfile.ZipFile(project.dist / wheel["file"]) as archive:
        member = next(name for name in archive.namelist() if name.endswith(".fatbin"))
        fatbin = archive.extract(member, project.folder)
    return set(re.findall(r"sm_\d+", project.execute("cuobjdump", "--list-elf", fatbin).stdout))


@pytest.mark.parametrize("era", ERAS)
def test_each_era_builds_a_cuda_set_that_computes(mini, upstream, era):
    mini.add_patch("xla/level.patch", XLA_LEVEL)
    # Each of these would change the version or the inputs, if it got through.
    mini.env |= {"JAX_NIGHTLY": "1", "WHEEL_VERSION_SUFFIX": ".dev1", "LOCAL_CUDA_PATH": "/absent"}
    flags = (f"--ref={ERAS[era]}", "--compute=8.6", "--jobs=2")
    planned = mini.invoke("build", "--dry-run", *flags)
    result = mini.invoke("build", *flags)

    manifest = json.loads((mini.dist / "manifest.json").read_text())
    assert manifest.items() <= result.items()
    assert (manifest["format"], manifest["era"]) == (1, era)
    assert manifest["commit"] == upstream.commits[f"jax-v{ERAS[era]}"]
    assert manifest["native_key"] == planned["native_key"]
    wheels = manifest["wheels"]
    assert [w["name"] for w in wheels] == PLUGIN_SET[: 2 if era == "monolithic" else 4]
    for wheel in wheels:
        content = (mini.dist / wheel["file"]).read_bytes()
        assert (wheel["sha256"], wheel["origin"]) == (hashlib.sha256(content).hexdigest(), "built")
        assert wheel["version"].startswith(f"{ERAS[era]}+")
    assert architectures(mini, wheels[-1]) == {"sm_86"}
    assert "nvidia-cudnn-cu12==9.5.0.50" in (mini.dist / "requirements.txt").read_text()

    log = Path(result["log"]).read_text()
    assert all(f"$ {shlex.join(command['argv'])}\n" in log for command in planned["commands"][:-1])
    assert "Build completed successfully" in log
    assert re.search(r"\d+ / \d+ actions, \d:\d\d:\d\d elapsed", mini.said)
    assert "\x1b" not in mini.said and "\r" not in mini.said
    assert mini.leftovers() == []

    computed = mini.evaluate(installed(mini), "[jax.singular_values([3, -4]), jax.xla_level()]")
    assert computed == [[3, 4], 3]


@pytest.mark.parametrize("compiler", ["clang", "gcc"])
def test_the_compiler_rejects_the_source_without_our_patch(mini, compiler):
    mini.env |= {"JAXKILN_REF": "0.4.35", "JAXKILN_COMPILER": compiler}
    mini.invoke("build", "--profile=cpu")
    python = mini.pip_install(
        mini.folder / "venv", "--no-index", "-r", mini.dist / "requirements.txt"
    )
    assert mini.evaluate(python, "[jax.singular_values([-2]), jax.xla_level()]") == [[2], 2]
    good_set = snapshot(mini.dist)

    shutil.rmtree(mini.patches / "jax")
    message = mini.refused(1, "missing-typename", "build", "--profile=cpu")
    assert "solver_kernels_ffi.cc" in message and "typename" in message
    assert snapshot(mini.dist) == good_set


def test_the_headline_command_builds_the_lock_and_names_an_unsupported_version(project, fork):
    git(fork.path, "checkout", "--quiet", "-b", "topic", fork.commits["the-fix"])
    project.invoke("pin", f"--source={fork.path}", "--ref=topic")
    fork.commit({"jax/later.py": ""})
    write_script(project.folder / "no-gpu/nvidia-smi", "exit 9")
    project.env["PATH"] = f"{project.folder}/no-gpu:{project.env['PATH']}"

    result = project.invoke("build", "--cuda=12.4.0", "--cudnn=9.5.0")
    assert result["commit"] == fork.commits["the-fix"]
    # Upstream's list, less the two that nvcc 12.4 would refuse.
    assert architectures(project, result["wheels"][2]) == {"sm_70", "sm_80"}
    refused = (2, "hermetic-cudnn-version-unsupported", "build", "--cudnn=9.5.1")
    assert "Valid: 9.1.1, 9.5.0." in project.refused(*refused)


def test_a_stock_toolkit_and_a_cudnn_under_usr_serve_the_hermetic_rules(mini):
    toolkit, usr = mini.folder / "cuda-12.4", mini.folder / "usr"
    write_script(toolkit / "bin/nvcc", f'exec {shlex.quote(str(rig.COMPILERS))}/bin/nvcc "$@"')
    lay_out(toolkit, dict.fromkeys(("include/cuda.h", "lib64/libcudart.so", "nvvm/libdevice"), ""))
    lay_out(toolkit / "extras/CUPTI", {"include/cupti.h": "", "lib64/libcupti.so.12": ""})
    # <cstdlib> includes features.h, and gets this one if all of usr/include is passed.
    lay_out(usr, {"include/stdlib.h": "", "include/features.h": "#error the system's folder\n"})
    lay_out(usr, {"include/cudnn_version.h": cudnn_header("9.5.1")})
    options = "--repo_env=MINI_REDIST=/absent --repo_env=MINI_PROFILER=1"
    mini.env |= {"JAXKILN_CUDNN_PATH": str(usr), "JAXKILN_BAZEL_OPTIONS": options}
    flags = ("--ref=0.4.38", "--toolkit=local", f"--cuda-path={toolkit}", "--compute=7.5")
    assert architectures(mini, mini.invoke("build", *flags)["wheels"][2]) == {"sm_75"}
    assert "is CUDA 12.4" in mini.refused(
        3, "cuda-files-not-found", "build", *flags, "--cuda=12.3.2"
    )


@pytest.mark.parametrize("version", ["0.4.30", "0.8.1"])
def test_a_toolkit_from_install_is_found_and_passed_in_the_eras_way(mini, server, version):
    real = f'#!/bin/sh\necho "$@" >> {mini.folder}/calls; exec {rig.COMPILERS}/bin/nvcc "$@"\n'
    server.files |= toolkit_archives(nvcc=real)
    mini.invoke(
        "install",
        "--cuda=12.4",
        "--cudnn=9.5.1",
        "--method=redist",
        f"--mirror={server.url}",
        "--yes",
    )
    mini.env["JAXKILN_BAZEL_OPTIONS"] = "--repo_env=MINI_REDIST=/absent"
    flags = (
        f"--ref={version}",
        "--compute=8.0",
        *(["--toolkit=local"] if version == "0.8.1" else []),
    )
    result = mini.invoke("build", *flags)
    assert architectures(mini, result["wheels"][2]) == {"sm_80"}
    assert "kernel.cu" in (mini.folder / "calls").read_text()
    # The headers are those of 9.5.1, so the set must not ask for the profile's 9.5.0.
    assert "nvidia-cudnn-cu12==9.5.1.17" in (mini.dist / "requirements.txt").read_text()


@pytest.mark.parametrize(("version", "home"), [("0.4.38", "Zoë's $(b); c"), ("0.8.1", "a;b&c")])
def test_upstreams_shell_sees_paths_and_options_as_text(mini, version, home):
    canary = mini.folder / "canary"
    bazel = mini.folder / "my tools; true/bazel"
    bazel.parent.mkdir()
    shutil.copy(rig.LAUNCHERS / f"bazel-{rig.BAZELS[version == '0.8.1']}", bazel)
    mini.env["JAXKILN_HOME"] = str(mini.home / home)
    mini.env["JAXKILN_WORK_ROOT"] = str(mini.folder / "plain")
    mini.add_patch("xla/level.patch", XLA_LEVEL)
    option = f"--bazel-options=--action_env=NOTE=a b; touch {canary} $(touch {canary})"
    mini.invoke("build", "--cpu", f"--ref={version}", f"--bazel={bazel}", option)
    assert mini.evaluate(installed(mini), "jax.xla_level()") == 3
    assert not canary.exists()
    assert ("work-moved" in mini.said) == (" " in home)
    # Bazel has read the cache's path correctly, and made no folder with a garbled name.
    assert list(mini.home.glob("*/cache/actions")) == [mini.home / home / "cache/actions"]


@pytest.fixture
def scripted(mini, fork):
    """Replaces build.py, for what real builds do too rarely to wait for."""

    def script(code):
        era = "# add_subparsers\nimport os, pathlib, subprocess, sys, time\n"
        fork.commit({"build/build.py": era + code})
        mini.env |= {"JAXKILN_SOURCE": str(fork.path), "JAXKILN_REF": "main", "JAXKILN_CPU": "1"}
        return mini

    return script


def test_exit_0_without_the_wheel_is_a_failure(scripted):
    out = "pathlib.Path(sys.argv[-1].partition('=')[2])"
    others = ["jaxlib-0.8.1.dev0+selfbuilt-py3-none-any.whl", "jaxlib-0.8.1-cp39-cp39-any.whl"]
    project = scripted(f"for name in {others}: ({out} / name).touch()")
    assert "no jaxlib 0.8.1 wheel" in project.refused(1, "wheel-missing", "build")
    assert not project.dist.exists()


def test_an_edit_during_the_build_fails_it_and_is_kept(scripted):
    project = scripted("pathlib.Path('jaxlib/BUILD').write_text('edited')")
    assert "jaxlib/BUILD" in project.refused(1, "unsaved-edits", "build")
    assert (project.home / "work/default/jax/jaxlib/BUILD").read_text() == "edited"


def test_wheels_in_the_trees_dist_folder_stop_the_build(scripted):
    project = scripted("")
    stray = project.tree() / "dist/jaxlib-0.1-py3-none-any.whl"
    stray.parent.mkdir()
    stray.touch()
    project.refused(2, "wheels-in-work-tree", "build")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_bazel_and_exits_130(mini, fork, stop):
    started = mini.folder / "started"
    slow = f'cmd = "touch {started}; sleep 300 # {mini.home}"'
    rule = f'genrule(name = "jaxlib_wheel", outs = ["never"], {slow})'
    fork.commit({"jaxlib/tools/BUILD.bazel": rule})
    with mini.start("build", "--cpu", f"--source={fork.path}", "--ref=main", "--json") as build:
        while not started.exists() and build.poll() is None:
            time.sleep(0.1)
        build.send_signal(stop)
        stdout, stderr = build.communicate()
    assert (build.returncode, json.loads(stdout)["error"]["cause"]) == (130, "interrupted")
    assert "Traceback" not in stderr and mini.leftovers() == [] and not mini.dist.exists()


def test_missing_tools_are_named_before_anything_is_built(mini):
    folder = mini.only_on_path(bazel="echo bazel 7.7.1")
    mini.refused(3, "clang-missing", "build", "--ref=0.4.35")
    (folder / "clang-14").symlink_to(rig.COMPILERS / "bin/clang-14")
    assert "Bazel 6.5.0" in mini.refused(3, "tool-missing", "build", "--ref=0.4.35")
    mini.refused(3, "bazel-version-mismatch", "build", "--ref=0.4.35", "--bazel=bazel")
    mini.refused(3, "tool-missing", "build", "--ref=0.4.35", "--bazel=/absent/bazel")
    mini.refused(2, "python-version-unsupported", "build", "--ref=0.4.35", "--python=3.9")
    assert not (mini.home / "work").exists()
