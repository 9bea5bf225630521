"""The GPUs and the libcuda that count: CUDA_VISIBLE_DEVICES and forward compatibility."""

import json
import subprocess
from dataclasses import replace

import pytest

from jaxkiln.compat.driver_rules import check_driver
from jaxkiln.compat.rules import CompatContext
from jaxkiln.config import tables
from jaxkiln.host import gpu
from jaxkiln.host.system import read_system
from jaxkiln.model.machine import Cuda, Driver, Gpu
from jaxkiln.util.errors import HostError
from tests.support.project import findings, write_script

T4, A100, H100 = (f"GPU-{start}000000-0000-0000-0000-000000000000" for start in ("1a", "1b", "2c"))
THREE_GPUS = f"""case $1 in
-L) echo 'GPU 0: Tesla T4 (UUID: {T4})'; echo 'GPU 1: A100 (UUID: {A100})'
    echo '  MIG 1g.5gb Device 0: (UUID: MIG-77aa)'; echo '  MIG 1g.5gb Device 1: (UUID: MIG-77bb)';;
*)  echo 'Tesla T4, 580.95.05, 15360 MiB, {T4}, 7.5'; echo 'A100, 580.95.05, 40960 MiB, {A100}, 8.0'
    echo 'H100, 580.95.05, 81559 MiB, {H100}, 9.0';;
esac"""


@pytest.fixture
def host(tmp_path, monkeypatch):
    """Sets up an nvidia-smi, and with `status` a libcuda whose one GPU is the H100."""

    def set_up(smi, status=None, name="compat/libcuda.so.580.95.05", cuda=13000):
        library = tmp_path / name
        library.parent.mkdir(exist_ok=True)
        if status is not None:
            source = (
                f"int cuInit(int f) {{ return {status}; }} int cuGetErrorName() {{ return 0; }}"
                "int cuDeviceGetCount(int* n) { *n = 1; return 0; } int cuDeviceGet() { return 0; }"
                f"int cuDriverGetVersion(int* v) {{ *v = {cuda}; return 0; }}"
                "int cuDeviceGetUuid(char* u) { *u = 0x2c; return 0; }"
            )
            argv = ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", library]
            subprocess.run(argv, input=source, text=True, check=True)
            (library.parent / "libcuda.so.1").symlink_to(library.name)
        folder = write_script(tmp_path / "smi/nvidia-smi", smi).parent
        env = {"PATH": f"{folder}:/usr/bin:/bin", "LD_LIBRARY_PATH": str(library.parent)}
        for variable, value in env.items():
            monkeypatch.setenv(variable, value)
        return env

    for name in ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"):
        monkeypatch.delenv(name, raising=False)
    return set_up


@pytest.mark.parametrize(
    ("setting", "capabilities"),
    [
        ("2,0", [90, 75]),
        (" 1, 2,", [80, 90]),
        ("", []),
        ("-1", []),
        ("NoDevFiles", []),
        ("0,2,-1,1", [75, 90]),
        ("1,7,2", [80]),
        (f"{H100},GPU-1b", [90, 80]),
        ("GPU-2,GPU-1,0", [90]),  # the second prefix fits two GPUs
        ("MIG-77aa,MIG-77b", [80]),
        ("MIG-77", []),
        (f"MIG-{A100}/1/0", [80]),
    ],
)
def test_cuda_visible_devices_selects_the_gpus(host, monkeypatch, setting, capabilities):
    host(THREE_GPUS)
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", setting)
    driver = gpu.read_driver()
    assert [each.capability for each in driver.gpus] == capabilities
    assert len(driver.all_gpus) == 3
    assert gpu.free_memory() == [each.memory_mib for each in driver.gpus]


@pytest.mark.slow
def test_an_index_means_what_cuda_takes_it_for_among_different_gpus(host, monkeypatch):
    host(THREE_GPUS, status=0, name="lib/libcuda.so.580.95.05")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    driver = gpu.read_driver()
    assert driver.capabilities == ("sm_90",) and driver.forward_compat is None
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    assert gpu.read_driver().capabilities == ("sm_75",)


def test_a_plan_is_for_the_visible_gpus_and_says_so(host, project):
    project.env |= host(THREE_GPUS) | {"CUDA_VISIBLE_DEVICES": "GPU-1b"}
    plan = project.invoke("build", "--dry-run")
    assert plan["cuda"]["compute"] == ["sm_80"]
    assert "2 of 3 GPUs (Tesla T4, H100)" in findings(plan)["gpus-hidden"]["evidence"]


def driver_findings(cuda, driver, gpus=None):
    context = CompatContext(tables.nvidia(), gpus=gpus or driver.capabilities)
    found = check_driver(Cuda(cuda), replace(context, gpus_from_host=not gpus), driver)
    return {f"{f.severity} {f.cause}": f"{f.evidence} {f.remedy}" for f in found}


REJECTED = ["warning driver-library-mismatch", "error driver-too-old"]


@pytest.mark.parametrize(
    ("name", "kernel", "status", "expected", "smoke_says"),
    [
        ("NVIDIA A100-SXM4-80GB", "535.183.01", 0, ["note forward-compat"], None),
        ("NVIDIA A100-SXM4-80GB", "545.23.08", 803, REJECTED, "this kernel driver"),
        ("NVIDIA GeForce RTX 3060", "535.183.01", 804, REJECTED, "this GPU"),
        ("NVIDIA A100-SXM4-80GB", "595.45.04", 803, REJECTED[:1], "this kernel driver"),
    ],
)
@pytest.mark.slow
def test_forward_compatibility_counts_where_it_works(
    host, name, kernel, status, expected, smoke_says
):
    host(f"echo '{name}, {kernel}, 81920 MiB, 8.0'", status)
    assert list(driver_findings("13.0.0", gpu.read_driver())) == expected
    if smoke_says:
        with pytest.raises(HostError, match=f"does not support {smoke_says}"):
            gpu.require_gpu(13)
    else:
        gpu.require_gpu(13)


@pytest.mark.slow
def test_a_host_file_records_forward_compatibility_and_hidden_gpus(host, project):
    smi = "echo 'NVIDIA L4, 535.183.01, 23034 MiB, 8.9'"
    flags, plain = ("--profile=quick", "--cuda=13.0.0"), dict(project.env)
    project.env |= host(f"{smi}; {smi}", 0) | {"CUDA_VISIBLE_DEVICES": "1"}
    report = project.invoke("doctor", *flags)
    assert report["host"]["forward_compat"]["cuda"] == "13.0"
    (file := project.folder / "host.json").write_text(json.dumps(report))
    project.env = plain
    found = findings(project.invoke("build", "--dry-run", f"--host={file}", *flags))
    assert {"forward-compat", "gpus-hidden"} <= found.keys() and "driver-too-old" not in found


@pytest.mark.slow
def test_a_jetsons_compat_library_has_no_driver_version(host):
    host("exit 127", 0, name="compat/libcuda.so.1.1", cuda=12020)
    driver = gpu.read_jetson_driver(replace(read_system(), jetson=True, soc="tegra194"))
    assert driver.capabilities == ("sm_72",)
    assert "for CUDA 12.2" in driver_findings("12.2.0", driver)["note forward-compat"]


@pytest.mark.parametrize(
    ("name", "is_offered"),
    [
        *((name, True) for name in ("Tesla T4", "NVIDIA A10G", "NVIDIA H100 NVL", "NVIDIA GH200")),
        *((name, False) for name in ("GeForce RTX 4090", "RTX A6000", "NVIDIA T1000", "GB10")),
    ],
)
def test_forward_compatibility_is_offered_for_data_centre_gpus(name, is_offered):
    found = driver_findings("13.0.0", Driver("535.183.01", (Gpu(name, 80, None),)))
    assert ("cuda-compat-13-0" in found["error driver-too-old"]) == is_offered


@pytest.mark.slow
def test_the_smoke_test_offers_forward_compatibility(host):
    host("echo 'Tesla T4, 535.183.01, 15360 MiB, 7.5'", 0, "lib/libcuda.so.535.183.01", 12020)
    with pytest.raises(HostError, match="supports CUDA 12") as raised:
        gpu.require_gpu(13)
    assert "cuda-compat-13-0" in raised.value.remedy


def test_a_gpu_needs_its_own_first_driver_and_an_unlisted_cuda_that_of_its_major():
    b200 = Driver("550.54.14", (Gpu("NVIDIA B200", 100, None),))
    said = driver_findings("12.8.0", b200)["error driver-too-old"]
    assert "570.86.15" in said and "cuda-compat" not in said
    assert driver_findings("12.8.0", replace(b200, version="570.86.10")) == {}
    assert "580.95.05" in driver_findings("12.9.1", b200, ("sm_121",))["warning driver-too-old"]
    assert "580.65.06" in driver_findings("13.99.0", b200, ("sm_90",))["warning driver-too-old"]
