"""The rows of the tables in configs/data/. The files there explain the fields."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from jaxkiln.model.checkout import Checkout
from jaxkiln.model.kinds import CompilerFamily, Severity
from jaxkiln.model.machine import Os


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
class Published:
    platforms: tuple[str, ...]
    versions: str
    cuda: int | None = None


@dataclass(frozen=True)
class Platforms:
    systems: Mapping[str, Os]
    limits: tuple[Limit, ...]
    checks: tuple[TraitCheck, ...]
    published: tuple[Published, ...] = ()

    def os(self, platform: str) -> Os:
        """The operating system of a platform such as linux-x86_64."""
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
    compiler: CompilerFamily | None = None
    compiler_version: str | None = None
    bazel: str | None = None
    cuda: str | None = None
    cudnn: str | None = None
    unread: tuple[str, ...] = ()


@dataclass(frozen=True)
class Release:
    """A known revision. `contains` holds the notable commits that it is known to include."""

    tag: str | None
    commit: str | None
    checkout: Checkout
    contains: frozenset[str]


@dataclass(frozen=True)
class NvidiaRelease:
    """A release of CUDA or of cuDNN."""

    version: str
    hermetic: str | None = None
    manifest: str | None = None
    manifest_sha256: str | None = None
    unconfirmed: tuple[str, ...] = ()
    unread: tuple[str, ...] = ()
    # CUDA
    compute: tuple[int, ...] = ()
    driver: str | None = None
    branch: int | None = None
    max_gcc: int | None = None
    max_clang: int | None = None
    distros: tuple[str, ...] = ()
    wheels: Mapping[str, str] = field(default_factory=dict)
    # cuDNN
    full: str | None = None
    cuda_majors: tuple[int, ...] = ()
    min_compute: int | None = None


@dataclass(frozen=True)
class Capability:
    number: int
    architecture: str
    gpus: tuple[str, ...] = ()
    first_driver: str | None = None
    last_branch: int | None = None
    first_cudnn: str | None = None


@dataclass(frozen=True)
class Nvidia:
    cuda: tuple[NvidiaRelease, ...]
    cudnn: tuple[NvidiaRelease, ...]
    driver_floors: Mapping[int, str]
    glibc_clashes: Mapping[str, str]
    capabilities: Mapping[int, Capability]


@dataclass(frozen=True)
class Support:
    """The oldest CUDA and cuDNN that upstream supports, from a JAX version on."""

    since: str
    cuda: str
    cudnn: str
    major: int | None = None


@dataclass(frozen=True)
class Family:
    """Linux distributions that share NVIDIA's installers."""

    name: str
    method: Literal["deb", "rpm"]
    ids: tuple[str, ...]
    digits: int


@dataclass(frozen=True)
class Installers:
    base_url: str
    components: tuple[str, ...]
    licences: Mapping[str, str]
    families: tuple[Family, ...]
    codenames: Mapping[str, str]


@dataclass(frozen=True)
class Cap:
    """A limit on a dependency that some versions of a project need and do not declare."""

    versions: str
    requirement: str
    project: str = "jax"


@dataclass(frozen=True)
class Packages:
    wheel_builders: tuple[str, ...]
    build_python: Mapping[str, list[str]]  # by project
    caps: tuple[Cap, ...]


@dataclass(frozen=True)
class Manylinux:
    """The newest symbol versions that a wheel with this glibc in its tag may need."""

    glibc: str
    glibcxx: str | None = None
    cxxabi: str | None = None
    alias: str | None = None
    backports: Mapping[str, str] = field(default_factory=dict)
