"""A local index with a release that is in no table, and its CUDA plugins."""

import struct

from tests.miniature import git
from tests.miniature.kernels import set_version
from tests.support.made_wheels import make_wheel

RELEASE = "90.1.0"
PLATFORM = "manylinux2014_x86_64"


def versions_library(cuda, cudnn):
    """An ELF file with the two functions from which the audit reads a plugin's build versions."""
    code = b"".join(b"\xbf" + struct.pack("<I", n) + b"\xe9\0\0\0\0" for n in (cuda, cudnn))
    names = [b"_ZZN8nanobind6detail11func_createI__versions3$_%d8__invoke\0" % n for n in (0, 1)]
    strings = b"\0" + b"".join(names)
    symbols = b"".join(
        struct.pack("<IBxHQQ", 1 + n * len(names[0]), 2, 1, 10 * n, 10) for n in (0, 1)
    )
    body, headers = b"", bytes(64)
    for kind, link, size, content in ((1, 0, 0, code), (2, 3, 24, symbols), (3, 0, 0, strings)):
        fields = (0, kind, 0, 0, 64 + len(body), len(content), link, 0, 1, size)
        headers += struct.pack("<IIQQQQIIQQ", *fields)
        body += content
    fields = (3, 62, 1, 0, 0, 64 + len(body), 0, 64, 56, 0, 64, 4, 3)
    return (
        b"\x7fELF\2\1\1".ljust(16, b"\0") + struct.pack("<HHIQQQIHHHHHH", *fields) + body + headers
    )


def publish_release(project, fork, cuda, cudnn, declared=()):
    """Returns the index's folder. `cuda` and `cudnn` are numbers as in their headers."""
    folder, major = project.folder / "index", cuda // 1000
    project.env["PIP_FIND_LINKS"] = str(folder)
    make_wheel(folder, "jaxlib", RELEASE, f"cp311-cp311-{PLATFORM}")
    set_version(fork, RELEASE, RELEASE)
    archive = f"--output={folder}/jax-{RELEASE}.tar.gz"
    git(fork.path, "archive", f"--prefix=jax-{RELEASE}/", archive, "HEAD")
    files = {f"jax_cuda{major}_plugin/_versions.so": versions_library(cuda, cudnn)}
    headers = [f"Requires-Dist: {line}; extra == 'with-cuda'" for line in declared]
    make_wheel(
        folder, f"jax-cuda{major}-plugin", RELEASE, f"cp311-cp311-{PLATFORM}", files, headers
    )
    make_wheel(folder, f"jax-cuda{major}-pjrt", RELEASE, f"py3-none-{PLATFORM}")
    return folder
