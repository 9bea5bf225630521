"""Reading how a JAX tree is built, from the text of its files and never from its version number."""

import ast
import re
import tomllib
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress

from jaxkiln.model.checkout import Checkout, Era, Feature, HermeticLists
from jaxkiln.upstream import xla_pin
from jaxkiln.upstream.bazelrc import cuda_defaults
from jaxkiln.util.errors import InputError

BUILD_PY = "build/build.py"
ROCM_RC_FILE = "build/rocm/rocm.bazelrc"
FILES = (
    BUILD_PY,
    ROCM_RC_FILE,
    ".bazelrc",
    ".bazelversion",
    "jax/version.py",
    "jaxlib/version.py",
    "jaxlib/tools/BUILD",
    "jaxlib/tools/BUILD.bazel",
    "pyproject.toml",
    "setup.py",
    *xla_pin.FILES,
)
_FEATURE_TEXT = {
    Feature.HERMETIC_PYTHON: "--python_version",
    Feature.COMPUTE_FLAG: "--cuda_compute_capabilities",
    Feature.CLANG_FLAG: "--clang_path",
    Feature.GCC_FLAG: "--gcc_path",
    Feature.NEEDS_CLANGXX: "clangpp",
    Feature.NCCL_FLAG: "able_nccl",
    Feature.AMDGPU_FLAG: "--rocm_amdgpu_targets",
    Feature.ROCM_PLUGINS: "rocm_version",
}
_CONFIGS = {
    Feature.CUDA13: "cuda(_v)?13",
    Feature.CROSS_AARCH64: "cross_compile_linux_aarch64",
    Feature.CROSS_ARM64: "cross_compile_linux_arm64",
}
_ROCM_CONFIGS = {
    Feature.ROCM_RELEASE_CONFIG: "rocm_release_wheel",
    Feature.ROCM_CLANG_CONFIGS: "rocm_clang_hermetic",
}
_ERAS_WITHOUT_HERMETIC_CUDA = (
    Era.MONOLITHIC,
    Era.PLUGIN_FLAGS,
    Era.TF_SCRIPT,
    Era.TF_PACKAGER,
    Era.TF_WHEEL,
)
REDIST_VERSIONS_FILE = "cuda_redist_versions.bzl"


def detect_era(build_py: str) -> Era:
    """Which generation of build/build.py this text is."""
    if "add_subparsers" in build_py:
        runs_a_script = '//jaxlib/tools:build_wheel"' in build_py
        return Era.SUBCOMMAND_RUN if runs_a_script else Era.SUBCOMMAND_BUILD
    if "HERMETIC_CUDA_VERSION" in build_py:
        return Era.HERMETIC_FLAGS
    return Era.PLUGIN_FLAGS if "build_gpu_plugin" in build_py else Era.MONOLITHIC


def has_hermetic_cuda(era: Era | None) -> bool:
    return era not in _ERAS_WITHOUT_HERMETIC_CUDA


def describe(files: Mapping[str, str], paths: Collection[str]) -> Checkout:
    """Describe a JAX tree. `files` has the text of the FILES that exist, `paths` every path."""
    version_py = files.get("jax/version.py", "")
    version = _base_version(version_py)
    if version is None:
        raise InputError(
            "not-a-jax-tree",
            "That revision has no jax/version.py with a version in it.",
            remedy="check that --source is a JAX repository and that --ref is one of its commits.",
        )
    jaxlib_version = _base_version(files.get("jaxlib/version.py", "")) or version
    floor = re.search(
        r"(?:python_requires|requires-python)\s*=\s*[\"']>=\s*(3\.\d+)",
        files.get("setup.py", "") + files.get("pyproject.toml", ""),
    )
    rocm_tag = re.search(r'wheel_name\s*=\s*"jax_rocm(\d+)_plugin"', _wheel_build_file(files))
    era = detect_era(files[BUILD_PY]) if BUILD_PY in files else None
    return Checkout(
        version=version,
        jaxlib_version=jaxlib_version,
        min_jaxlib=_assigned(version_py, "_minimum_jaxlib_version") or jaxlib_version,
        era=era,
        bazel=bazel_version(files),
        python_min=floor[1] if floor else None,
        pythons=hermetic_pythons(paths),
        build_requires=_build_requires(files.get("pyproject.toml", "")),
        features=_features(era, files, paths) if era else frozenset(),
        defaults=cuda_defaults(files.get(".bazelrc", "")),
        xla=xla_pin.read_xla(files),
        cuda_rules=xla_pin.read_cuda_rules(files),
        rocm_tag=rocm_tag[1] if rocm_tag and era is Era.SUBCOMMAND_BUILD else None,
    )


def bazel_version(files: Mapping[str, str]) -> str | None:
    found = re.search(r"^\s*(\d+\.[\w.-]*)", files.get(".bazelversion", ""), re.MULTILINE)
    return found[1] if found else None


def has_config(bazelrc: str, name: str) -> bool:
    return bool(re.search(rf"^(?:build|common):{name}\s", bazelrc, re.MULTILINE))


def archive_commit(version_py: str) -> str | None:
    """The commit that newer source archives record in jax/version.py."""
    match = re.search(r"^_git_hash\b[^=\n]*=\s*[\"']([0-9a-f]{40})[\"']", version_py, re.MULTILINE)
    return match[1] if match else None


def hermetic_pythons(paths: Collection[str]) -> tuple[str, ...]:
    """The Python versions for which the tree has a requirements lock."""
    locks = (
        re.fullmatch(r"(?:build/)?requirements_lock_3_(\d+)(_ft)?\.txt", path) for path in paths
    )
    return tuple(f"3.{lock[1]}{'-ft' if lock[2] else ''}" for lock in locks if lock)


def read_lists(texts: Iterable[str]) -> HermeticLists | None:
    """Read the CUDA and cuDNN versions from each REDIST_VERSIONS_FILE of one source.

    Returns None if any of them has an unknown form.
    """
    found: dict[str, list[str]] = {"CUDA_REDIST_JSON_DICT": [], "CUDNN_REDIST_JSON_DICT": []}
    for text in texts:
        statements = []
        with suppress(SyntaxError, ValueError):
            statements = ast.parse(text).body
        for statement in statements:
            match statement:
                case ast.Assign(targets=[ast.Name(id=name)], value=value) if name in found:
                    if (keys := _keys(value)) is None:
                        return None
                    found[name] += keys
    cuda, cudnn = (tuple(dict.fromkeys(keys)) for keys in found.values())
    return HermeticLists(cuda, cudnn) if cuda and cudnn else None


def _wheel_build_file(files: Mapping[str, str]) -> str:
    return files.get("jaxlib/tools/BUILD.bazel") or files.get("jaxlib/tools/BUILD", "")


def _base_version(version_py: str) -> str | None:
    return _assigned(version_py, "_version") or _assigned(version_py, "__version__")


def _assigned(text: str, name: str) -> str | None:
    match = re.search(rf"^{name}\b[^=\n]*=\s*[\"'](\d+(?:\.\d+)+)", text, re.MULTILINE)
    return match[1] if match else None


def _build_requires(pyproject: str) -> tuple[str, ...]:
    try:
        return tuple(map(str, tomllib.loads(pyproject)["build-system"]["requires"]))
    except (ValueError, LookupError, TypeError):
        return ()


def _features(era: Era, files: Mapping[str, str], paths: Collection[str]) -> frozenset[Feature]:
    found = {feature for feature, text in _FEATURE_TEXT.items() if text in files[BUILD_PY]}
    if has_hermetic_cuda(era):
        found |= {Feature.HERMETIC_PYTHON, Feature.COMPUTE_FLAG, Feature.CLANG_FLAG}
    # The first plugin, under plugins/, was an experiment: those trees put CUDA into jaxlib.
    if era is not Era.MONOLITHIC and not any(path.startswith("plugins/cuda/") for path in paths):
        found.add(Feature.PLUGIN_PAIR)
    bazelrc = files.get(".bazelrc", "")
    found |= {
        feature for feature, config in _CONFIGS.items() if re.search(rf":{config}\b", bazelrc)
    }
    if ROCM_RC_FILE in paths and not has_config(bazelrc, "rocm"):
        found.add(Feature.ROCM_RC_FILE)
        bazelrc += "\n" + files.get(ROCM_RC_FILE, "")
    found |= {feature for feature, name in _ROCM_CONFIGS.items() if has_config(bazelrc, name)}
    if "ROCM_MAJOR_VERSION" in _wheel_build_file(files):
        found.add(Feature.ROCM_MAJOR_NAMES)
    if re.search(r"name\s*=\s*\"jaxlib_git_hash\"", _wheel_build_file(files)):
        found.add(Feature.GIT_HASH_SETTING)
    return frozenset(found)


def _keys(value: ast.expr) -> list[str] | None:
    if isinstance(value, ast.Dict) and all(isinstance(key, ast.Constant) for key in value.keys):
        return [str(key.value) for key in value.keys if isinstance(key, ast.Constant)]
    return None
