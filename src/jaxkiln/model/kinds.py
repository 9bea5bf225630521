"""Literal and constrained types for settings and stored files. msgspec checks them on reading."""

from typing import Annotated, Literal

from msgspec import Meta

Severity = Literal["error", "warning", "note"]
CompilerFamily = Literal["clang", "gcc", "msvc"]
MainProject = Literal["jax", "tensorflow"]
Native = Literal["source", "prebuilt", "partial"]
ToolkitKind = Literal["hermetic", "local"]
Method = Literal["deb", "rpm", "redist"]
Origin = Literal["built", "cached", "prebuilt", "partial"]
# Why a smoke check or a workload failed, where benchmarks/smoke.py can tell.
Fault = Literal["wrong-device", "wrong-value", "python-error"]
TITLES = {"jax": "JAX", "xla": "XLA", "tensorflow": "TensorFlow"}

EXTERNAL = "external"  # the folder, in patches/ too, of Bazel's other repositories
REPOSITORY_NAME = r"[A-Za-z0-9_+~][A-Za-z0-9_.+~-]*"

_DESCRIPTIONS: dict[str, str] = {}
_PATH_PART = r"(?!\.\.?(?:/|\Z))[^/\\\0]+"


def with_readable_patterns(message: str) -> str:
    """Replace each regex in a msgspec error message with its description."""
    for pattern, description in _DESCRIPTIONS.items():
        message = message.replace(f"`str` matching regex {pattern!r}", description)
    return message


def _matching(pattern: str, description: str) -> Meta:
    _DESCRIPTIONS[anchored := rf"\A(?:{pattern})\Z"] = description
    return Meta(pattern=anchored)


def repository_of(project: str) -> str:
    """The NAME of the project `external/NAME`. Empty for JAX, XLA and TensorFlow."""
    return project.partition("/")[2]


def is_dependency(project: str) -> bool:
    """Whether the project is XLA or another repository that Bazel fetches."""
    return project == "xla" or bool(repository_of(project))


# What a patch is for. It is also the name of its folder in patches/.
Project = Annotated[
    str,
    _matching(
        rf"jax|xla|tensorflow|{EXTERNAL}/{REPOSITORY_NAME}", "jax, xla, tensorflow or external/NAME"
    ),
]
RepositoryName = Annotated[str, _matching(REPOSITORY_NAME, "the name of a Bazel repository")]
CommitId = Annotated[str, _matching(r"[0-9a-f]{40}", "a full commit id")]
Sha256 = Annotated[str, _matching(r"[0-9a-f]{64}", "a sha256")]
FileName = Annotated[str, _matching(r"\w[\w.+!-]*", "a plain file name")]
ReleaseNumber = Annotated[str, _matching(r"\d+(\.\d+)*", "a version number")]
PythonVersion = Annotated[str, _matching(r"3\.\d+(-ft)?", "a Python version")]
AnyPythonVersion = Annotated[str, _matching(r"[23]\.[0-9]{1,2}(-ft)?", "a version such as 3.12")]
ToolVersion = Annotated[str, _matching(r"[0-9]{1,9}(\.[0-9]{1,9})*", "a version number")]
AmdTarget = Annotated[str, _matching(r"gfx[0-9a-f]{3,4}", "a target such as gfx90a")]
Count = Annotated[int, Meta(ge=0, le=10**15)]
Gib = Annotated[float, Meta(ge=0, le=1e15)]
RelativePath = Annotated[
    str,
    _matching(rf"(?![A-Za-z]:){_PATH_PART}(?:/{_PATH_PART})*", "a path that stays in its folder"),
]
