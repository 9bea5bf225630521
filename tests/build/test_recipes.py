"""Each era's arguments, against the commands that its releases document."""

from pathlib import Path

import pytest

from jaxkiln.build.recipes import RECIPES
from jaxkiln.build.recipes.recipe import NativeBuild
from jaxkiln.config import tables
from jaxkiln.model.machine import Compiler, Cuda, LocalToolkit, Python
from jaxkiln.model.plan import Jobs, Toolchain
from jaxkiln.model.workdir import Workdir
from jaxkiln.upstream.releases import known_release

CLANG, GCC = Compiler("clang", Path("/clang"), "18"), Compiler("gcc", Path("/gcc"), "12")
CUDA = Cuda("12.3.2", "9.1.1", ("sm_80", "compute_90"))
LOCAL = LocalToolkit(Path("/cuda"), Path("/cudnn"))
COMPUTE = "--cuda_compute_capabilities=sm_80,compute_90"
HOST_CUDA = f"--cuda_version=12.3 --cudnn_version=9 --cuda_path=/cuda --cudnn_path=/cudnn {COMPUTE}"
HERMETIC = f"--cuda_version=12.3.2 --cudnn_version=9.1.1 {COMPUTE}"
PLUGIN = "--enable_cuda --build_gpu_plugin --gpu_plugin_cuda_version=12"
WHEELS = "build --wheels=jaxlib,jax-cuda-plugin,jax-cuda-pjrt --python_version=3.12"


def arguments(ref, compiler, cuda=CUDA, toolkit=None, root="/w", xla=False):
    checkout = known_release(tables.releases(), ref).checkout
    build = NativeBuild(
        commit="c0ffee",
        checkout=checkout,
        python=Python("3.12"),
        interpreter=Path("/python"),
        search_path="/bin",
        cuda=cuda,
        toolchain=Toolchain(Path("/bazel"), Jobs(4, ""), compiler, toolkit),
        work=Workdir(Path(root), "source", Path("/caches")),
        patched_xla=xla,
        options=(),
        startup_options=(),
    )
    return RECIPES[checkout.era].arguments(build)


@pytest.mark.parametrize(
    ("ref", "compiler", "toolkit", "expected"),
    [
        ("0.4.13", GCC, LOCAL, f"--python_bin_path=/python --enable_cuda {HOST_CUDA}"),
        ("0.4.18", GCC, LOCAL, f"--python_bin_path=/python --enable_cuda {HOST_CUDA}"),
        ("0.4.23", GCC, LOCAL, f"--python_bin_path=/python {PLUGIN} {HOST_CUDA}"),
        (
            "0.4.30",
            CLANG,
            LOCAL,
            f"--python_version=3.12 --use_clang --clang_path=/clang {PLUGIN} {HOST_CUDA}",
        ),
        ("0.4.35", CLANG, None, f"--python_version=3.12 --clang_path=/clang {PLUGIN} {HERMETIC}"),
        ("0.4.38", CLANG, None, f"{WHEELS} --clang_path=/clang {HERMETIC}"),
        ("0.6.0", GCC, None, f"{WHEELS} --use_clang=false --gcc_path=/gcc {HERMETIC}"),
        ("0.11.0", None, None, f"{WHEELS} {HERMETIC}"),
    ],
)
def test_the_eras_own_arguments(ref, compiler, toolkit, expected):
    found = arguments(ref, compiler, toolkit=toolkit)
    assert " ".join(found[: found.index("--bazel_path=/bazel")]) == expected
    assert found[-1] == "--output_path=/w/stage/raw"


def test_the_newest_era_gets_its_version_and_hash_as_bazel_options():
    assert {
        "--bazel_options=--repo_env=ML_WHEEL_TYPE=release",
        "--bazel_options=--//jaxlib/tools:jaxlib_git_hash=c0ffee",
    } < set(arguments("0.7.1", None))


def test_a_release_without_the_capabilities_flag():
    found = arguments("jaxlib-v0.1.71", GCC, xla=True)
    assert COMPUTE not in found
    assert "--bazel_options=--action_env=TF_CUDA_COMPUTE_CAPABILITIES=sm_80,compute_90" in found
    assert "--bazel_options=--override_repository=org_tensorflow=/w/xla" in found


@pytest.mark.parametrize(("ref", "quote"), [("0.4.23", "'"), ("0.4.30", ""), ("0.6.0", "'")])
def test_options_are_quoted_only_for_a_shell_or_an_rc_file(ref, quote):
    option = f"--bazel_options={quote}--override_repository=xla=/w;x/xla{quote}"
    assert option in arguments(ref, CLANG, root="/w;x", xla=True)


@pytest.mark.parametrize("ref", ["0.4.35", "0.4.38", "0.8.0"])
def test_gcc_is_refused_where_upstream_would_misuse_or_ignore_it(ref):
    checkout = known_release(tables.releases(), ref).checkout
    assert not RECIPES[checkout.era].takes_gcc(checkout, with_cuda=True)
