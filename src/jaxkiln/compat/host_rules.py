"""Checking a build against this host's compiler, C library and cuDNN."""

from collections.abc import Iterator, Sequence

from jaxkiln.compat.rules import CompatContext
from jaxkiln.model.checkout import Feature
from jaxkiln.model.findings import Finding
from jaxkiln.model.machine import Compiler, Cuda, InstalledCudnn
from jaxkiln.model.table_rows import Nvidia
from jaxkiln.model.versions import (
    is_older,
    numbers,
    release_or_same_series,
)

_UPSTREAMS_CLANG = 18  # upstream uses it with every CUDA, by turning off nvcc's version check
_NEEDS_CXX17 = {"jax": (0, 4), "tensorflow": (2, 10)}
_FIRST_WITH_CXX17 = {"gcc": 7, "clang": 5}


def check_compiler(
    compiler: Compiler, cuda: Cuda | None, context: CompatContext
) -> Iterator[Finding]:
    if not (version := numbers(compiler.version)) or compiler.family == "msvc":
        return
    family, name = compiler.family, f"{compiler.family} {compiler.version} ({compiler.path})"
    checkout = context.checkout
    is_cxx17 = checkout and numbers(checkout.version) >= _NEEDS_CXX17[checkout.project]
    if is_cxx17 and version[0] < _FIRST_WITH_CXX17[family]:
        remedy = "name any newer one with --compiler."
        yield Finding("compiler-too-old", "error", f"{name} lacks C++17.", remedy)
    release = cuda and release_or_same_series(context.nvidia.cuda, cuda.version)
    newest = release and (release.max_gcc if family == "gcc" else release.max_clang)
    if not (cuda and release and newest):
        return
    if version[0] > max(newest, _UPSTREAMS_CLANG if family == "clang" else 0):
        # Trees that can pair nvcc with clang may turn nvcc's check off for GCC as well.
        may_pass = family == "clang" or not checkout or Feature.CLANG_FLAG in checkout.features
        yield Finding(
            "host-compiler-too-new",
            "warning" if may_pass or "max_gcc" in release.unconfirmed else "error",
            f"CUDA {cuda.version} supports {family} up to {newest}, and this is {name}.",
            f"name any other {family} up to {newest} with --compiler.",
        )


def check_glibc(cuda: Cuda, glibc: str | None, nvidia: Nvidia) -> Iterator[Finding]:
    for first, fixed in nvidia.glibc_clashes.items():
        if glibc and not is_older(glibc, first) and is_older(cuda.version, fixed):
            notice = f"The headers of CUDA {cuda.series} may clash with those of glibc {glibc}."
            remedy = "build in a container of an older system."
            yield Finding("glibc-too-new", "warning", notice, remedy)
            return


def cudnn_serves(built_for: str, installed: str) -> bool:
    """True if the installed cuDNN has the same major version as `built_for`, and is not older."""
    return numbers(installed)[0] == numbers(built_for)[0] and not is_older(installed, built_for)


def check_runtime_cudnn(
    built_for: str, installed: Sequence[InstalledCudnn], *, only_these: bool = False
) -> Iterator[Finding]:
    """Check that the wheels can run with the installed cuDNN.

    A copy on LD_LIBRARY_PATH is loaded before any other, even the wheel set's cuDNN package.
    `only_these` means that the wheel set is installed without that package.
    """
    known = [(copy, copy.version) for copy in installed if copy.version]
    major = numbers(built_for)[0]
    first = [(c, v) for c, v in known if c.loaded_first and numbers(v)[0] == major][:1]
    if not known or any(cudnn_serves(built_for, version) for _, version in first or known):
        return
    copy, version = (first or known)[0]
    yield Finding(
        "cudnn-runtime-mismatch",
        "error" if first or only_these else "warning",
        f"Wheels built for cuDNN {built_for} will not run with {version}, which is in {copy.path}.",
        "remove that folder from LD_LIBRARY_PATH, so that the set's own cuDNN package is used."
        if first
        else f"install the set's requirements.txt, which brings its own cuDNN, or run `install "
        f"--cudnn={built_for}`.",
    )
