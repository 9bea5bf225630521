import pytest

from jaxkiln.base import tables
from jaxkiln.steps.diagnose import explain

SAMPLES = [
    ("missing-typename", "a.cc:5:24: error: need 'typename' before 'S<T>::type'"),
    ("compiler-oom-killed", "ERROR: BUILD:1:1: Compiling a.cc failed: (Killed): clang failed"),
    ("compiler-oom-killed", "gcc: fatal error: Killed signal terminated program cc1plus"),
    ("disk-full", "ERROR: write (No space left on device)"),
    (
        "hermetic-cuda-version-unsupported",
        'Error in fail: The supported CUDA versions are ["11.8"]',
    ),
    (
        "hermetic-cudnn-version-unsupported",
        'Error in fail: The supported CUDNN versions are ["8.6"]',
    ),
    ("download-failed", "ERROR: no such package '@x//': IOException: Error downloading [u] to f"),
    ("unsupported-gpu-architecture", "nvcc fatal   : Unsupported gpu architecture 'compute_100'"),
    ("cuda-files-not-found", "a.h:3:10: fatal error: 'third_party/cuda.h' file not found"),
    ("cuda-files-not-found", "Could not find any cudnn.h, cudnn_version.h matching version '8'"),
    (
        "jax-jaxlib-version-mismatch",
        "jaxlib version 0.10.2 is newer than and incompatible with jax",
    ),
    (
        "cudnn-runtime-mismatch",
        "Loaded runtime CuDNN library: 9.1 but source was compiled with: 9.5",
    ),
    ("cuda-library-not-loadable", "RuntimeError: Unable to load cuDNN. Is it installed?"),
    ("no-kernel-image", "INTERNAL: no kernel image is available for execution on the device"),
    ("other", "a.cc:5:24: warning: missing 'typename' prior to dependent type name"),
    ("other", "WARNING: Download from https://mirror failed: GET returned 404"),
]


def diagnosed(tmp_path, content, start=0):
    (tmp_path / "log").write_bytes(content)
    log, rules = tmp_path / "log", tables.rules()
    return explain(log, rules, summary="", cause="other", remedy="", start=start)


@pytest.mark.parametrize(("cause", "line"), SAMPLES)
def test_a_cause_is_named_with_its_evidence(tmp_path, cause, line):
    error = diagnosed(tmp_path, b"INFO: \xff\n" + line.encode() + b"\nFAILED\n")
    assert error.cause == cause and line in error.message


def test_every_rule_has_a_sample():
    assert {rule.cause for rule in tables.rules()} == {cause for cause, _ in SAMPLES} - {"other"}


def test_an_earlier_commands_output_is_not_blamed(tmp_path):
    earlier = b"No space left on device\n"
    assert diagnosed(tmp_path, earlier + b"KeyError: 'x'\n", start=len(earlier)).cause == "other"
