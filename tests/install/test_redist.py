"""install --method=redist, and what install refuses before it touches a system."""

import shutil
import tarfile
from pathlib import Path

import pytest

from jaxkiln.install.redist import assemble
from jaxkiln.util.errors import StepError
from tests.support.nvidia import files
from tests.support.project import snapshot, write_script

INSTALL = ("install", "--cuda=12.4.0", "--cudnn=9.5.1", "--method=redist")


@pytest.fixture
def mirrored(project, server):
    server.files |= files.toolkit_archives()
    project.env |= {"JAXKILN_MIRROR": server.url, "HOME": str(project.folder / "user")}
    return project


def test_a_toolkit_is_assembled_found_repaired_and_purged(mirrored):
    profile = write_script(mirrored.folder / "user/.bashrc", "true")
    result = mirrored.invoke(*INSTALL, "--yes")
    cuda, cudnn = (Path(result["folders"][name]) for name in ("cuda", "cudnn"))
    assert (cuda / "lib64/libcudart.so").read_text() == "runtime"
    assert (cuda / "licenses/cuda_cudart/LICENSE").read_text() == "cudart's"
    assert (cuda / "bin/nvcc").stat().st_mode & 0o7777 == 0o755
    assert not (cuda / "lib/libcuda.so.1").exists() and not any(
        s["as_root"] for s in result["steps"]
    )
    script = "; ".join([*result["environment"], "command -v nvcc"])
    assert mirrored.execute("sh", "-c", script).stdout == f"{cuda}/bin/nvcc\n"
    assert list(profile.parent.iterdir()) == [profile]

    planned = mirrored.invoke("build", "--dry-run", "--ref=0.4.30")
    assert {f"--cuda_path={cuda}", f"--cudnn_path={cudnn}"} < set(planned["commands"][-2]["argv"])
    assert planned["cuda"]["cudnn"] == "9.5.1"

    before = snapshot(cuda)
    assert mirrored.invoke(*INSTALL)["changed"] == [] and snapshot(cuda) == before
    shutil.rmtree(cuda / "include")
    (cuda / "bin/mine").write_text("a user's file")
    assert mirrored.invoke(*INSTALL, "--yes")["changed"] == [str(cuda)]
    assert (cuda / "include/cuda.h").exists()

    mirrored.invoke("purge", "--yes")
    assert [*snapshot(cuda.parent)] == [cuda / "bin/mine"] and not cudnn.exists()


def test_a_folder_of_the_users_choice(mirrored):
    root = mirrored.folder / "my tools"
    theirs = write_script(root / "cuda-12.4.0/bin/nvcc", "true")
    mirrored.refused(2, "folder-in-the-way", *INSTALL, f"--root={root}", "--yes")
    shutil.rmtree(theirs.parents[1])
    mirrored.invoke(*INSTALL, f"--root={root}", "--yes")
    toolkits = mirrored.execute(*mirrored.command("doctor")).stdout
    assert f"12.4.99 in {root}/cuda-12.4.0" in toolkits
    mirrored.invoke("purge", f"--root={root}", "--yes")
    assert list(root.iterdir()) == []


def test_another_release_than_was_asked_for_fails_the_check(mirrored, server):
    server.files |= files.toolkit_archives(nvcc=files.nvcc_script("12.3.107"))
    assert "12.3.107" in mirrored.refused(1, "install-not-verified", *INSTALL, "--yes")


LINK, HARD = tarfile.SYMTYPE, tarfile.LNKTYPE


@pytest.mark.parametrize(
    "members",
    [
        {"../../canary": "x"},
        {"lib/../../sibling": "x"},
        {"/OUTSIDE/canary": "x"},
        {"out": (LINK, "OUTSIDE"), "out/canary": "x"},
        {"out": (LINK, "../canary")},
        {"here": (LINK, "."), "up": (LINK, "here/.."), "up/canary": "x"},
        {"later": (LINK, "here/.."), "here": (LINK, ".")},
        {"hard": (HARD, "top/../../canary")},
        {"soft": (LINK, "../canary"), "hard": (HARD, "top/soft")},
        {"pipe": (tarfile.FIFOTYPE, "")},
    ],
    ids=str,
)
def test_no_member_leaves_its_folder(tmp_path, members):
    def placed(text):
        return text.replace("/OUTSIDE", "OUTSIDE").replace("OUTSIDE", str(tmp_path))

    members = {placed(k): v if v == "x" else (v[0], placed(v[1])) for k, v in members.items()}
    (tmp_path / "canary").write_text("safe")
    (tmp_path / "bad.tar.xz").write_bytes(files.archive({"bin/first": "", **members}))
    before = snapshot(tmp_path)
    with pytest.raises(StepError) as caught:
        assemble([tmp_path / "bad.tar.xz"], tmp_path / "toolkit")
    assert caught.value.cause == "bad-archive" and snapshot(tmp_path) == before


def test_a_driver_is_never_installed_on_wsl_or_a_jetson(project):
    plan = ("install", "--cuda=12.4.0", "--dry-run", "--distro=ubuntu2204")
    assert "cuda-drivers" not in str(project.invoke(*plan))
    assert "cuda-drivers" in str(project.invoke(*plan, "--driver")["steps"])
    write_script(project.folder / "jetson/etc/nv_tegra_release", "")
    jetson = f"--root={project.folder}/jetson"
    assert "JetPack" in project.refused(2, "driver-not-installable", *plan, "--driver", jetson)
    project.env["WSL_DISTRO_NAME"] = "Ubuntu"
    assert "WSL" in project.refused(2, "driver-not-installable", *plan, "--driver")


@pytest.mark.parametrize(
    ("cuda", "capability", "outcome"),
    [
        ("12.8.0", "8.6", "nvidia-open"),
        ("12.8.0", "6.1", "cuda-drivers"),
        ("13.1.0", "6.1", "has dropped this GPU"),
        ("13.4.1", "8.6", "has no driver"),
    ],
)
def test_the_drivers_package_fits_the_gpu(project, cuda, capability, outcome):
    project.only_on_path(nvidia_smi=f"echo GPU, 550.54.14, 8192 MiB, {capability}")
    plan = ("install", f"--cuda={cuda}", "--distro=debian12", "--driver", "--dry-run", "--json")
    assert outcome in project.execute(*project.command(*plan)).stdout


@pytest.mark.parametrize("driver", ["absent.run", "-oDebug", "nvidia-open-"])
def test_a_driver_that_is_neither_a_package_nor_a_file(project, driver):
    assert driver in project.refused(2, "bad-setting", "install", "--dry-run", f"--driver={driver}")


def test_a_root_that_is_not_a_system_is_refused(mirrored):
    assert "absent" in mirrored.refused(2, "bad-setting", "install", "--root=absent", "--yes")
