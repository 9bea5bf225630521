"""Small libraries and packed Python for the miniature, and releases with published wheels.

As upstream, lapack_kernels.cc goes into jaxlib's _lapack.so and into the plugin's _hybrid.so. Both
wheels pack _common.so. The CPU and the GPU each have a _sparse.so, and jaxlib's wheel target
depends on the GPU's without packing it.
"""

import ctypes
import re
import tempfile
import zipfile
from pathlib import Path

from jaxkiln.model.plan import WheelSpec
from jaxkiln.wheels.label import relabel
from tests.miniature.history import git
from tests.support.project import edit

LAPACK, HEADER = "jaxlib/cpu/lapack_kernels.cc", "jaxlib/cpu/scale.h"
COMMON, PACKED = "jaxlib/common.cc", "jaxlib/lapack.py"
CPU_SPARSE, GPU_SPARSE = "jaxlib/cpu/sparse.cc", "jaxlib/gpu_kernels/cuda/sparse.cc"
# The one line of each file that `changed` edits.
LINES = {
    LAPACK: "int lapack() { return 1; }",
    HEADER: "constexpr int kScale = 1;",
    **dict.fromkeys((COMMON, CPU_SPARSE, GPU_SPARSE), 'extern "C" int value() { return 1; }'),
    PACKED: "VALUE = 1",
}
_CALLER = 'int lapack();\nextern "C" int value() { return lapack() * %s; }\n'
_PUBLIC = 'package(default_visibility = ["//visibility:public"])\n'


def with_kernels(jax):
    def library(name, source, *deps):
        return (
            f"cc_binary(name = {name!r}, srcs = [{source!r}], deps = {[*deps]}, linkshared = 1)\n"
        )

    files = {path: f"{line}\n" for path, line in LINES.items()}
    files["jaxlib/cpu/lapack.cc"] = f'#include "{HEADER}"\n{_CALLER % "kScale"}'
    files["jaxlib/gpu_kernels/cuda/hybrid.cc"] = _CALLER % "10"
    files["jaxlib/cpu/BUILD"] = (
        _PUBLIC
        + 'cc_library(name = "kernels", srcs = ["lapack_kernels.cc"])\n'
        + 'cc_library(name = "scale", hdrs = ["scale.h"])\n'
        + library("_lapack.so", "lapack.cc", ":kernels", ":scale")
        + library("_sparse.so", "sparse.cc")
    )
    files["jaxlib/gpu_kernels/cuda/BUILD"] = (
        _PUBLIC
        + library("_hybrid.so", "hybrid.cc", "//jaxlib/cpu:kernels")
        + library("_sparse.so", "sparse.cc")
    )
    files["jaxlib/BUILD"] = (
        (jax.path / "jaxlib/BUILD").read_text()
        + library("_common.so", "common.cc")
        + 'exports_files(["lapack.py"])\n'
    )
    gpu = ["//jaxlib/gpu_kernels/cuda:_sparse.so", "//jaxlib/gpu_kernels/cuda:_hybrid.so"]
    cpu = ["//jaxlib/cpu:_lapack.so", "//jaxlib/cpu:_sparse.so", "//jaxlib:lapack.py"]
    targets = (jax.path / "jaxlib/tools/BUILD.bazel").read_text()
    for first, more in (("libsolver.so", f"{cpu}, unpacked = {gpu[:1]}"), ("kernel", gpu)):
        payload = f'payload = ["//jaxlib:{first}"]'
        targets = targets.replace(
            f"{payload},", f'{payload} + ["//jaxlib:_common.so"] + {more},', 1
        )
    return jax.commit({**files, "jaxlib/tools/BUILD.bazel": targets})


def changed(path, number):
    return edit(path, LINES[path], LINES[path].replace("1", str(number)), line=1)


def behaviour(wheels):
    """What each of those libraries and the packed file answer, by the member's name."""
    answers, folder = {}, tempfile.mkdtemp(dir=wheels.parent)
    for wheel in wheels.glob("jax[l_]*.whl"):
        with zipfile.ZipFile(wheel) as archive:
            for member in archive.namelist():
                if re.fullmatch(r"_\w+\.so", Path(member).name):
                    answers[member] = ctypes.CDLL(archive.extract(member, folder)).value()
                elif member == PACKED:
                    answers[member] = int(archive.read(member).split()[-1])
    return answers


def set_version(jax, version, floor):
    """The tests use numbers from 90 on, so that no real index has wheels that would fit."""
    text = (jax.path / "jax/version.py").read_text()
    for name, value in (("_version", version), ("_minimum_jaxlib_version", floor)):
        text = re.sub(rf'(?m)^{name} = ".*"', f'{name} = "{value}"', text)
    return jax.commit({"jax/version.py": text}, f"Version {version}")


def tag_release(jax, version):
    """On a branch of its own, as upstream's are: the tag is no ancestor of what follows."""
    git(jax.path, "checkout", "--quiet", "--detach")
    commit = set_version(jax, version, version)
    git(jax.path, "tag", f"jax-v{version}")
    git(jax.path, "checkout", "--quiet", "-")
    return commit


def publish(wheels, index):
    """Put a set's native wheels into a folder as upstream would: without a local version."""
    files = sorted(wheels.glob("jax[l_]*.whl"))
    parts = (file.name.split("-") for file in files)
    specs = [WheelSpec(n.replace("_", "-"), v.split("+")[0], "prebuilt") for n, v, *_ in parts]
    index.mkdir(exist_ok=True)
    for file, spec in zip(files, specs, strict=True):
        relabel(file, spec, specs, index)
