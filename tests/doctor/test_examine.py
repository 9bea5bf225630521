"""doctor."""

import pytest

from jaxkiln.host import gpu as host_gpu
from jaxkiln.host import health, toolkits
from jaxkiln.host.system import read_system
from jaxkiln.model.machine import Driver, Resources
from tests.support.nvidia.files import cudnn_header, nvcc_script
from tests.support.project import findings, snapshot, write_script

CLANG = "printf '#define __clang_%s__ %s\\n' major 18 minor 1 patchlevel 0"
RTX_3060 = "echo 'NVIDIA GeForce RTX 3060, 550.127.05, 12288 MiB, 8.6'"


def lay_out(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content)
        (root / name).chmod(0o755)
    return root


def test_a_good_host_is_reported_and_left_as_it_is(mini, upstream):
    mini.only_on_path(nvidia_smi=RTX_3060, clang=CLANG, bazel="echo bazel 6.5.0")
    files = {"bin/nvcc": nvcc_script(), "include/cudnn_version.h": cudnn_header("9.5.1")}
    mini.env["CUDA_HOME"] = str(cuda := lay_out(mini.folder / "cuda", files))
    before = snapshot(mini.folder), snapshot(upstream.path)

    result = mini.invoke("doctor", "--ref=0.4.35")
    host = result["host"]
    assert host["gpus"] == [
        {"name": "NVIDIA GeForce RTX 3060", "capability": 86, "memory_mib": 12288}
    ]
    assert (host["driver"], host["compiler"]["version"]) == ("550.127.05", "18.1.0")
    assert host["toolkits"][0] == {"path": str(cuda), "nvcc": "12.4.99", "on_path": False}
    assert host["cudnn"][0]["version"] == "9.5.1" and host["bazel"].endswith("only/bazel")
    assert 0 < host["available_gib"] <= host["memory_gib"] and host["disk_free_gib"] > 0
    assert (
        f"{cuda}/bin"
        in result["findings"][
            [f["cause"] for f in result["findings"]].index("toolkit-not-on-path")
        ]["remedy"]
    )
    assert not {"no-gpu", "cudnn-runtime-mismatch", "tool-missing"} & findings(result).keys()

    text = mini.execute(*mini.command("doctor", "--ref=0.4.35")).stdout
    rows = "GPU driver toolkits cuDNN compiler Bazel Python git memory swap disk WSL Secure nouveau"
    assert set(rows.split()) < {line.partition(" ")[0] for line in text.splitlines()}
    assert (snapshot(mini.folder), snapshot(upstream.path)) == before and not mini.home.exists()


def test_every_problem_is_reported_with_a_remedy_and_errors_come_first(project):
    project.only_on_path(nvidia_smi=RTX_3060.replace("550.127.05", "470.256.02"))
    old = lay_out(project.folder / "old", {"libcudnn.so.9.1.0": ""})
    project.env["LD_LIBRARY_PATH"] = str(old)
    result = project.invoke("doctor", code=3)
    errors = [f["cause"] for f in result["findings"] if f["severity"] == "error"]
    assert errors == ["driver-too-old", "clang-missing", "cudnn-runtime-mismatch"]
    assert [f["cause"] for f in result["findings"][:3]] == errors and result["host"]["driver"]
    assert all(finding["remedy"] for finding in result["findings"])
    assert "9.5.0" in project.invoke("doctor", "--cudnn=9.5.1", code=2)["findings"][0]["remedy"]


def test_a_git_that_is_too_old_is_named_by_each_task(mini):
    git = mini.only_on_path(clang=CLANG) / "git"
    git.unlink()
    write_script(git, "echo git version 2.17.1")
    assert "2.25" in findings(mini.invoke("doctor", code=3))["git-too-old"]["evidence"]
    assert "git-too-old" in findings(mini.invoke("build", "--dry-run"))
    assert "2.17.1" in mini.refused(3, "git-too-old", "pin", "--ref=main")


def test_a_host_with_no_gpu_can_still_build(project):
    project.only_on_path(clang=CLANG)
    assert findings(project.invoke("doctor")).keys() & {"no-gpu", "driver-missing"}
    assert "revision-unknown" in findings(project.invoke("doctor", "--ref=main"))


@pytest.mark.parametrize(
    ("script", "cause", "says"),
    [
        ("echo 'NVIDIA-SMI has failed'; exit 9", "cuinit-failed", "reboot"),
        ("echo 'Driver/library version mismatch'; exit 18", "driver-library-mismatch", "reboot"),
        ("echo No devices were found; exit 6", "cuinit-failed", "open kernel modules"),
        ("printf '\\377'; kill -SEGV $$", "cuinit-failed", "SIGSEGV"),
        ("trap '' INT TERM; /bin/sleep 600 & wait", "cuinit-failed", "hangs"),
    ],
)
def test_an_nvidia_smi_that_fails_or_hangs(tmp_path, monkeypatch, script, cause, says):
    monkeypatch.setenv("PATH", str(write_script(tmp_path / "nvidia-smi", script).parent))
    monkeypatch.setattr(host_gpu, "_SMI_SECONDS", 1)
    trouble = host_gpu.read_driver().trouble
    assert trouble.cause == cause and says in trouble.evidence + trouble.remedy


@pytest.mark.parametrize(
    ("script", "version", "capabilities"),
    [
        (f"{RTX_3060}; echo 'Tesla T4, 550.127.05, [N/A], 7.5'", "550.127.05", [86, 75]),
        ("echo 'Orin (nvgpu), N/A, [N/A], 8.7'", None, [87]),
        (
            "case $1 in *compute_cap) echo 'Field \"compute_cap\" is not a valid field to query.';"
            "exit 2;; esac; echo 'Tesla K80, 470.256.02, 11441 MiB'",
            "470.256.02",
            [None],
        ),
    ],
)
def test_nvidia_smi_output_is_parsed(tmp_path, monkeypatch, script, version, capabilities):
    monkeypatch.setenv("PATH", str(write_script(tmp_path / "nvidia-smi", script).parent))
    driver = host_gpu.read_driver()
    assert (driver.version, [gpu.capability for gpu in driver.gpus]) == (version, capabilities)


PCI = "sys/bus/pci/devices/0000:01:00.0"


@pytest.mark.parametrize(
    ("files", "causes"),
    [
        ({"proc/modules": "nouveau_not 1 0\n"}, ["no-gpu"]),
        ({"proc/modules": "drm 1 0\nnouveau 2 0\n"}, ["nouveau-loaded", "no-gpu"]),
        ({"sys/firmware/efi/efivars/SecureBoot-8be4": "\6\0\0\0\1"}, ["secure-boot", "no-gpu"]),
        ({"proc/sys/kernel/osrelease": "5.15.167.4-microsoft-standard-WSL2"}, ["wsl", "no-gpu"]),
        ({"proc/device-tree/compatible": "nvidia,p3737\0nvidia,tegra234\0"}, []),
        (
            {
                f"{PCI}/vendor": "0x10de\n",
                f"{PCI}/class": "0x030000\n",
                f"{PCI}/device": "0x2503\n",
            },
            ["driver-missing"],
        ),
    ],
)
def test_obstacles_to_using_the_gpu_are_reported(tmp_path, monkeypatch, files, causes):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("WSL_DISTRO_NAME", raising=False)
    system = read_system(lay_out(tmp_path, {"proc/sys/kernel/osrelease": "6.1.0"} | files))
    assert [finding.cause for finding in health.check_gpu(system, Driver())] == causes


def test_too_little_memory_swap_or_disk():
    def check(**changes):
        fine = {"available_gib": 60, "limit_gib": None, "swap_gib": 0, "disk_free_gib": 99}
        found = health.check_resources(Resources(8, 64, **fine | changes), "/home")
        return [(finding.cause, finding.severity) for finding in found]

    assert check() == []
    assert check(available_gib=3, limit_gib=4) == [("low-memory", "warning"), ("no-swap", "note")]
    assert check(disk_free_gib=9) == [("disk-low", "warning")]
    assert check(disk_free_gib=0.01) == [("disk-full", "error")]


def test_toolkits_are_found_in_the_usual_places_and_behind_a_script(tmp_path, monkeypatch):
    says_where = f"echo '#$ _HERE_={tmp_path}/far/bin' >&2"
    root = lay_out(
        tmp_path,
        {
            "usr/local/cuda-11.8/bin/nvcc": nvcc_script("11.8.89"),
            "usr/local/cuda-12.0/bin/nvcc": "#!/bin/sh\nexit 1",
            "far/bin/nvcc": nvcc_script(),
            "usr/bin/nvcc": nvcc_script() + says_where,
            "usr/include/x86_64-linux-gnu/cudnn_version_v9.h": cudnn_header("9.7.0"),
        },
    )
    (root / "usr/local/cuda").symlink_to("cuda-11.8")
    for name in ("CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "LD_LIBRARY_PATH"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", str(root / "usr/bin"))
    found = [(t.path.name, t.series, t.on_path) for t in toolkits.toolkits((), root)]
    assert found == [("far", "12.4", True), ("cuda-11.8", "11.8", False)]
    assert [copy.version for copy in toolkits.cudnns((), root)] == ["9.7.0"]
