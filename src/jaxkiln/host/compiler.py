"""Finding the host's C++ compiler."""

import os
import re
import shutil
from pathlib import Path

from jaxkiln.model.kinds import CompilerFamily
from jaxkiln.model.machine import Compiler, Os
from jaxkiln.util import process
from jaxkiln.util.errors import HostError

# Upstream builds with 18. Debian and Ubuntu install a specific version only as clang-N.
_CLANG_NAMES = ("clang", *(f"clang-{major}" for major in (18, 17, 16, *range(19, 26), 15, 14)))

_ADVICE = {
    "clang": "install the system's clang (`apt install clang`; LLVM on Windows), or give "
    "--compiler the path of one.",
    "gcc": "install the system's GCC (`apt install g++`), or give --compiler the path of one.",
    "msvc": "install Visual Studio's Build Tools, with the C++ workload.",
}


def find_compiler(family: CompilerFamily, conventions: Os) -> Compiler:
    if family == "msvc":
        from jaxkiln.host import windows

        found = windows.msvc()
        compiler = Compiler("msvc", *found) if found else None
    else:
        clangs = (*_CLANG_NAMES, *conventions.clang_places)
        names = clangs if family == "clang" else (os.environ.get("CC") or "gcc", "gcc")
        compiler = next(filter(None, map(_inspect, names)), None)
    if compiler is None:
        raise missing(family)
    return compiler


def missing(name: str) -> HostError:
    """The error for a missing compiler. `name` is a family or the value of --compiler."""
    causes = {"clang": "clang-missing", "msvc": "msvc-missing"}
    return HostError(
        causes.get(name, "tool-missing"),
        f"This revision is built with {'MSVC' if name == 'msvc' else name}, and none was found.",
        remedy=_ADVICE.get(name, "correct --compiler, or drop it."),
    )


def named_compiler(name: str) -> Compiler:
    """Identify the compiler given with --compiler."""
    if compiler := _inspect(name):
        return compiler
    raise HostError(
        "tool-missing",
        f"{name} is not a clang or a GCC that runs.",
        remedy="correct --compiler, or drop it.",
    )


def check_clangxx(clang: Compiler) -> None:
    names = (clang.path.name.replace("clang", "clang++"), f"clang++{clang.path.suffix}", "clang++")
    if not any(clang.path.with_name(name).exists() for name in names):
        raise HostError(
            "clang-missing",
            f"JAX's build.py needs clang++ in {clang.path.parent}, beside {clang.path.name}.",
            remedy="install it there, or name a complete clang with --compiler=PATH.",
        )


def parts_of(compiler: Compiler) -> dict[str, str | None]:
    """The versions of the C++ headers and of the GNU assembler that the compiler uses."""
    if compiler.family == "msvc":
        return {}
    # A compiler that is not installed yet will use the headers of the system's GCC.
    path = shutil.which(str(compiler.path)) or "gcc"
    macros = process.output_of(path, "-dM", "-E", "-x", "c++", "-include", "cstddef", os.devnull)
    headers = re.search(r"_GLIBCXX_RELEASE (\d+)", macros or "")
    assembler = re.match(r"GNU assembler.*? (\d+\.\d+)", process.output_of("as", "--version") or "")
    return {"libstdcxx": headers and headers[1], "binutils": assembler and assembler[1]}


def _inspect(name: str) -> Compiler | None:
    found = shutil.which(name)
    macros = found and process.output_of(found, "-dM", "-E", "-x", "c", os.devnull)
    if not found or not macros:
        return None
    defined = dict(re.findall(r"#define (\w+) (\d+)$", macros, re.MULTILINE))
    if "__clang_major__" in defined:
        parts = ("__clang_major__", "__clang_minor__", "__clang_patchlevel__")
        # Resolve symlinks, except ccache's: Bazel finds clang's headers only from its real path.
        real = Path(found).resolve()
        path = real if "clang" in real.name else Path(found)
        return Compiler("clang", path, ".".join(defined[part] for part in parts))
    if "__GNUC__" in defined:
        parts = ("__GNUC__", "__GNUC_MINOR__", "__GNUC_PATCHLEVEL__")
        return Compiler("gcc", Path(found), ".".join(defined[part] for part in parts))
    return None
