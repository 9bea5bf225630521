"""The words and kinds of text that settings and stored files may hold. Reading checks them."""

from typing import Annotated, Literal

from msgspec import Meta

Severity = Literal["error", "warning", "note"]
CompilerFamily = Literal["clang", "gcc", "msvc"]
MainProject = Literal["jax", "tensorflow"]
Project = Literal["jax", "xla", "tensorflow"]
Native = Literal["source", "prebuilt", "partial"]
ToolkitKind = Literal["hermetic", "local"]
Method = Literal["deb", "rpm", "redist"]
Origin = Literal["built", "cached", "prebuilt", "partial"]
# Why a smoke check or a workload failed, where benchmarks/smoke.py can tell.
Fault = Literal["wrong-device", "wrong-value", "python-error"]
TITLES = {"jax": "JAX", "xla": "XLA", "tensorflow": "TensorFlow"}

_DESCRIPTIONS: dict[str, str] = {}
_PART = r"(?!\.\.?(?:/|\Z))[^/\\\0]+"


def in_words(complaint: str) -> str:
    """msgspec's complaint, with each pattern's description in its place."""
    for pattern, description in _DESCRIPTIONS.items():
        complaint = complaint.replace(f"`str` matching regex {pattern!r}", description)
    return complaint


def _shaped(pattern: str, description: str) -> Meta:
    _DESCRIPTIONS[whole := rf"\A(?:{pattern})\Z"] = description
    return Meta(pattern=whole)


CommitId = Annotated[str, _shaped(r"[0-9a-f]{40}", "a full commit id")]
Sha256 = Annotated[str, _shaped(r"[0-9a-f]{64}", "a sha256")]
FileName = Annotated[str, _shaped(r"\w[\w.+!-]*", "a plain file name")]
ReleaseNumber = Annotated[str, _shaped(r"\d+(\.\d+)*", "a version number")]
PythonVersion = Annotated[str, _shaped(r"3\.\d+(-ft)?", "a Python version")]
AnyPythonVersion = Annotated[str, _shaped(r"[23]\.[0-9]{1,2}(-ft)?", "a version such as 3.12")]
ToolVersion = Annotated[str, _shaped(r"[0-9]{1,9}(\.[0-9]{1,9})*", "a version number")]
AmdTarget = Annotated[str, _shaped(r"gfx[0-9a-f]{3,4}", "a target such as gfx90a")]
Count = Annotated[int, Meta(ge=0, le=10**15)]
Gib = Annotated[float, Meta(ge=0, le=1e15)]
RelativePath = Annotated[
    str, _shaped(rf"(?![A-Za-z]:){_PART}(?:/{_PART})*", "a path that stays in its folder")
]
