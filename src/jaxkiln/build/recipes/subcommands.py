"""The two eras of `build.py build`, which joins its arguments and hands them to a shell."""

import re
from pathlib import Path
from typing import Literal

from jaxkiln.build.recipes.recipe import (
    BuildPy,
    NativeBuild,
    bazel_options,
    hermetic_cuda_arguments,
    hermetic_cuda_options,
    rocm_arguments,
    search_path,
    target_arguments,
)
from jaxkiln.build.safe_paths import for_double_quotes, unsafe_path_error
from jaxkiln.model.checkout import Checkout, Feature
from jaxkiln.upstream.checkout import ROCM_RC_FILE
from jaxkiln.util.errors import InputError

_ROCM_WHEEL_RPATH = "--@local_config_rocm//rocm:rocm_path_type=link_only"


class SubcommandRun(BuildPy):
    """`bazel run` of a packing script, which takes the version from the environment."""

    def default_compiler(self, checkout: Checkout) -> Literal["clang"] | None:
        return "clang"

    def takes_gcc(self, checkout: Checkout, *, with_cuda: bool) -> bool:
        return Feature.GCC_FLAG in checkout.features

    def arguments(self, build: NativeBuild) -> list[str]:
        # Use the long wheel names. The short ones in build.py's help are rejected, or their wheels
        # are never copied.
        gpu = "cuda" if build.cuda else "rocm" if build.rocm else None
        wheels = f"jaxlib,jax-{gpu}-plugin,jax-{gpu}-pjrt" if gpu else "jaxlib"
        startup = [*build.startup_options]
        if build.rocm and build.has(Feature.ROCM_RC_FILE):
            startup.append(f"--bazelrc={ROCM_RC_FILE}")
        options = [
            *bazel_options(build),
            *hermetic_cuda_options(build),
            *_rocm_options(build),
            *self._version_options(build),
            *build.options,
        ]
        bazel = build.toolchain.bazel
        return [
            "build",
            f"--wheels={wheels}",
            f"--python_version={build.python.version}",
            *self._compiler(build),
            *(hermetic_cuda_arguments(build.cuda) if build.cuda else []),
            *([] if build.nccl else ["--disable_nccl"]),
            *self._rocm(build),
            *target_arguments(build),
            f"--bazel_path={bazel if _needs_no_quotes(build, bazel) else _bare_name(build, bazel)}",
            # An option may reach the shell, the rc file or both. Both read the same quotes.
            *(f"--bazel_startup_options={_for_shell(build, option)}" for option in startup),
            *(f"--bazel_options={_for_shell(build, option)}" for option in options),
            f"--output_path={for_double_quotes(build.work.raw_wheels)}",
        ]

    def environment(self, build: NativeBuild) -> dict[str, str]:
        bazel = build.toolchain.bazel
        return {} if _needs_no_quotes(build, bazel) else {"PATH": search_path(build, bazel.parent)}

    def _rocm(self, build: NativeBuild) -> list[str]:
        if (rocm := build.rocm) is None:
            return []
        return [
            f"--rocm_version={build.checkout.rocm_wheel_tag(rocm)}",
            *rocm_arguments(build, rocm),
        ]

    def _compiler(self, build: NativeBuild) -> list[str]:
        compiler = build.toolchain.compiler
        if compiler is None:
            return []
        if compiler.family == "clang":
            return [f"--clang_path={compiler.path}"]
        path = [f"--gcc_path={compiler.path}"] if build.has(Feature.GCC_FLAG) else []
        return ["--use_clang=false", *path]

    def _version_options(self, build: NativeBuild) -> list[str]:
        return []


class SubcommandBuild(SubcommandRun):
    """`bazel build` of wheel targets, which build.py then copies by a glob."""

    def default_compiler(self, checkout: Checkout) -> None:
        return None

    def takes_gcc(self, checkout: Checkout, *, with_cuda: bool) -> bool:
        return False  # --gcc_path is still accepted, and does nothing

    def _version_options(self, build: NativeBuild) -> list[str]:
        # The glob is made from --bazel_options alone, so the wheel type must be set here.
        options = ["--repo_env=ML_WHEEL_TYPE=release"]
        if build.has(Feature.GIT_HASH_SETTING) and build.commit:
            options.append(f"--//jaxlib/tools:jaxlib_git_hash={build.commit}")
        return options


def _rocm_options(build: NativeBuild) -> list[str]:
    """Select the configs of upstream's ROCm wheels, then override their paths and targets."""
    if (rocm := build.rocm) is None:
        return []
    compiler, options = build.toolchain.compiler, []
    if compiler and build.has(Feature.ROCM_CLANG_CONFIGS):
        # rocm_release_wheel would bring back Bazel's clang, so only its RPATH setting is taken.
        options += ["--config=rocm_clang_local", _ROCM_WHEEL_RPATH]
    elif build.has(Feature.ROCM_RELEASE_CONFIG):
        options.append("--config=rocm_release_wheel")
    if compiler and options:
        options.append(f"--action_env=CLANG_COMPILER_PATH={compiler.path}")
    # build.py passes these as --action_env, which any --repo_env in an rc file overrides.
    options.append(f"--repo_env=ROCM_PATH={rocm.path}")
    if rocm.targets:
        options.append(f"--repo_env=TF_ROCM_AMDGPU_TARGETS={','.join(rocm.targets)}")
    return options


def _needs_no_quotes(build: NativeBuild, text: Path | str) -> bool:
    return build.os.quoted(str(text)) == str(text)


def _bare_name(build: NativeBuild, bazel: Path) -> str:
    """Bazel's file name, for a path that would need quotes. Its folder then goes first on PATH.

    build.py runs --bazel_path both with and without a shell, so no quoting works for both.
    """
    if not _needs_no_quotes(build, bazel.name):
        raise unsafe_path_error(bazel)
    return bazel.name


def _for_shell(build: NativeBuild, option: str) -> str:
    # cmd.exe interprets these even in quotes
    if build.os.quote == '"' and re.search(r'["%]', option):
        raise InputError(
            "bad-setting",
            f"JAX's build.py would let cmd.exe interpret the \" or % in {option}.",
            remedy="put that option into your own .bazelrc.",
        )
    return build.os.quoted(option)
