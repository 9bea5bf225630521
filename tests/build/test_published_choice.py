"""The published wheels of a prebuilt build: those of another platform, and missing ones."""

import re
import shutil

import pytest

from tests.miniature import git
from tests.miniature.kernels import set_version
from tests.support.made_wheels import make_wheel
from tests.support.project import findings, write_script

BUILD = ("build", "--profile=quick")
X86, ARM = "manylinux2014_x86_64", "manylinux_2_27_aarch64"


@pytest.fixture
def index(project, fork):
    """Releases 90.1.0 and 90.2.0. Only the older one has a plugin, Python 3.13-ft and macOS."""
    (folder := project.folder / "index").mkdir()
    project.env["PIP_FIND_LINKS"] = str(folder)
    for version in ("90.1.0", "90.2.0"):
        set_version(fork, version, version)
        archive = f"--output={folder}/jax-{version}.tar.gz"
        git(fork.path, "archive", f"--prefix=jax-{version}/", archive, "HEAD")
        for platform in (X86, ARM):
            make_wheel(folder, "jaxlib", version, f"cp311-cp311-{platform}")
    for tag in (f"cp313-cp313t-{X86}", "cp311-cp311-macosx_11_0_arm64"):
        make_wheel(folder, "jaxlib", "90.1.0", tag)
    for name in ("plugin", "pjrt"):
        for platform in (X86, ARM):
            make_wheel(folder, f"jax-cuda13-{name}", "90.1.0", f"py3-none-{platform}")
    return folder


@pytest.mark.slow
def test_a_missing_wheel_names_a_release_that_has_it(project, index):
    for flag in ("--cuda=13", "--python=3.13-ft", "--target=darwin-arm64"):
        message = project.refused(2, "no-prebuilt-wheel", *BUILD, "--ref=latest", flag)
        assert "jax 90.2.0. The newest release with all the wheels is 90.1.0." in message
    result = project.invoke(*BUILD, re.search(r"--ref=[\d.]+", project.said)[0], flag)
    assert result["platform"] == "darwin-arm64" and "macosx_11_0" in result["wheels"][1]["file"]

    message = project.refused(2, "no-prebuilt-wheel", *BUILD, "--ref=90.1.0", "--python=3.29")
    assert message.endswith("90.1.0. This jax has them for Python 3.11, 3.13-ft.")
    # With a list, the release must serve every Python in it.
    both = ("--ref=90.2.0", "--python=3.11,3.13-ft", "--target=linux-aarch64")
    assert "is 90." not in project.refused(2, "no-prebuilt-wheel", *BUILD, *both)


@pytest.mark.slow
def test_a_set_for_another_platform_ignores_this_hosts_gpu(project, index):
    write_script(project.folder / "gpu/nvidia-smi", "echo K80, 470.256.02, 11441 MiB, 3.7")
    project.env["PATH"] = f"{project.folder}/gpu:{project.env['PATH']}"
    here = ("--profile=quick", "--ref=90.1.0", "--cuda=13")
    assert "driver-too-old" in findings(project.invoke("build", *here, code=2))

    there = (*here, "--target=linux-aarch64")
    result = project.invoke("build", *there)
    assert result["platform"] == "linux-aarch64" and result["host"]["gpus"] == []
    assert [wheel["file"].endswith(f"{ARM}.whl") for wheel in result["wheels"][1:]] == [True] * 3
    assert result["cuda_runtime"] and "other-platform" in findings(result)
    project.invoke("doctor", *there)
    on_a_mac = project.invoke("build", *there, "--dry-run", "--host=macos-arm64", "--python=3.11")
    assert on_a_mac["native_key"] == result["native_key"]

    for task in (("verify", "--backend=gpu"), ("bench",)):
        assert "for linux-aarch64" in project.refused(3, "wrong-platform", *task)
    assert project.invoke("build", "--from-manifest=dist", "--out=again")["identical"]
    shutil.rmtree(project.dist)
    project.refused(3, "wrong-platform", "nightly", *there)
    assert not project.dist.exists()
