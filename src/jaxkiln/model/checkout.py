"""What a source tree says about its own build."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from jaxkiln.model.findings import Finding
from jaxkiln.model.kinds import TITLES, MainProject, Project
from jaxkiln.model.machine import Rocm
from jaxkiln.model.patch import PatchResult


class Era(StrEnum):
    """The generations of JAX's build/build.py, and of TensorFlow's build."""

    MONOLITHIC = "monolithic"
    PLUGIN_FLAGS = "plugin-flags"
    HERMETIC_FLAGS = "hermetic-flags"
    SUBCOMMAND_RUN = "subcommand-run"
    SUBCOMMAND_BUILD = "subcommand-build"
    TF_SCRIPT = "tensorflow-script"  # configure is a shell script
    TF_PACKAGER = "tensorflow-packager"  # configure.py, and build_pip_package
    TF_WHEEL = "tensorflow-wheel"  # a target that makes the wheel
    TF_HERMETIC = "tensorflow-hermetic"  # like TF_WHEEL, and Bazel downloads CUDA


class Feature(StrEnum):
    """A trait of upstream's build that varies within an era."""

    HERMETIC_PYTHON = "hermetic-python"  # Bazel brings its own Python: --python_version
    COMPUTE_FLAG = "compute-flag"  # --cuda_compute_capabilities
    CLANG_FLAG = "clang-flag"  # --clang_path
    GCC_FLAG = "gcc-flag"  # --gcc_path
    NEEDS_CLANGXX = "needs-clang++"  # build.py looks for clang++ beside clang
    PLUGIN_PAIR = "plugin-pair"  # CUDA goes into a plugin wheel and a PJRT wheel
    CUDA13 = "cuda13"  # .bazelrc has a configuration for CUDA 13
    GIT_HASH_SETTING = "git-hash-setting"  # the //jaxlib/tools:jaxlib_git_hash build setting
    NCCL_FLAG = "nccl-flag"  # NCCL can be left out
    AMDGPU_FLAG = "amdgpu-flag"  # --rocm_amdgpu_targets
    ROCM_PLUGINS = "rocm-plugins"  # ROCm goes into a plugin wheel and a PJRT wheel
    ROCM_RC_FILE = "rocm-rc-file"  # the rocm config is in a separate rc file, not .bazelrc
    ROCM_RELEASE_CONFIG = "rocm-release-config"  # rocm_release_wheel, for the wheels' RPATH
    ROCM_CLANG_CONFIGS = "rocm-clang-configs"  # an extra config selects Bazel's or the host's clang
    ROCM_MAJOR_NAMES = "rocm-major-names"  # the wheels are named after the installed ROCm's major
    HERMETIC_CLANG = "hermetic-clang"  # TensorFlow ignores the host's compiler without clang_local
    CROSS_AARCH64 = "cross-aarch64"  # .bazelrc has cross_compile_linux_aarch64
    CROSS_ARM64 = "cross-arm64"  # the same, by its earlier name


@dataclass(frozen=True)
class XlaPin:
    repository: str
    commit: str
    sha256: str | None = None


@dataclass(frozen=True)
class XlaArchive:
    """How a JAX tree tells Bazel to obtain XLA, or the rules that download CUDA."""

    pin: XlaPin
    bazel_name: str
    urls: tuple[str, ...] = ()
    strip_prefix: str | None = None
    patches: tuple[str, ...] = ()  # paths in the JAX tree
    patch_strip: int = 1  # the leading folders that those patches drop
    has_patch_commands: bool = False
    is_module: bool = False  # declared in MODULE.bazel, for a build with bzlmod


@dataclass(frozen=True)
class CudaDefaults:
    """Upstream's default CUDA settings. `major` is None if they apply to every CUDA major."""

    major: int | None = None
    cuda: str | None = None
    cudnn: str | None = None
    compute: tuple[str, ...] = ()


@dataclass(frozen=True)
class Unread:
    """What a release's row lacks. Its era, features and Bazel are then those of `stand_in`."""

    fields: tuple[str, ...]
    stand_in: str  # the version of the newest earlier release that was read
    xla: XlaArchive  # how XLA is taken to be declared; its commit is only a placeholder


@dataclass(frozen=True)
class Checkout:
    """What a tree says about itself. A source archive has no build files, and so no era."""

    version: str
    jaxlib_version: str  # the native wheel's, also for TensorFlow
    min_jaxlib: str
    era: Era | None = None
    bazel: str | None = None
    python_min: str | None = None
    pythons: tuple[str, ...] = ()
    build_requires: tuple[str, ...] = ()
    features: frozenset[Feature] = frozenset()
    defaults: tuple[CudaDefaults, ...] = ()
    xla: XlaArchive | None = None
    cuda_rules: XlaArchive | None = None  # holds the lists of hermetic versions, if anything does
    rocm_tag: str | None = None  # the 60 of jax-rocm60-plugin, where the tree fixes it
    project: MainProject = "jax"
    unread: Unread | None = None  # only for a row of the tables, never for a tree

    @property
    def title(self) -> str:
        return f"{TITLES[self.project]} {self.version}"

    def rocm_wheel_tag(self, rocm: Rocm) -> str:
        """The 7 of jax-rocm7-plugin."""
        if self.era in (None, Era.SUBCOMMAND_RUN):  # published, or named by --rocm_version
            return rocm.tag
        if Feature.ROCM_MAJOR_NAMES in self.features:
            return rocm.major
        return self.rocm_tag or "60"


@dataclass(frozen=True)
class HermeticLists:
    """The versions that a revision's Bazel rules can download, as the rules write them."""

    cuda: tuple[str, ...]
    cudnn: tuple[str, ...]
    exact: bool = True


@dataclass(frozen=True)
class Sources:
    """The patched sources. `native_inputs` identifies the part of them that Bazel reads."""

    commit: str | None
    checkout: Checkout
    patches: tuple[PatchResult, ...]
    native_inputs: str
    tree: str | None = None  # None if the sources have not been fetched
    hermetic: HermeticLists | None = None
    findings: tuple[Finding, ...] = ()
    from_archive: bool = False  # a release's source archive, not a git commit
    # Bazel's name for each external repository that patches were tried on.
    canonical_names: Mapping[Project, str] = field(default_factory=dict)
