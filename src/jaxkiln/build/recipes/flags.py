"""The three eras in which build.py takes plain flags and starts Bazel without a shell."""

from typing import Literal

from packaging.specifiers import SpecifierSet

from jaxkiln.build.recipes.recipe import (
    BuildPy,
    NativeBuild,
    bazel_options,
    compute_arguments,
    hermetic_cuda_arguments,
    hermetic_cuda_options,
    rocm_arguments,
    search_path,
    target_arguments,
)
from jaxkiln.model.checkout import Checkout, Feature
from jaxkiln.model.machine import Cuda

# These versions write --bazel_options unquoted into an rc file, where a space would split an
# option.
_OPTIONS_GO_TO_RC_FILE = SpecifierSet(">=0.3.15,<0.4.27")


class Monolithic(BuildPy):
    """One jaxlib with CUDA inside, made with the host's compiler, Python and toolkit."""

    def default_compiler(self, checkout: Checkout) -> Literal["clang", "system"]:
        return "system"

    def takes_gcc(self, checkout: Checkout, *, with_cuda: bool) -> bool:
        return True

    def arguments(self, build: NativeBuild) -> list[str]:
        options = [*bazel_options(build), *self._cuda_options(build), *build.options]
        if build.checkout.version in _OPTIONS_GO_TO_RC_FILE:
            options = [build.os.quoted(option) for option in options]
        return [
            f"--python_version={build.python.version}"
            if build.has(Feature.HERMETIC_PYTHON)
            else f"--python_bin_path={build.interpreter}",
            *self._compiler(build),
            *(["--enable_cuda", *self._cuda(build, build.cuda)] if build.cuda else []),
            *(["--noenable_nccl"] if not build.nccl and build.has(Feature.NCCL_FLAG) else []),
            *self._rocm(build),
            *target_arguments(build),
            f"--bazel_path={build.toolchain.bazel}",
            *(f"--bazel_startup_options={option}" for option in build.startup_options),
            *(f"--bazel_options={option}" for option in options),
            f"--output_path={build.work.raw_wheels}",
        ]

    def environment(self, build: NativeBuild) -> dict[str, str]:
        compiler = build.toolchain.compiler
        path = {"PATH": search_path(build)} if build.toolchain.toolkit else {}
        if compiler is None or compiler.family == "msvc":  # Bazel finds MSVC by itself
            return path
        for_nvcc = build.cuda and compiler.family == "gcc"
        names = ("CC", "GCC_HOST_COMPILER_PATH") if for_nvcc else ("CC",)
        return path | dict.fromkeys(names, str(compiler.path))

    def _rocm(self, build: NativeBuild) -> list[str]:
        if (rocm := build.rocm) is None:
            return []
        tag = build.checkout.rocm_wheel_tag(rocm)
        plugin = ["--build_gpu_plugin", f"--gpu_plugin_rocm_version={tag}"]
        return [
            "--enable_rocm",
            *(plugin if build.has(Feature.ROCM_PLUGINS) else []),
            *rocm_arguments(build, rocm),
        ]

    def _compiler(self, build: NativeBuild) -> list[str]:
        compiler = build.toolchain.compiler
        if compiler and compiler.family == "clang" and build.has(Feature.CLANG_FLAG):
            return ["--use_clang", f"--clang_path={compiler.path}"]
        return []

    def _cuda(self, build: NativeBuild, cuda: Cuda) -> list[str]:
        # The toolkit search of these eras compares X.Y for CUDA, and the major alone for cuDNN.
        arguments = [f"--cuda_version={cuda.series}"]
        if cuda.cudnn:
            arguments.append(f"--cudnn_version={cuda.cudnn.partition('.')[0]}")
        if toolkit := build.toolchain.toolkit:
            arguments.append(f"--cuda_path={toolkit.cuda}")
            arguments.append(f"--cudnn_path={toolkit.cudnn or toolkit.cuda}")
        return arguments + (compute_arguments(cuda) if build.has(Feature.COMPUTE_FLAG) else [])

    def _cuda_options(self, build: NativeBuild) -> list[str]:
        if not build.cuda or build.cuda.compute_is_default or build.has(Feature.COMPUTE_FLAG):
            return []
        return [f"--action_env=TF_CUDA_COMPUTE_CAPABILITIES={','.join(build.cuda.compute)}"]


class PluginFlags(Monolithic):
    """Like Monolithic, but CUDA can go into plugin wheels."""

    def _cuda(self, build: NativeBuild, cuda: Cuda) -> list[str]:
        plugin = _plugin_arguments(cuda) if build.has(Feature.PLUGIN_PAIR) else []
        return [*plugin, *super()._cuda(build, cuda)]


class HermeticFlags(Monolithic):
    """Bazel downloads CUDA, and the host supplies clang."""

    def default_compiler(self, checkout: Checkout) -> Literal["clang"]:
        return "clang"

    def takes_gcc(self, checkout: Checkout, *, with_cuda: bool) -> bool:
        return not with_cuda  # build.py would write the path of CUDA's compiler as "None"

    def _compiler(self, build: NativeBuild) -> list[str]:
        compiler = build.toolchain.compiler
        if compiler and compiler.family == "clang":
            return [f"--clang_path={compiler.path}"]
        return ["--nouse_clang"]

    def _cuda(self, build: NativeBuild, cuda: Cuda) -> list[str]:
        return [*_plugin_arguments(cuda), *hermetic_cuda_arguments(cuda)]

    def _cuda_options(self, build: NativeBuild) -> list[str]:
        return hermetic_cuda_options(build)


def _plugin_arguments(cuda: Cuda) -> list[str]:
    return ["--build_gpu_plugin", f"--gpu_plugin_cuda_version={cuda.major}"]
