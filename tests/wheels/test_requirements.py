import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from jaxkiln.config import tables
from jaxkiln.model.checkout import Checkout
from jaxkiln.model.machine import Cuda
from jaxkiln.wheels.requirements import caps_for, cuda_runtime, cudnn_cap


def runtime(cuda, cudnn, declared=(), jax="0.10.2", offers=None):
    caps = caps_for(Checkout(jax, jax, jax), tables.packages().caps)
    lines, findings = cuda_runtime(Cuda(cuda, cudnn), tables.nvidia(), declared, caps, offers)
    return set(lines), " ".join(finding.evidence for finding in findings)


def test_packages_are_pinned_to_the_requested_release():
    lines, warnings = runtime("12.4.0", "9.5.0", ["nvidia-nccl-cu12>=2.18; extra == 'x'", "scipy"])
    assert {
        "nvidia-cublas-cu12==12.4.2.65",
        "nvidia-nvjitlink-cu12==12.4.99",
        "nvidia-cudnn-cu12==9.5.0.50",
        "nvidia-nccl-cu12>=2.18",
    } < lines
    assert not warnings and "scipy" not in lines


def test_the_wheels_limits_override_a_pin_with_a_warning():
    lines, warnings = runtime("12.4.0", "9.5.0", ["nvidia-cudnn-cu12>=9.8"])
    assert "nvidia-cudnn-cu12>=9.8" in lines and "9.5.0.50 is not used" in warnings


def test_an_nvcc_that_old_jax_cannot_import_is_avoided():
    assert "nvidia-cuda-nvcc-cu12<12.9" in runtime("12.9.1", None, jax="0.4.35")[0]
    assert "nvidia-cuda-nvcc-cu12==12.9.86" in runtime("12.9.1", None, jax="0.4.36")[0]


def test_pins_for_other_cuda_majors_and_unlisted_releases():
    assert {"nvidia-cublas==13.0.0.19", "nvidia-nvvm==13.0.48"} < runtime("13.0.0", None)[0]
    assert {"nvidia-cuda-runtime-cu11==11.8.*", "nvidia-cufft-cu11"} < runtime("11.8", "8.6")[0]
    assert {"nvidia-cudnn-cu13==9.99.0.*", "nvidia-nvvm==13.9.*"} < runtime("13.9.0", "9.99.0")[0]
    assert runtime("10.2", "8.2")[0] == set()


@pytest.mark.parametrize(
    ("offered", "line"),
    [
        ("12.4.99 12.4.131", "==12.4.99"),
        ("", "==12.4.99"),
        ("12.4.99! 12.4.99.post1 12.4.131", "==12.4.99.post1"),
        ("12.4.99.post1", "==12.4.99.post1"),  # as in a bundle
        ("12.4.9 12.4.99! 12.4.99.post1! 12.4.100rc1 12.4.131 12.5.1", "==12.4.131"),
        ("12.4.9 12.4.99! 12.5.1", "==12.4.9"),
        ("12.4.99! 12.5.1", "!=12.4.99"),
    ],
)
def test_a_yanked_version_is_replaced_by_the_nearest_good_one(offered, line):
    versions = {Version(word.rstrip("!")): word.endswith("!") for word in offered.split()}
    package = "nvidia-cuda-nvcc-cu12"
    assert package + line in runtime("12.4.0", None, offers={package: versions})[0]


def test_the_yanked_nvcc_is_not_pinned_even_without_an_index():
    lines, _ = runtime("13.5.1", None, offers={"nvidia-cuda-nvcc": {Version("13.0.48"): False}})
    (nvcc,) = (Requirement(line).specifier for line in lines if "nvcc" in line)
    assert list(nvcc.filter(["13.0.48", "13.5.79", "13.5.79.post1"])) == ["13.5.79.post1"]
    assert "nvidia-nvvm==13.5.79" in lines


def test_packages_have_the_names_that_the_wheels_give_them():
    lines, _ = runtime("14.1.0", None, ["nvidia-cuda-runtime-cu14>=14.0"])
    assert [x for x in lines if "runtime" in x] == ["nvidia-cuda-runtime-cu14==14.1.*"]


def test_an_unpinned_cudnn_stays_below_the_first_that_drops_the_gpu():
    caps = [cudnn_cap(Cuda("12.9.1"), gpus, tables.nvidia()) for gpus in ([70, 80], [80], [])]
    assert caps == [["nvidia-cudnn-cu12<9.11"], [], []]
