import shlex
from pathlib import Path

import pytest

from jaxkiln.build.dry_run import dry_run
from jaxkiln.config import tables
from jaxkiln.config.loading import load_request
from tests.support.project import FOUR, TYPENAME, XLA_LEVEL, new_file

REFERENCE = "1471702adc286bcf40e87c42877d538b4d589f90"


def plan(project, *flags):
    return project.invoke("build", "--dry-run", *flags)


def build_py(planned):
    return next(c["argv"] for c in planned["commands"] if "build/build.py" in c["argv"])


def causes(planned):
    return {finding["cause"] for finding in planned["findings"]}


def test_the_default_plan_is_the_field_case_even_on_a_bare_host(project):
    project.env["PATH"] = str(project.folder)
    planned = plan(project, "--cuda=12.4.0", "--cudnn=9.5.0")
    assert (planned["commit"], planned["era"]) == (REFERENCE, "hermetic-flags")
    known_good = {"--enable_cuda", "--build_gpu_plugin", "--cuda_version=12.4.0"}
    assert known_good | {"--cudnn_version=9.5.0"} < set(build_py(planned))
    assert f"--bazel_options=--jobs={planned['jobs']}" in build_py(planned)
    assert [(p["name"], p["state"]) for p in planned["patches"]] == [(TYPENAME, "already-upstream")]
    assert {"planned-from-tables", "clang-missing", "tool-missing"} <= causes(planned)
    assert not project.dist.exists() and not project.home.exists()


def test_a_home_that_bazel_would_refuse_is_a_finding(project):
    project.env["JAXKILN_WORK_ROOT"] = str(project.folder / "plain")
    project.env["JAXKILN_HOME"] = str(project.home / "a b")
    assert "work-moved" in causes(plan(project))


def test_each_shipped_profile_has_a_plan(project):
    assert "--enable_cuda" not in build_py(plan(project, "--profile=cpu"))
    nightly = plan(project, "--profile=nightly")
    assert "will-repin" in causes(nightly) and "--cudnn_version=9.8.0" in build_py(nightly)
    quick = plan(project, "--profile=quick")
    assert [wheel["origin"] for wheel in quick["wheels"]] == ["built", "prebuilt"]
    assert {Path(command["argv"][0]).name for command in quick["commands"]} == {"uv"}


@pytest.mark.parametrize("release", tables.releases(), ids=lambda release: release.tag)
def test_every_known_release_has_a_plan(release, project, monkeypatch):
    monkeypatch.chdir(project.root)
    monkeypatch.setenv("PATH", str(project.folder))
    flags = {"ref": release.tag or release.commit, "profile": "cpu"}
    planned = dry_run(load_request(flags))
    assert (planned.commit, planned.checkout.era) == (release.commit, release.checkout.era)
    needs_fix = release.tag in ("jax-v0.4.34", "jax-v0.4.35")
    assert (planned.patches[0].state == "applied") == needs_fix


def test_a_dry_run_asks_no_server(project, httpserver):
    url = httpserver.url_for("/")
    project.env |= {"JAXKILN_BAZEL_MIRROR": url, "PIP_INDEX_URL": url}
    project.add_patch("four.patch", FOUR)
    assert "patches-not-checked" in causes(plan(project, f"--source={url}jax", "--ref=0.6.0"))
    assert plan(project, "--profile=quick", "--ref=0.99.0")["version"] == "0.99.0"
    project.refused(2, "unknown-ref", "build", "--dry-run", f"--source={url}jax", "--ref=main")
    assert httpserver.log == []


def test_the_era_comes_from_the_checkout_not_from_its_version(mini, upstream):
    assert plan(mini, f"--ref={upstream.commits['the-fix']}")["era"] == "hermetic-flags"
    assert plan(mini, "--ref=0.4.36")["era"] == "subcommand-run"
    assert not (mini.home / "work").exists()


def test_the_native_key_follows_native_inputs_only(mini):
    mini.env["JAXKILN_REF"] = "0.4.35"
    key = plan(mini)["native_key"]
    mini.add_patch("four.patch", FOUR + new_file("docs/page.md", "text"))
    mini.env["JAXKILN_HOME"] = str(mini.folder / "elsewhere")
    neutral = ("--jobs=7", "--out=other", "--bazel-options=--remote_cache=grpc://cache")
    assert plan(mini, *neutral)["native_key"] == key

    keys = [key]
    for flag in ("--cuda=12.3.2", "--cudnn=9.1.1", "--compute=8.6", "--python=3.10", "--cpu"):
        keys.append(plan(mini, flag)["native_key"])
    keys.append(plan(mini, "--bazel-options=--copt=-O1")["native_key"])
    for name, text in (("odd.patch", new_file("odd/file", "x")), ("xla/level.patch", XLA_LEVEL)):
        mini.add_patch(name, text)
        keys.append(plan(mini)["native_key"])
    assert len(set(keys)) == len(keys)


def test_the_hosts_gpus_choose_the_capabilities(project):
    folder = project.only_on_path(nvidia_smi="echo 8.6; echo 7.5; echo 8.6")
    assert "--cuda_compute_capabilities=sm_75,sm_86" in build_py(plan(project))
    assert "--cuda_compute_capabilities=sm_90" in build_py(plan(project, "--compute=9.0"))
    (folder / "nvidia-smi").write_text("#!/bin/sh\necho 'NVIDIA-SMI has failed'; exit 9\n")
    planned = plan(project)
    assert planned["cuda"]["compute"] == ["sm_50", "sm_60", "sm_70", "sm_80", "compute_90"]
    assert "capabilities" not in str(build_py(planned))


def test_it_says_when_the_published_wheels_would_do(project):
    assert "prebuilt-would-do" not in causes(plan(project))
    project.add_patch("four.patch", FOUR)
    assert "prebuilt-would-do" in causes(plan(project, "--ref=0.4.35"))
    project.add_patch("native.patch", new_file("jaxlib/new.cc", "int x;"))
    assert "prebuilt-would-do" not in causes(plan(project, "--ref=0.4.35"))


def test_the_commands_that_compile_the_patched_files_first_are_shown(project):
    planned = project.invoke("build", "--dry-run", "--ref=0.4.35")
    rehearsal, query, compiling = (command["argv"] for command in planned["compile_first_commands"])
    assert "build/build.py" in rehearsal and any("recorder" in word for word in rehearsal)
    assert "aquery" in query and "solver_kernels_ffi" in query[-1]
    assert "--output_groups=compilation_outputs" in compiling
    text = project.run_task("build", "--dry-run", "--ref=0.4.35").stdout
    assert text.index("recorder") < text.index("aquery") < text.rindex("build/build.py")
    assert project.invoke("build", "--dry-run", "--ref=0.4.38")["compile_first_commands"] == []


@pytest.mark.parametrize(
    "flags", ["--ref=0.4.35", "--ref=0.4.35 --native=partial --cpu", "--project=tensorflow"]
)
def test_the_text_has_every_command_and_wheel_and_each_variable_once(project, flags):
    planned = project.invoke("build", "--dry-run", *flags.split())
    text = project.run_task("build", "--dry-run", *flags.split()).stdout
    body = text[text.index("\n# ") : text.index("Label and audit")].replace("\\\n", "")
    lines = [shlex.split(line, comments=True) for line in body.splitlines()]
    for command in (*planned["commands"], *planned["compile_first_commands"]):
        assert command["argv"] in [line[-len(command["argv"]) :] for line in lines]
        for name, value in command["env"].items():
            assert sum(line.count(f"{name}={value}") for line in lines) == 1
    for wheel in planned["wheels"]:
        assert f" {wheel['name']} {wheel['version']}" in text
