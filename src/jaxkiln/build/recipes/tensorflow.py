"""TensorFlow's recipe: run configure with its answers in the environment, then run Bazel."""

from typing import Literal

from jaxkiln.build.recipes.recipe import Call, NativeBuild, Script, bazel_options, search_path
from jaxkiln.build.safe_paths import for_double_quotes
from jaxkiln.model.checkout import Checkout, Era, Feature
from jaxkiln.model.machine import Cuda
from jaxkiln.model.versions import capability_number, dotted, numbers

_PACKAGE = "tensorflow/tools/pip_package"
# Questions that we answer with no. configure skips a question whose variable is set, and ignores
# the variables that it does not know.
_DECLINED = (
    *("TF_NEED_ROCM", "TF_NEED_TENSORRT", "TF_SET_ANDROID_WORKSPACE", "TF_DOWNLOAD_CLANG"),
    *("TF_NEED_OPENCL", "TF_NEED_OPENCL_SYCL", "TF_NEED_MPI", "TF_NEED_GCP", "TF_NEED_HDFS"),
    *("TF_NEED_S3", "TF_NEED_KAFKA", "TF_NEED_GDR", "TF_NEED_VERBS", "TF_NEED_JEMALLOC"),
)


class TensorFlow:
    """Up to 2.16 Bazel makes a script that packs the wheel; later it makes the wheel."""

    def default_compiler(self, checkout: Checkout) -> Literal["clang", "system"]:
        return "clang" if Feature.CLANG_FLAG in checkout.features else "system"

    def takes_gcc(self, checkout: Checkout, *, with_cuda: bool) -> bool:
        return True

    def script(self, build: NativeBuild) -> Script:
        checkout, work = build.checkout, build.work
        # configure runs whatever `bazel` is first on PATH.
        path = {"PATH": search_path(build, work.bazel_folder)}
        configure_argv: tuple[str, ...] = (str(build.interpreter), "configure.py")
        if checkout.era is Era.TF_SCRIPT:
            configure_argv = (*(build.os.bash or ("bash",)), "./configure")
        target = "build_pip_package" if _has_packager(checkout) else "wheel"
        options = (*self._options(build), *bazel_options(build), *build.options)
        bazel = (str(build.toolchain.bazel), *build.startup_options)
        configure = Call(configure_argv, path | self._answers(build))
        compile_ = Call((*bazel, "build", *options, f"//{_PACKAGE}:{target}"), path)
        output_folder = work.source / "bazel-bin" / _PACKAGE
        if not _has_packager(checkout):
            return Script(compile_, output_folder / "wheel_house", before=(configure,))
        pack = Call((*build.os.bash, str(output_folder / target), str(work.raw_wheels)), path)
        return Script(compile_, work.raw_wheels, before=(configure,), after=(pack,))

    def _answers(self, build: NativeBuild) -> dict[str, str]:
        compiler = build.toolchain.compiler
        is_clang = bool(compiler and compiler.family == "clang" and build.has(Feature.CLANG_FLAG))
        answers = {
            "PYTHON_BIN_PATH": for_double_quotes(build.interpreter),
            "USE_DEFAULT_PYTHON_LIB_PATH": "1",
            "CC_OPT_FLAGS": "-Wno-sign-compare",
            "TF_ENABLE_XLA": str(int(build.enable_xla)),
            "TF_NEED_CUDA": str(int(bool(build.cuda))),
            "TF_NEED_CLANG": str(int(is_clang)),
            **dict.fromkeys(_DECLINED, "0"),
            **build.os.answers,
        }
        if build.has(Feature.HERMETIC_PYTHON):
            answers["TF_PYTHON_VERSION"] = build.python.version
        if compiler and compiler.family != "msvc":
            clang = ("CLANG_COMPILER_PATH", "CLANG_CUDA_COMPILER_PATH")
            answers |= dict.fromkeys(
                clang if is_clang else ["GCC_HOST_COMPILER_PATH"], str(compiler.path)
            )
        if cuda := build.cuda:
            is_hermetic = build.checkout.era is Era.TF_HERMETIC
            answers["TF_CUDA_CLANG"] = str(int(is_clang))
            answers |= _hermetic_cuda(build, cuda) if is_hermetic else _installed_cuda(build, cuda)
        return answers

    def _options(self, build: NativeBuild) -> list[str]:
        checkout, compiler = build.checkout, build.toolchain.compiler
        options = ["--compilation_mode=opt"] if checkout.era is Era.TF_SCRIPT else ["--config=opt"]
        if build.cuda:
            options.append("--config=cuda")
            if checkout.era is Era.TF_HERMETIC:
                options.append("--config=cuda_wheel")
            if not build.nccl:
                options.append("--config=nonccl")
        options += _host_compiler_options(build)
        options += _cuda_overrides(build)
        if not build.enable_xla:
            options.append("--define=with_xla_support=false")
        if compiler and compiler.family == "clang":
            options += build.os.tensorflow_clang_options
        elif (
            compiler
            and compiler.family == "gcc"
            and not build.cuda
            and checkout.era is not Era.TF_SCRIPT
        ):
            options.append(f"--action_env=CC={compiler.path}")
        if build.has(Feature.HERMETIC_PYTHON):  # otherwise the wheel may be for another Python
            names = ("TF_PYTHON_VERSION", "HERMETIC_PYTHON_VERSION")
            options += [f"--repo_env={name}={build.python.version}" for name in names]
        if _has_packager(checkout):
            return [*options, *build.os.tensorflow_options]
        name = wheel_name(checkout, with_cuda=bool(build.cuda))
        options.append(f"--repo_env=WHEEL_NAME={name.replace('-', '_')}")
        if numbers(checkout.version) >= (2, 19):  # otherwise the version ends in .dev0
            options += [f"--repo_env={name}=release" for name in ("WHEEL_TYPE", "ML_WHEEL_TYPE")]
        if numbers(checkout.version) >= (2, 20):
            options.append("--repo_env=USE_PYWRAP_RULES=1")
        return options


def wheel_name(checkout: Checkout, *, with_cuda: bool) -> str:
    return "tensorflow" if with_cuda or _has_packager(checkout) else "tensorflow-cpu"


def _has_packager(checkout: Checkout) -> bool:
    return checkout.era in (Era.TF_SCRIPT, Era.TF_PACKAGER)


def _host_compiler_options(build: NativeBuild) -> list[str]:
    """Make Bazel use the compiler that configure was given and that the manifest records."""
    if not build.has(Feature.HERMETIC_CLANG) or build.os.title != "Linux":
        return []
    if build.cuda:
        return ["--config=clang_local", "--crosstool_top=@local_config_cuda//crosstool:toolchain"]
    return ["--config=clang_local"]


def _cuda_overrides(build: NativeBuild) -> list[str]:
    """Repeat the answers that the cuda_clang config overrides. These must follow every --config."""
    if not build.cuda or not build.has(Feature.CLANG_FLAG):
        return []
    prefix = "HERMETIC" if build.checkout.era is Era.TF_HERMETIC else "TF"
    return [
        "--repo_env=TF_NEED_TENSORRT=0",
        f"--repo_env={prefix}_CUDA_COMPUTE_CAPABILITIES={','.join(build.cuda.compute)}",
    ]


def _hermetic_cuda(build: NativeBuild, cuda: Cuda) -> dict[str, str]:
    toolkit, view = build.toolchain.toolkit, build.work.toolkit_view
    answers = {
        "HERMETIC_CUDA_VERSION": cuda.version,
        "HERMETIC_CUDNN_VERSION": cuda.cudnn,
        "HERMETIC_CUDA_COMPUTE_CAPABILITIES": ",".join(cuda.compute),
        "LOCAL_CUDA_PATH": toolkit and view / "cuda",
        "LOCAL_CUDNN_PATH": toolkit and toolkit.cudnn and view / "cudnn",
    }
    return {name: str(value) for name, value in answers.items() if value}


def _installed_cuda(build: NativeBuild, cuda: Cuda) -> dict[str, str]:
    compute, toolkit = cuda.compute, build.toolchain.toolkit
    if numbers(build.checkout.version) < (2, 4):  # older versions accept only the dotted form
        compute = tuple(dict.fromkeys(dotted(capability_number(each)) for each in compute))
    answers = {"TF_CUDA_VERSION": cuda.series, "TF_CUDA_COMPUTE_CAPABILITIES": ",".join(compute)}
    if cuda.cudnn:
        answers["TF_CUDNN_VERSION"] = cuda.cudnn.partition(".")[0]
    if toolkit:
        places = (str(toolkit.cuda), str(toolkit.cudnn or toolkit.cuda))
        answers |= dict(zip(("CUDA_TOOLKIT_PATH", "CUDNN_INSTALL_PATH"), places, strict=True))
        answers["TF_CUDA_PATHS"] = ",".join(dict.fromkeys(places))
    return answers
