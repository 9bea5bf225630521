"""The interface of a recipe, which makes one era's build commands, and helpers for recipes."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

from jaxkiln.model.checkout import Checkout, Feature
from jaxkiln.model.machine import Cuda, Os, Python, Rocm
from jaxkiln.model.plan import Toolchain
from jaxkiln.model.workdir import Workdir
from jaxkiln.upstream.checkout import BUILD_PY

AS_RELEASE = {"JAX_RELEASE": "1", "JAXLIB_RELEASE": "1"}


@dataclass(frozen=True)
class NativeBuild:
    """The inputs of a recipe."""

    commit: str | None
    checkout: Checkout
    python: Python
    interpreter: Path  # runs upstream's scripts
    search_path: str  # the host's PATH
    cuda: Cuda | None
    toolchain: Toolchain
    work: Workdir
    patched_xla: bool
    options: tuple[str, ...]  # for Bazel, beyond those that the era needs
    startup_options: tuple[str, ...]
    os: Os = field(default_factory=Os)
    rocm: Rocm | None = None
    target: str | None = None  # the platform, if it is not the host's
    nccl: bool = True
    enable_xla: bool = True
    external_trees: Mapping[str, Path] = field(default_factory=dict)  # by their canonical names

    def has(self, feature: Feature) -> bool:
        return feature in self.checkout.features


@dataclass(frozen=True)
class Call:
    argv: tuple[str, ...]
    env: Mapping[str, str]


@dataclass(frozen=True)
class Script:
    """A recipe's commands, run in the work tree. `build` is the long one, and may be retried."""

    build: Call
    wheel_folder: Path
    before: tuple[Call, ...] = ()
    after: tuple[Call, ...] = ()


class Recipe(Protocol):
    def default_compiler(self, checkout: Checkout) -> Literal["clang", "system"] | None:
        """The compiler to use by default. None if Bazel downloads one where it can."""

    def takes_gcc(self, checkout: Checkout, *, with_cuda: bool) -> bool:
        """Whether this build works with GCC at all."""

    def script(self, build: NativeBuild) -> Script: ...


class BuildPy(ABC):
    """JAX's recipes, each a way to call build/build.py."""

    @abstractmethod
    def arguments(self, build: NativeBuild) -> list[str]: ...

    @abstractmethod
    def environment(self, build: NativeBuild) -> dict[str, str]: ...

    def script(self, build: NativeBuild) -> Script:
        argv = (str(build.interpreter), BUILD_PY, *self.arguments(build))
        # Build as a release, since a .dev jaxlib sorts below the version that jax requires. The
        # local label, which is added later, distinguishes it from the real release.
        return Script(Call(argv, AS_RELEASE | self.environment(build)), build.work.raw_wheels)


def search_path(build: NativeBuild, *first: Path) -> str:
    """The build's PATH: `first`, any installed toolkit, then the host's PATH.

    On Windows the build fails if the toolkit comes late.
    """
    toolkit = build.toolchain.toolkit
    folders = [*first, *([toolkit.cuda / "bin"] if toolkit else [])]
    return build.os.path_separator.join([*map(str, folders), build.search_path])


def bazel_options(build: NativeBuild) -> list[str]:
    """The options that every era passes on to Bazel, unquoted."""
    options = [f"--jobs={build.toolchain.jobs.count}"]
    if build.patched_xla and (xla := build.checkout.xla):
        # Bazel silently ignores the override of the dependency system that it is not using.
        kinds = ("repository", "module") if xla.is_module else ("repository",)
        options += [f"--override_{k}={xla.bazel_name}={build.work.tree('xla')}" for k in kinds]
    options += [f"--override_repository={n}={tree}" for n, tree in build.external_trees.items()]
    if build.target == "linux-aarch64":
        name = "aarch64" if build.has(Feature.CROSS_AARCH64) else "arm64"
        options.append(f"--config=cross_compile_linux_{name}")
    return options


def target_arguments(build: NativeBuild) -> list[str]:
    """The arguments for cross-compiling. By default build.py would use the host's CPU features."""
    if build.target is None:
        return []
    cpu = build.target.removeprefix("linux-").replace("-", "_")
    return [f"--target_cpu={cpu}", "--target_cpu_features=default"]


def rocm_arguments(build: NativeBuild, rocm: Rocm) -> list[str]:
    arguments = [f"--rocm_path={rocm.path}"]
    if rocm.targets and build.has(Feature.AMDGPU_FLAG):
        arguments.append(f"--rocm_amdgpu_targets={','.join(rocm.targets)}")
    return arguments


def hermetic_cuda_options(build: NativeBuild) -> list[str]:
    """Point the hermetic rules at an installed toolkit, through the links from toolkit.py."""
    if not (toolkit := build.toolchain.toolkit):
        return []
    options = [f"--repo_env=LOCAL_CUDA_PATH={build.work.toolkit_view / 'cuda'}"]
    if toolkit.cudnn:
        options.append(f"--repo_env=LOCAL_CUDNN_PATH={build.work.toolkit_view / 'cudnn'}")
    return options


def hermetic_cuda_arguments(cuda: Cuda) -> list[str]:
    arguments = [f"--cuda_version={cuda.version}"]
    if cuda.cudnn:
        arguments.append(f"--cudnn_version={cuda.cudnn}")
    return arguments + compute_arguments(cuda)


def compute_arguments(cuda: Cuda) -> list[str]:
    if cuda.compute_is_default:
        return []
    return [f"--cuda_compute_capabilities={','.join(cuda.compute)}"]
