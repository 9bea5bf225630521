"""Plans for other machines: the field cases, host files, and each platform's checks."""

import json
from pathlib import Path

import pytest

from jaxkiln.config import tables
from jaxkiln.host import jetson, machine, system, toolkits
from jaxkiln.host.system import read_system
from jaxkiln.model.machine import Driver
from jaxkiln.util.errors import HostError
from tests.doctor.test_examine import CLANG, RTX_3060, lay_out
from tests.support.project import REPOSITORY, findings

NVIDIA = "C:/Program Files/NVIDIA GPU Computing Toolkit/CUDA"
PACKAGER = "//tensorflow/tools/pip_package:build_pip_package"
# For each: the flags, the plan's versions, and words and variables of its commands.
FIELD_CASES = {
    "debian": (
        ["--host=debian-rtx3060"],
        ("0.4.36", "3.11", "12.4.0", "9.5.0", ["sm_86"], "6.5.0"),
        "--enable_cuda|--build_gpu_plugin|--cuda_version=12.4.0|--cudnn_version=9.5.0",
        {},
    ),
    "jetson-xavier": (
        ["--profile=jetson-xavier"],
        ("0.2.19", "3.9", "10.2.89", "8.2.1", ["sm_72"], "4.1.0"),
        "--enable_cuda|--cuda_path=/usr/local/cuda-10.2|--noenable_nccl|--bazel_options=--jobs=1"
        "|--bazel_options=--action_env=TF_CUDA_COMPUTE_CAPABILITIES=sm_72|numpy|scipy|six|wheel",
        {"PATH": "/usr/local/cuda-10.2/bin:/usr/local/bin:/usr/bin:/bin"},
    ),
    "windows-jaxlib": (
        ["--profile=windows-jaxlib"],
        ("0.2.19", "3.8", "11.0.2", "8.0.1", ["3.5", "5.2", "6.0", "6.1", "7.0"], "4.1.0"),
        f"--enable_cuda|--cuda_path={NVIDIA}/v11.0|--cudnn_path={NVIDIA}/v11.0|--cuda_version=11.0"
        "|--cudnn_version=8|--bazel_startup_options=--output_user_root=C:/kiln",
        {"MSYS_NO_PATHCONV": "1"},
    ),
    "windows-tensorflow": (
        ["--profile=windows-tensorflow"],
        ("2.3.4", "3.7", "10.1.243", "7.6.5", ["sm_35", "sm_75"], "3.1.0"),
        f"configure.py|--config=opt|--config=cuda|--define=no_tensorflow_py_deps=true|{PACKAGER}"
        "|numpy<1.19|wheel|keras_preprocessing|C:/msys64/usr/bin/bash.exe",
        {
            **{"TF_NEED_CUDA": "1", "TF_NEED_ROCM": "0", "TF_CUDA_COMPUTE_CAPABILITIES": "3.5,7.5"},
            **{"CC_OPT_FLAGS": "/arch:AVX", "TF_OVERRIDE_EIGEN_STRONG_INLINE": "1"},
            **{"TF_SET_ANDROID_WORKSPACE": "0", "TF_ENABLE_XLA": "1", "MSYS2_PATH_TYPE": "inherit"},
        },
    ),
    "macos-tensorflow": (
        ["--profile=macos-tensorflow"],
        ("0.12.0", "3.5", "8.0.44", "5.1.5", ["sm_30"], "0.4.2"),
        f"./configure|--compilation_mode=opt|--config=cuda|{PACKAGER}",
        {
            **{"CUDA_TOOLKIT_PATH": "/usr/local/cuda", "CUDNN_INSTALL_PATH": "/usr/local/cuda"},
            **{"TF_NEED_CUDA": "1", "TF_CUDA_COMPUTE_CAPABILITIES": "3.0"},
            **{"TF_CUDNN_VERSION": "5", "TF_CUDA_VERSION": "8.0"},
        },
    ),
}


def plan(project, *flags):
    return project.invoke("build", "--dry-run", *flags)


def words(planned):
    return [word for command in planned["commands"] for word in command["argv"]]


def errors(result):
    return [f["cause"] for f in result["findings"] if f["severity"] == "error"]


def host_file(project, name, traits=(), **changes):
    data = json.loads((REPOSITORY / f"configs/hosts/{name}.json").read_text())
    data["host"] |= changes | {"traits": data["host"].get("traits", {}) | dict(traits)}
    (project.root / "host.json").write_text(json.dumps(data))
    return "--host=host.json"


@pytest.mark.parametrize("name", FIELD_CASES)
def test_a_field_cases_plan_has_its_versions_flags_and_environment(project, name):
    flags, versions, expected, variables = FIELD_CASES[name]
    planned = plan(project, *flags)
    cuda = planned["cuda"]
    chosen = (
        planned["version"],
        planned["python"],
        cuda["version"],
        cuda["cudnn"],
        cuda["compute"],
    )
    assert (*chosen, planned["bazel"]) == versions and errors(planned) == []
    assert set(expected.split("|")) <= set(words(planned))
    env = {key: value for command in planned["commands"] for key, value in command["env"].items()}
    assert variables.items() <= env.items() and " " not in env.get("PYTHON_BIN_PATH", "")
    assert str(project.folder) not in json.dumps(planned["commands"])


@pytest.mark.parametrize(
    ("flags", "platform", "expected"),
    [
        (
            ["--profile=jetson-orin"],
            "linux-aarch64",
            "--cuda_compute_capabilities=sm_87 --disable_nccl",
        ),
        (
            ["--profile=cuda-current", "--host=debian-rtx3060"],
            "linux-x86_64",
            "--cuda_version=12.9.1",
        ),
        (["--profile=windows-cpu"], "windows-amd64", "--wheels=jaxlib"),
        (["--profile=windows-tensorflow-cpu"], "windows-amd64", "--config=win_clang"),
        (["--profile=macos-cpu"], "darwin-arm64", "--wheels=jaxlib --clang_path=/usr/bin/clang"),
        (
            ["--profile=macos-cpu", "--host=macos-x86_64", "--ref=0.4.38"],
            "darwin-x86_64",
            "--wheels=jaxlib",
        ),
        (
            ["--profile=macos-cpu", "--target=macos-x86_64"],
            "darwin-x86_64",
            "--target_cpu=darwin_x86_64",
        ),
        (
            ["--profile=macos-tensorflow-cpu"],
            "darwin-arm64",
            "--repo_env=WHEEL_NAME=tensorflow_cpu",
        ),
        (
            ["--profile=cpu", "--host=debian-rtx3060", "--target=aarch64"],
            "linux-aarch64",
            "--target_cpu=aarch64 --bazel_options=--config=cross_compile_linux_aarch64",
        ),
        (
            ["--cpu", "--ref=0.4.30", "--host=debian-rtx3060", "--target=aarch64"],
            "linux-aarch64",
            "--bazel_options=--config=cross_compile_linux_arm64",
        ),
    ],
)
def test_the_current_profiles_and_cross_compiling(project, flags, platform, expected):
    planned = plan(project, *flags)
    assert (planned["platform"], errors(planned)) == (platform, [])
    assert set(expected.split()) <= set(words(planned))


@pytest.mark.parametrize(
    ("ref", "expected", "wheels"),
    [
        ("0.4.23", "--enable_rocm", []),
        (
            "0.4.35",
            "--enable_rocm --build_gpu_plugin --gpu_plugin_rocm_version=60",
            ["jax-rocm60-plugin"],
        ),
        (
            "0.6.2",
            "--wheels=jaxlib,jax-rocm-plugin,jax-rocm-pjrt --rocm_version=60",
            ["jax-rocm60-plugin"],
        ),
        (
            "0.9.2",
            "--bazel_startup_options=--bazelrc=build/rocm/rocm.bazelrc",
            ["jax-rocm6-plugin"],
        ),
    ],
)
def test_rocm_in_each_era(project, ref, expected, wheels):
    planned = plan(project, "--profile=rocm", "--host=rocm", f"--ref={ref}")
    common = ["--rocm_path=/opt/rocm", "--rocm_amdgpu_targets=gfx942"]
    assert {*expected.split(), *common} <= set(words(planned)) and "cuda" not in str(words(planned))
    assert [wheel["name"] for wheel in planned["wheels"]][2:3] == wheels
    other = plan(
        project, "--profile=rocm", "--host=rocm", f"--ref={ref}", "--amdgpu-targets=gfx90a"
    )
    assert other["native_key"] != planned["native_key"]


@pytest.mark.parametrize(
    ("flags", "says"),
    [
        (["--profile=windows-cpu", "--cuda=12.9.1"], "WSL2"),
        (["--profile=windows-jaxlib", "--ref=0.4.7"], "WSL2"),
        (["--profile=windows-tensorflow", "--ref=2.11.0"], "WSL2"),
        (["--profile=macos-cpu", "--cuda=12.4"], "Apple silicon"),
        (["--host=macos-x86_64"], "10.2"),
        (["--profile=macos-tensorflow", "--ref=2.16.1"], "after 1.1"),
        (["--profile=macos-cpu", "--rocm=6"], "Linux"),
        (["--host=debian-rtx3060", "--target=aarch64"], "--cpu"),
        (["--host=debian-rtx3060", "--target=aarch64", "--cpu", "--ref=0.4.20"], "0.4.26"),
    ],
)
def test_what_a_platform_cannot_build_is_refused_with_the_reason(project, flags, says):
    project.refused(2, "platform-unsupported", "build", "--dry-run", *flags)
    assert says in project.said


def test_another_platforms_profile_or_host_is_never_built_here(project):
    assert "Windows" in project.refused(3, "wrong-platform", "build", "--profile=windows-jaxlib")
    assert "wrong-platform" in errors(project.invoke("doctor", "--profile=jetson-orin", code=3))
    project.refused(2, "usage", "build", "--host=rocm")
    project.refused(2, "bad-setting", "build", "--rocm=6", "--cuda=12.4")
    for text in ("{}", "[", '{"host": {"platform": 1}}', '{"format": 2, "host": {}}'):
        (project.root / "host.json").write_text(text)
        project.refused(2, "bad-host-file", "build", "--dry-run", "--host=host.json")
    project.refused(2, "bad-host-file", "build", "--dry-run", "--host=absent")


def test_doctors_json_reproduces_the_plan_on_another_machine(project):
    project.only_on_path(nvidia_smi=RTX_3060, clang=CLANG, bazel="echo bazel 6.5.0")
    there = plan(project, "--jobs=3")
    # As PowerShell's > would save it.
    (project.root / "host.json").write_text(json.dumps(project.invoke("doctor")), "utf-16")
    project.env |= {"PATH": "/usr/bin", "JAXKILN_HOME": str(project.folder / "elsewhere")}
    here = plan(project, "--jobs=3", "--host=host.json")
    assert (here["commands"], here["native_key"]) == (there["commands"], there["native_key"])


@pytest.mark.parametrize(
    ("profile", "changes", "cause"),
    [
        ("windows-jaxlib", {"compilers": []}, "msvc-missing"),
        ("windows-jaxlib", {"traits": {"msys2": False}}, "msys2-missing"),
        ("windows-jaxlib", {"traits": {"long_paths": False}}, "windows-long-path"),
        ("windows-jaxlib", {"traits": {"symlinks": False}}, "windows-symlink-privilege"),
        ("windows-jaxlib", {"traits": {"short_names": False}}, "no-short-names"),
        ("windows-jaxlib", {"home": "C:\\Users\\A B\\kiln"}, "unsafe-path"),
        (
            "windows-jaxlib",
            {"cudnn": [{"path": "C:/c", "version": "8.4.0", "has_headers": True}]},
            "zlibwapi-missing",
        ),
        (
            "windows-tensorflow",
            {"traits": {"msys2_lacks_for_tensorflow": "unzip"}},
            "msys2-missing",
        ),
        ("windows-tensorflow", {"traits": {"bazel_variables": "BAZEL_VC"}}, "bazel-variables-set"),
        ("windows-tensorflow", {"traits": {"bad_proxies": "HTTPS_PROXY"}}, "bad-proxy-setting"),
        ("windows-tensorflow", {"bazel_version": "3.7.2"}, "tool-missing"),
        ("macos-tensorflow", {"traits": {"xcode_tools": False}}, "xcode-tools-missing"),
        (
            "macos-tensorflow",
            {"traits": {"missing_cuda_links": "libcudnn.5"}},
            "cuda-links-missing",
        ),
        ("jetson-xavier", {"pythons": []}, "python-missing"),
        ("jetson-xavier", {"disk_free_gib": 9, "roomier_disk": "/mnt/ssd"}, "disk-low"),
        ("jetson-orin", {"l4t": "35.4.1"}, "jetpack-cuda-mismatch"),
        ("rocm", {"rocm": None}, "rocm-missing"),
    ],
)
def test_each_fault_of_a_host_is_named_and_a_sound_one_has_none(project, profile, changes, cause):
    assert cause not in findings(plan(project, f"--profile={profile}"))
    found = findings(plan(project, f"--profile={profile}", host_file(project, profile, **changes)))
    assert changes.get("roomier_disk", "") in found[cause]["remedy"]


def test_a_jetson_gets_jetpacks_toolkit_and_is_told_the_newest_jax(project):
    result = project.invoke("doctor", "--host=jetson-xavier", code=3)
    assert result["cuda"]["toolkit"] == "local" and result["cuda"]["compute"] == ["sm_72"]
    remedy = findings(result)["jetpack-cuda-mismatch"]["remedy"]
    assert "--ref=jaxlib-v0.1.71 --cuda=10.2.89 --cudnn=8.2.1" in remedy
    assert "zram" in findings(result)["jetson-swap"]["evidence"]
    newer = findings(plan(project, "--profile=jetson-orin", "--ref=0.7.0", "--python=3.11"))
    assert "--ref=0.5.3" in newer["jetpack-too-old"]["remedy"] and "cross-compile" in newer
    assert "no-kernel-image" in errors(plan(project, "--profile=jetson-orin", "--native=prebuilt"))


@pytest.mark.parametrize(
    ("files", "jetpack", "capability"),
    [
        (
            {
                "etc/nv_tegra_release": "# R32 (release), REVISION: 7.4, GCID: 1, BOARD: t186ref",
                "proc/device-tree/compatible": "nvidia,p3668-0001\0nvidia,tegra194\0",
                "proc/device-tree/model": "NVIDIA Jetson Xavier NX\0",
            },
            "4.6",
            72,
        ),
        (
            {
                "sys/firmware/devicetree/base/compatible": "nvidia,p3767\0nvidia,tegra234\0",
                "var/lib/dpkg/status": "Package: a\nVersion: 1\n\n"
                "Package: nvidia-l4t-core\nStatus: ok\nVersion: 36.4.7-20250918\n",
            },
            "6.2",
            87,
        ),
    ],
)
def test_a_jetson_is_known_without_nvidia_smi(tmp_path, files, jetpack, capability):
    system, known = read_system(lay_out(tmp_path, files)), tables.jetsons()
    assert jetson.jetpack_of(system, known).version == jetpack
    assert jetson.driver_of(system, known, Driver()).capabilities == (f"sm_{capability}",)


def test_zram_is_not_counted_as_swap(tmp_path):
    swaps = "Filename Type Size Used Priority\n/dev/zram0 partition 1073741824 0 5\n"
    has = machine.resources(tmp_path, lay_out(tmp_path, {"proc/swaps": swaps}))
    assert (has.zram_gib, has.swap_gib) == (1024, 0)


def test_rocm_and_its_gpus_are_found(tmp_path, monkeypatch):
    monkeypatch.delenv("ROCM_PATH", raising=False)
    nodes = "sys/class/kfd/kfd/topology/nodes"
    files = {f"opt/rocm-{v}/.info/version": f"{v}-66\n" for v in ("6.4.1", "7.0.2")}
    for node, number in enumerate((0, 90010, 110001)):
        files[f"{nodes}/{node}/properties"] = f"simd_count 4\ngfx_target_version {number}\n"
    found = toolkits.find_rocm("7", None, lay_out(tmp_path, files))
    assert (found.version, found.gpus) == ("7.0.2", ("gfx90a", "gfx1101"))
    with pytest.raises(HostError, match="/dev/kfd"):
        toolkits.require_amd_gpu(tmp_path)


def test_the_links_of_cuda_on_macos_and_the_proxies(tmp_path):
    names = ("cuda/lib/libcudnn.5.dylib", "cuda/lib/libcuda.dylib", "lib/libcudnn.5.dylib")
    root = lay_out(tmp_path, {f"usr/local/{name}": "" for name in names})
    missing = "/usr/local/cuda/lib/libcudnn.5, /usr/local/lib/libcuda.1.dylib"
    assert system.missing_cuda_links(root) == missing
    for value in ("proxy:8080", "http://me:p@ss@proxy:8080", "http://me:p#ss@proxy:8080"):
        assert system.bad_proxies({"https_proxy": value, "NO_PROXY": "x"}) == "https_proxy"
    assert system.bad_proxies({"HTTP_PROXY": "http://me:p%40ss@proxy:8080"}) == ""


@pytest.mark.slow
def test_a_published_rocm_set_never_passes_gpu_smoke_without_an_amd_gpu(project):
    built = project.invoke("build", "--profile=quick", "--rocm=7")
    assert [wheel["name"] for wheel in built["wheels"][2:]] == [
        "jax-rocm7-plugin",
        "jax-rocm7-pjrt",
    ]
    if not Path("/dev/kfd").exists():
        assert "/dev/kfd" in project.refused(3, "amd-gpu-missing", "verify", "--backend=gpu")
