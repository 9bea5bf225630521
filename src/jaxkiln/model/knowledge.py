"""The facts in configs/data/, as values. The files there explain the fields."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from jaxkiln.model.checkout import Checkout


@dataclass(frozen=True)
class Release:
    """A known revision. `contains` holds the commits of note that it is known to include."""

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
