"""The small values that every layer shares."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Literal

from jaxkiln.model.table_rows import CompilerFamily, Os
from jaxkiln.model.table_rows import Severity as Severity
from jaxkiln.util.errors import KilnError

MainProject = Literal["jax", "tensorflow"]
Project = Literal["jax", "xla", "tensorflow"]
Native = Literal["source", "prebuilt", "partial"]
ToolkitKind = Literal["hermetic", "local"]
Method = Literal["deb", "rpm", "redist"]
Origin = Literal["built", "cached", "prebuilt", "partial"]
TITLES = {"jax": "JAX", "xla": "XLA", "tensorflow": "TensorFlow"}


@dataclass(frozen=True)
class Finding:
    cause: str
    severity: Severity
    evidence: str
    remedy: str

    @classmethod
    def of(cls, error: KilnError) -> "Finding":
        return cls(error.cause, "error", error.message, error.remedy)


@dataclass(frozen=True)
class Command:
    """An argv list. `env` adds to our environment, from which `unset` takes variables out.

    With `keep`, only those variables are inherited. Both hold glob patterns; `keep` ignores case.
    """

    argv: tuple[str, ...]
    cwd: Path
    env: Mapping[str, str] = field(default_factory=dict)
    unset: tuple[str, ...] = ()
    needs_terminal: bool = False  # for sudo's password
    keep: tuple[str, ...] | None = None


class PatchState(StrEnum):
    APPLIED = "applied"
    ALREADY_UPSTREAM = "already-upstream"
    NOT_APPLICABLE = "not-applicable"
    CONFLICT = "conflict"


@dataclass(frozen=True)
class PatchResult:
    name: str
    state: PatchState
    project: Project
    reason: str
    sha256: str  # of the diff alone, so that rewording a header changes no wheel
    files: tuple[str, ...]
    build_fix: bool = False

    @property
    def label(self) -> str:
        return self.name if self.project != "xla" else f"xla/{self.name}"


@dataclass(frozen=True)
class Python:
    """The Python that the wheels are for. `version` is like 3.12, or 3.13-ft if free-threaded."""

    version: str
    executable: Path | None = None

    @property
    def numbers(self) -> tuple[int, int]:
        major, minor = self.version.removesuffix("-ft").split(".")
        return int(major), int(minor)

    @property
    def abi(self) -> str:
        suffix = "t" if self.version.endswith("-ft") else "m" if self.numbers < (3, 8) else ""
        return "cp{}{}{}".format(*self.numbers, suffix)


@dataclass(frozen=True)
class Host:
    """What every plan needs to know of the machine."""

    platform: str  # such as linux-x86_64
    python: Python  # the one that runs jaxkiln
    uv: Path
    search_path: str
    glibc: str | None = None
    tool_folders: tuple[str, ...] = ()  # beyond the system's, where PATH leads to a linker or such
    python_folder: Path | None = None  # has a `python`; None if the system's own folders have one
    fallback_folders: tuple[str, ...] = ()  # for python3, git or patch, if the system has none
    library_folders: tuple[str, ...] = ()  # those of LD_LIBRARY_PATH
    os: Os = field(default_factory=Os)
    cpu: str | None = None  # a digest, and only for a build that is tuned to this CPU


@dataclass(frozen=True)
class Compiler:
    family: CompilerFamily
    path: Path
    version: str


@dataclass(frozen=True)
class LocalToolkit:
    """An installed CUDA toolkit. `cudnn` is None if no cuDNN was found."""

    cuda: Path
    cudnn: Path | None
    nvcc: str | None = None


@dataclass(frozen=True)
class Cuda:
    """The CUDA side of a build, with versions spelled as upstream wants them."""

    version: str
    cudnn: str | None = None
    compute: tuple[str, ...] = ()
    compute_is_default: bool = False
    toolkit: ToolkitKind | None = None

    @property
    def major(self) -> int:
        return int(self.version.partition(".")[0])

    @property
    def series(self) -> str:
        """X.Y"""
        return ".".join(self.version.split(".")[:2])


@dataclass(frozen=True)
class Rocm:
    version: str
    path: str
    targets: tuple[str, ...] = ()  # none: upstream's list

    @property
    def major(self) -> str:
        return self.version.partition(".")[0]

    @property
    def tag(self) -> str:
        """In the published wheels' names. All of ROCm 6 is 60."""
        return f"{self.major}0" if int(self.major) < 7 else self.major
