"""A miniature of TensorFlow's repository, with releases from before the wheel target and after."""

import shutil

from tests import rig
from tests.miniature.history import HERE, Upstream, git

PACKAGE = "tensorflow/tools/pip_package"
_CLANG = """if wanted("TF_NEED_CLANG"):
    lines.append(f"build --repo_env=CC={answer('CLANG_COMPILER_PATH')}")
"""
_LOCAL = "CUDA_TOOLKIT_PATH TF_CUDA_VERSION TF_CUDNN_VERSION TF_CUDA_COMPUTE_CAPABILITIES"
_HERMETIC = "HERMETIC_CUDA_VERSION HERMETIC_CUDNN_VERSION HERMETIC_CUDA_COMPUTE_CAPABILITIES"
_WITH_TENSORRT = """build:cuda_clang --repo_env=TF_NEED_TENSORRT=1
build:cuda_clang --repo_env=TF_CUDA_COMPUTE_CAPABILITIES=sm_70
"""
_WITH_OWN_CLANG = """build:cuda_clang --repo_env=HERMETIC_CUDA_COMPUTE_CAPABILITIES=sm_70
build --repo_env=USE_HERMETIC_CC_TOOLCHAIN=1
build:clang_local --repo_env=USE_HERMETIC_CC_TOOLCHAIN=0
"""
# version, Bazel, how the wheel is made, what configure asks of CUDA, the configs for clang
RELEASES = [
    ("2.12.0", "6.5.0", "packager", _LOCAL, ""),
    ("2.16.1", "6.5.0", "packager", _LOCAL, _WITH_TENSORRT),
    ("2.21.0", "7.7.1", "wheel", _HERMETIC, _WITH_OWN_CLANG),
]


def make_tensorflow(folder):
    tree, jax = Upstream(folder, {}), HERE / "files"
    shutil.copytree(HERE / "tensorflow", folder, ignore=shutil.ignore_patterns("BUILD.*", "__py*"))
    shutil.copytree(jax / "third_party/stub", folder / "third_party/stub")
    shutil.copy(jax / "jaxlib/tools/pack.py", folder)
    shutil.copy(jax / "jaxlib/cuda/kernel.cu", folder / "tensorflow")
    (folder / "gitignore").rename(folder / ".gitignore")
    git(folder, "init", "--quiet", "--initial-branch=master")
    for version, bazel, style, cuda_names, clang_configs in RELEASES:
        is_new = style == "wheel"
        blanks = {
            "@VERSION@": version,
            "@REDIST@": rig.COMPILERS.as_posix(),
            "@CUDA_NAMES@": cuda_names,
            "# @CLANG@\n": _CLANG * bool(clang_configs),
            "# @CLANG_CONFIGS@\n": clang_configs,
            "# @BZLMOD@\n": "common --noenable_bzlmod\n" * is_new,
        }
        templates = {name: name for name in ("configure.py", ".bazelrc", f"{PACKAGE}/setup.py")}
        templates["tensorflow/settings.bzl"] = "tensorflow/settings.bzl"
        files = {"BUILD": 'exports_files(["pack.py"])\n', ".bazelversion": bazel}
        files |= {".bazelignore": "third_party/stub\n"}
        files |= (
            {"requirements_lock_3_11.txt": "", "requirements_lock_3_13.txt": ""} if is_new else {}
        )
        for name, template in (
            templates | {f"{PACKAGE}/BUILD": f"{PACKAGE}/BUILD.{style}"}
        ).items():
            files[name] = (HERE / "tensorflow" / template).read_text()
            for blank, value in blanks.items():
                files[name] = files[name].replace(blank, value)
        tree.commits[version] = tree.commit(files)
        git(folder, "tag", f"v{version}")
    return tree
