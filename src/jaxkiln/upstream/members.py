"""Which source files go into which wheel, and as which member."""

import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import PurePosixPath

from jaxkiln.util.errors import InputError

LIBRARY_NAME = r"[^/]*\.(?:so|pyd|dll|dylib)"
COMPILED = (".c", ".cc", ".cpp", ".cxx", ".cu", ".h", ".hpp", ".cuh", ".inc", ".def")
_PACKAGES = ("jaxlib/", "jax_plugins/")
_PACKING_SCRIPTS = re.compile(r"jaxlib/tools/.*|.*[/_]setup\.py")
# The outputs that upstream's packing scripts rename.
_OUTPUT_NAMES = {"xla_cuda_plugin.so": "pjrt_c_api_gpu_plugin.so"}
_JAX_PACKAGING_FILES = ("setup.py", "setup.cfg", "pyproject.toml", "MANIFEST.in", "README.md")
_LICENSES = ("LICENSE", "LICENCE", "COPYING", "NOTICE", "AUTHORS")  # packed with any ending


def is_packed_python(path: str) -> bool:
    """Whether this is a Python file that a native wheel may contain unchanged."""
    return _is_packaged(path) and path.endswith((".py", ".pyi"))


def is_compiled(path: str) -> bool:
    """Whether that file reaches the wheels only through the targets that depend on it."""
    return _is_packaged(path) and path.endswith((*COMPILED, "/BUILD", "/BUILD.bazel"))


def member_for(path: str, members: Collection[str]) -> str | None:
    """The name among `members` under which a Python source file is packed, if any."""
    if path == "jax_plugins/cuda/__init__.py":
        pattern = r"jax_plugins/xla_cuda\d+/__init__\.py"
        return next((member for member in members if re.fullmatch(pattern, member)), None)
    moved = "jaxlib/__init__.py" if path == "jaxlib/init.py" else path.replace("/xla/", "/", 1)
    return next((member for member in (path, moved) if member in members), None)


def output_name(member: str) -> str:
    """The file name that Bazel gives to the output that becomes this member."""
    name = member.rpartition("/")[2]
    return _OUTPUT_NAMES.get(name, name)


def is_library(path: str) -> bool:
    return bool(re.fullmatch(LIBRARY_NAME, path.rpartition("/")[2]))


def replacements(
    members: Collection[str], outputs: Collection[str], reached: Collection[str]
) -> Mapping[str, str]:
    """Map each member of one wheel that must be replaced to the Bazel output that replaces it.

    `outputs` are those that the wheel's target depends on, which is more than it packs. `reached`
    are those among them that depend on a patched file. Raises if a match is uncertain.
    """
    sources = {member: _likeliest(member, outputs, members) for member in members}
    chosen = {}
    for member, likeliest in sources.items():
        if not any(output in reached for output in likeliest):
            continue
        if len(likeliest) > 1:
            raise _refusal(f"{member} could be any of Bazel's outputs {', '.join(likeliest)}")
        if member.endswith(".py"):
            raise _refusal(f"the patches reach {member}, which is generated and then rewritten")
        chosen[member] = likeliest[0]
    unknown = [member for member, found in sources.items() if not found and is_library(member)]
    unpacked = sorted(path for path in reached if is_library(path) and path not in chosen.values())
    if unknown and unpacked:
        raise _refusal(f"no output is named like {unknown[0]}, which may be {unpacked[0]} renamed")
    return chosen


def is_jax_wheel_input(path: str) -> bool:
    """Whether the pure-Python jax wheel is built from this file."""
    if "/" in path:
        return path.startswith("jax/")
    return path in _JAX_PACKAGING_FILES or path.startswith(_LICENSES)


def _is_packaged(path: str) -> bool:
    return path.startswith(_PACKAGES) and not _PACKING_SCRIPTS.fullmatch(path)


def _likeliest(member: str, outputs: Iterable[str], members: Collection[str]) -> list[str]:
    """The outputs that best match a member. Names repeat: the CPU and CUDA both have _sparse.so."""
    folders = PurePosixPath(member).parts[-2::-1]
    is_for_gpu = not member.startswith("jaxlib/")

    def likeness(output: str) -> tuple[bool, int, bool]:
        pairs = zip(folders, PurePosixPath(output).parts[-2::-1], strict=False)
        shared = [*(left == right for left, right in pairs), False].index(False)
        fits_kind = bool(re.search(r"(^|/)(cuda|gpu)/", output)) == is_for_gpu
        return output == member or output not in members, shared, fits_kind

    name = output_name(member)
    same_name = sorted({output for output in outputs if output.rpartition("/")[2] == name})
    best = max(map(likeness, same_name), default=None)
    return [output for output in same_name if likeness(output) == best]


def _refusal(reason: str) -> InputError:
    return InputError(
        "partial-needs-source",
        f"A partial build cannot be made: {reason}.",
        remedy="build with --native=source.",
    )
