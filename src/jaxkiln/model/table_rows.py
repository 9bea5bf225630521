"""The platforms in configs/data/, as values. The files there explain the fields."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

Severity = Literal["error", "warning", "note"]
CompilerFamily = Literal["clang", "gcc", "msvc"]


@dataclass(frozen=True)
class Os:
    title: str = "this system"
    system_compiler: CompilerFamily = "gcc"  # for a project that asks for no clang
    program_suffix: str = ""
    script_suffix: str = ""
    venv_python: str = "bin/python"
    path_separator: str = ":"
    quote: str = "'"
    bash: tuple[str, ...] = ()  # what starts a shell script, if it does not start itself
    output_root: str | None = None
    action_folders: tuple[str, ...] = ()  # the PATH of Bazel's actions; none: the user's
    cuda_place: str = "/usr/local/cuda"
    cuda_places: tuple[str, ...] = ()  # patterns, below the root of the file system
    clang_places: tuple[str, ...] = ()
    runtime_packages: bool = False  # whether CUDA comes from NVIDIA's Python packages
    environment: Mapping[str, str] = field(default_factory=dict)
    answers: Mapping[str, str] = field(default_factory=dict)  # to TensorFlow's configure
    tensorflow_options: tuple[str, ...] = ()
    tensorflow_clang_options: tuple[str, ...] = ()

    def quoted(self, word: str) -> str:
        """For this system's shell. Bazel reads an rc file's quotes alike."""
        if self.quote == "'":
            return shlex.quote(word)
        return word if re.fullmatch(r"[\w@+=:,./~-]+", word) else f'"{word}"'


@dataclass(frozen=True)
class Limit:
    platform: str
    evidence: str
    remedy: str
    severity: Severity = "error"
    project: str | None = None
    gpu: str | None = None
    versions: str = ""


@dataclass(frozen=True)
class TraitCheck:
    trait: str
    cause: str
    evidence: str
    remedy: str
    severity: Severity = "warning"
    if_set: bool = False
    project: str | None = None
    gpu: str | None = None
    cudnn: str | None = None


@dataclass(frozen=True)
class Platforms:
    systems: Mapping[str, Os]
    limits: tuple[Limit, ...]
    checks: tuple[TraitCheck, ...]

    def os(self, platform: str) -> Os:
        """For a platform such as linux-x86_64."""
        return self.systems.get(platform.partition("-")[0]) or Os()


@dataclass(frozen=True)
class JetsonModule:
    soc: str
    name: str
    capability: int


@dataclass(frozen=True)
class JetPack:
    l4t: str
    version: str
    cuda: str
    cudnn: str
    sbsa: bool = False
    newest_cuda: str | None = None
    newest_jax: str | None = None
    newest_jaxlib: str | None = None


@dataclass(frozen=True)
class Jetsons:
    modules: tuple[JetsonModule, ...]
    jetpacks: tuple[JetPack, ...]


@dataclass(frozen=True)
class Tested:
    """One series of TensorFlow on one system."""

    series: str
    python: tuple[str, ...]
    compiler: CompilerFamily
    compiler_version: str | None = None
    bazel: str | None = None
    cuda: str | None = None
    cudnn: str | None = None
