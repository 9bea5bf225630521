"""What build refuses before it fetches or compiles anything."""

import hashlib
import re

import pytest

from tests.miniature import git
from tests.support.nvidia.files import archive, cudnn_header, nvcc_script
from tests.support.project import edit, write_script

CUDA_LISTED, CUDNN_LISTED = (f"hermetic-{name}-version-unsupported" for name in ("cuda", "cudnn"))
RULES_COMMIT = "b2" * 20
LISTS = 'CUDA_REDIST_JSON_DICT = {"12.6.2": []}\nCUDNN_REDIST_JSON_DICT = {"9.8.0": []}\n'


def test_a_wrong_version_is_refused_before_the_source_is_asked(project, server):
    source = f"--source={server.url}/jax"
    assert "12.4.0, 12.4.1" in project.refused(2, CUDA_LISTED, "build", "--cuda=0", source)
    assert "no CUDA 0" in project.refused(2, CUDA_LISTED, "build", "--cuda=0", "--ref=main", source)
    project.refused(2, CUDNN_LISTED, "build", "--cudnn=9.5.1", source)
    assert server.requests == [] and not project.home.exists()


def test_all_problems_are_reported_at_once(project):
    project.only_on_path()
    flags = ("--cudnn=9.5.1", "--compute=12.0", "--python=3.9", "--bazel=/absent")
    result = project.invoke("build", *flags, code=2)
    causes = [f["cause"] for f in result["findings"] if f["severity"] == "error"]
    assert causes == [
        *("unsupported-gpu-architecture", CUDNN_LISTED, "python-version-unsupported"),
        *("clang-missing", "tool-missing"),
    ]
    assert all(
        f["evidence"] in project.said and f["remedy"] in project.said
        for f in result["findings"][:5]
    )


def test_an_old_driver_stops_a_build_for_this_host_only(mini):
    write_script(mini.folder / "gpu/nvidia-smi", "echo A100, 470.256.02, 40960 MiB, 8.0")
    mini.env |= {"PATH": f"{mini.folder}/gpu:{mini.env['PATH']}", "JAXKILN_REF": "0.4.35"}
    assert mini.invoke("build", code=3)["error"]["cause"] == "driver-too-old"
    planned = mini.invoke("build", "--dry-run", "--compute=8.0")
    assert [f["severity"] for f in planned["findings"] if "driver" in f["cause"]] == ["warning"]


def test_the_lists_follow_a_patch_to_xla(mini):
    plan = ("build", "--dry-run", "--ref=0.4.35", "--cudnn=9.5.1")
    mini.refused(2, CUDNN_LISTED, *plan)
    line = '    "9.1.1": [],'
    more = edit(
        "cuda_redist_versions.bzl",
        line,
        '    "9.5.1": [],',
        above="CUDNN_REDIST_JSON_DICT = {",
        below='    "9.5.0": [],',
        line=6,
    )
    mini.add_patch("xla/more.patch", more)
    assert mini.invoke(*plan)["cuda"]["cudnn"] == "9.5.1"


def test_the_lists_are_read_once_from_the_rules_that_the_tree_pins(mini, fork, server):
    server.files[path := f"/{RULES_COMMIT}.tar.xz"] = archive(
        {"gpu/cuda_redist_versions.bzl": LISTS}
    )
    workspace = git(fork.path, "show", "HEAD:WORKSPACE") + (
        f'http_archive(name = "rules_ml_toolchain", urls = ["{server.url}{path}"],'
        f' sha256 = "{hashlib.sha256(server.files[path]).hexdigest()}")\n'
        'load("@rules_ml_toolchain//gpu/cuda:cuda_json_init_repository.bzl", "init")\n'
    )
    fork.commit({"WORKSPACE": workspace})
    mini.env |= {"JAXKILN_SOURCE": str(fork.path), "JAXKILN_REF": "main"}
    assert "hermetic-lists-not-checked" in str(mini.invoke("build", "--dry-run")["findings"])
    assert server.requests == []
    assert "Valid: 12.6.2." in mini.refused(2, CUDA_LISTED, "build")
    assert mini.invoke("versions")["cudnn"] == ["9.8.0"] and len(server.requests) == 1


def test_lists_that_cannot_be_fetched_stop_nothing_and_are_not_asked_for_again(
    mini, fork, server, tools
):
    pin = "third_party/xla/workspace.bzl"
    moved = re.sub(r"file://[^{]*", f"{server.url}/", git(fork.path, "show", f"HEAD:{pin}"))
    fork.commit({pin: moved, "build/build.py": "# add_subparsers"})
    for _ in range(2):
        mini.refused(1, "wheel-missing", "build", f"--source={fork.path}", "--ref=main")
        assert "hermetic-lists-not-checked" in mini.said
    assert len(server.requests) == 1


def test_an_installed_cudnn_must_be_no_older_than_the_one_asked_for(mini):
    toolkit = mini.folder / "cuda"
    write_script(toolkit / "bin/nvcc", nvcc_script("12.4.131"))
    plan = ("build", "--dry-run", "--ref=0.4.35", f"--cuda-path={toolkit}")
    # With none installed Bazel downloads it, so its list counts.
    mini.refused(2, CUDNN_LISTED, *plan, "--cudnn=9.3.0")
    write_script(toolkit / "include/cudnn_version.h", cudnn_header("9.3.0"))
    cuda = mini.invoke(*plan, "--cudnn=9.2")["cuda"]
    assert (cuda["version"], cuda["cudnn"]) == ("12.4.1", "9.3.0")
    assert "has 9.3.0" in mini.invoke(*plan[:1], *plan[2:], code=3)["error"]["message"]


@pytest.mark.parametrize("task", [("doctor",), ("build", "--dry-run"), ("build",)])
@pytest.mark.parametrize(("cuda", "gpu"), [("13", "6.1"), ("12.4.0", "10.0")])
def test_prebuilt_wheels_are_refused_for_a_gpu_that_their_cuda_does_not_know(
    project, task, cuda, gpu
):
    flags = ("--profile=quick", f"--cuda={cuda}", f"--compute={gpu}")
    message = project.refused(2, "unsupported-gpu-architecture", *task, *flags)
    assert f"sm_{gpu.replace('.', '')}" in message


@pytest.mark.parametrize("amount", ["NaN", "Infinity", "-1"])
def test_a_host_file_with_an_impossible_amount_is_refused(project, amount):
    text = (project.root / "configs/hosts/debian-rtx3060.json").read_text()
    (project.root / "host.json").write_text(re.sub(r'(?<="available_gib": )[\d.]+', amount, text))
    assert "available_gib" in project.refused(
        2, "bad-host-file", "build", "--dry-run", "--host=host.json"
    )
