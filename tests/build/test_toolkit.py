"""The links that show each kind of installed toolkit to Bazel."""

import pytest

from jaxkiln.build.toolkit import make_view
from jaxkiln.model.machine import LocalToolkit
from tests.doctor.test_examine import lay_out

MULTIARCH = "lib/x86_64-linux-gnu"
SYSTEM = f"bin/ls include/stdlib.h include/curses.h include/nvme/types.h {MULTIARCH}/libcurl.so.4"
CUDA = {
    "bin": {"nvcc"},
    "include": {"cuda.h", "cupti.h", "cublas.h"},
    "lib": {"libcudart.so.12", "libcupti.so.12", "libcublas.so.12"},
    "nvml": set(),
    "nvvm": {"libdevice"},
}
DEBIAN = f"""{SYSTEM} bin/nvcc lib/nvidia-cuda-toolkit/bin/nvcc lib/cuda/nvvm/libdevice
    include/cuda.h include/cupti.h include/cublas.h {MULTIARCH}/libcuda.so.550.54
    {MULTIARCH}/libcudart.so.12 {MULTIARCH}/libcupti.so.12 {MULTIARCH}/libcublas.so.12"""
RUN_FILE = """bin/nvcc nvvm/libdevice include/cuda.h include/cublas.h lib64/libcudart.so.12
    lib64/libcublas.so.12 extras/CUPTI/include/cupti.h extras/CUPTI/lib64/libcupti.so.12"""
HPC_SDK = """cuda/12.4/bin/nvcc cuda/12.4/nvvm/libdevice cuda/12.4/include/cuda.h
    cuda/12.4/lib64/libcudart.so.12 cuda/12.4/extras/CUPTI/include/cupti.h
    cuda/12.4/extras/CUPTI/lib64/libcupti.so.12 math_libs/12.4/include/cublas.h
    math_libs/12.4/lib64/libcublas.so.12"""


def installed(folder, names):
    return lay_out(folder, dict.fromkeys(names.split(), ""))


def listing(view):
    return {part.name: {e.name for e in part.iterdir() if e.exists()} for part in view.iterdir()}


@pytest.mark.parametrize(
    ("files", "root"),
    [(RUN_FILE, ""), (HPC_SDK, "cuda/12.4"), (DEBIAN, ""), (DEBIAN, "lib/nvidia-cuda-toolkit")],
    ids=["run-file", "hpc-sdk", "usr", "debian"],
)
def test_all_of_cuda_is_linked_and_nothing_else(tmp_path, files, root):
    toolkit = installed(tmp_path / "prefix", files) / root
    make_view(LocalToolkit(toolkit, None), tmp_path / "view")
    assert listing(tmp_path / "view/cuda") == CUDA


def test_an_nvcc_with_a_profile_stays_in_its_folder(tmp_path):
    files = "conda-meta/history bin/nvcc bin/nvcc.profile include/cuda.h include/zlib.h"
    conda = installed(tmp_path / "conda", files)
    make_view(LocalToolkit(conda, None), tmp_path / "view")
    assert (tmp_path / "view/cuda/bin").resolve() == conda / "bin"
    assert listing(tmp_path / "view/cuda")["include"] == {"cuda.h"}


def test_only_cudnn_is_linked_from_usr(tmp_path):
    usr = installed(tmp_path / "usr", f"{DEBIAN} include/cudnn.h {MULTIARCH}/libcudnn_ops.so.9")
    make_view(LocalToolkit(usr, usr), tmp_path / "view")
    assert listing(tmp_path / "view/cudnn") == {
        "include": {"cudnn.h"},
        "lib": {"libcudnn_ops.so.9"},
    }
