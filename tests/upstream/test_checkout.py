import pytest

from jaxkiln.model.checkout import CudaDefaults, Feature, XlaPin
from jaxkiln.upstream.bazelrc import cuda_defaults
from jaxkiln.upstream.checkout import describe, detect_era
from jaxkiln.upstream.xla_pin import read_xla

COMMIT, SHA256 = "c0" * 20, "5a" * 32


@pytest.mark.parametrize(
    ("text", "era"),
    [
        ('add_subparsers "//jaxlib/tools:build_wheel" HERMETIC_CUDA_VERSION', "subcommand-run"),
        ('add_subparsers "//jaxlib/tools:jaxlib_wheel" HERMETIC_CUDA_VERSION', "subcommand-build"),
        ('HERMETIC_CUDA_VERSION build_gpu_plugin "//jaxlib/tools:build_wheel"', "hermetic-flags"),
        ("build_gpu_plugin", "plugin-flags"),
        ("enable_cuda", "monolithic"),
    ],
)
def test_the_era_is_detected_from_the_text_of_build_py(text, era):
    assert detect_era(text) == era


def test_the_oldest_trees_number_jax_and_jaxlib_apart():
    files = {
        "jax/version.py": '__version__ = "0.2.19"\n_minimum_jaxlib_version = "0.1.69"\n',
        "jaxlib/version.py": '__version__ = "0.1.71"\n',
        "build/build.py": "",
    }
    checkout = describe(files, files)
    assert (checkout.version, checkout.jaxlib_version) == ("0.2.19", "0.1.71")
    assert checkout.features == frozenset()


def test_the_experimental_plugin_is_not_built():
    files = {"jax/version.py": '_version = "0.4.18"', "build/build.py": "build_gpu_plugin"}
    assert Feature.PLUGIN_PAIR in describe(files, ["jax_plugins/cuda/setup.py"]).features
    assert Feature.PLUGIN_PAIR not in describe(files, ["plugins/cuda/setup.py"]).features


def test_hermetic_pythons_and_the_bazel_version():
    files = {"jax/version.py": '_version = "0.8.0"', ".bazelversion": "# note\n7.4.1\n"}
    locks = ["build/requirements_lock_3_12.txt", "build/requirements_lock_3_13_ft.txt"]
    checkout = describe(files, locks)
    assert (checkout.pythons, checkout.bazel) == (("3.12", "3.13-ft"), "7.4.1")


def test_cuda_defaults_follow_nested_configs():
    bazelrc = """
common:cuda_v12 --repo_env=HERMETIC_CUDA_VERSION="12.9.1"
common:cuda_v12 --repo_env HERMETIC_CUDA_COMPUTE_CAPABILITIES="sm_50,compute_120"
common:cuda_v13 --repo_env=HERMETIC_CUDNN_VERSION=9.12.0  # HERMETIC_CUDA_VERSION=0.0
common:cuda12 --config=cuda_v12 --config=cuda12
common:cuda13 --config=cuda_v13
build:rbe --repo_env=HERMETIC_CUDA_VERSION="11.8"
"""
    assert cuda_defaults(bazelrc) == (
        CudaDefaults(12, "12.9.1", None, ("sm_50", "compute_120")),
        CudaDefaults(13, None, "9.12.0", ()),
    )


def test_the_xla_pin_in_two_files_with_patches():
    xla = read_xla(
        {
            "third_party/xla/revision.bzl": f'XLA_COMMIT = "{COMMIT}"\nXLA_SHA256 = "{SHA256}"',
            "third_party/xla/workspace.bzl": """
def repo():
    tf_http_archive(
        name = "xla",
        sha256 = XLA_SHA256,
        strip_prefix = "xla-%s" % XLA_COMMIT,
        urls = tf_mirror_urls(
            "https://github.com/fork/xla/archive/{c}.tar.gz".format(c = XLA_COMMIT),
        ),
        patch_file = [
            # "//third_party/xla:retired.patch",
            "//third_party/xla:one.patch",
        ] + [str(Label("//:two.patch"))],
    )""",
        }
    )
    assert xla.pin == XlaPin("fork/xla", COMMIT, SHA256)
    assert xla.urls == (f"https://github.com/fork/xla/archive/{COMMIT}.tar.gz",)
    assert xla.strip_prefix == f"xla-{COMMIT}"
    assert xla.patches == ("third_party/xla/one.patch", "two.patch")


def test_the_xla_pin_when_it_was_tensorflow():
    url = f"https://github.com/tensorflow/tensorflow/archive/{COMMIT}.tar.gz"
    workspace = f'http_archive(name = "org_tensorflow", sha256 = "{SHA256}", urls = ["{url}"])'
    xla = read_xla({"WORKSPACE": workspace})
    assert (xla.bazel_name, xla.pin.repository) == ("org_tensorflow", "tensorflow/tensorflow")


def test_the_xla_pin_in_a_module_file():
    integrity = "sha256-" + "Wlpa" * 10 + "Wlo="
    call = (
        f'archive_override(module_name = "xla", integrity = "{integrity}", urls = ["x/{COMMIT}"])'
    )
    assert read_xla({"MODULE.bazel": call}).pin == XlaPin("openxla/xla", COMMIT, SHA256)
    assert read_xla({"WORKSPACE": 'local_repository(name = "xla", path = "/xla")'}) is None
    assert read_xla({"WORKSPACE": "not Starlark at all"}) is None
