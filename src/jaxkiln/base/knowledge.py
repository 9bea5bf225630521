"""The facts in configs/data/, as values."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from jaxkiln.base.model import Checkout


@dataclass(frozen=True)
class Release:
    """A known JAX revision. `contains` holds the commits of note that it is known to include."""

    tag: str | None
    commit: str
    checkout: Checkout
    contains: frozenset[str]


@dataclass(frozen=True)
class NvidiaRelease:
    """A release of CUDA or of cuDNN; nvidia.toml explains the fields."""

    version: str
    hermetic: str | None = None
    full: str | None = None
    compute: tuple[int, ...] = ()
    wheels: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Nvidia:
    cuda: tuple[NvidiaRelease, ...]
    cudnn: tuple[NvidiaRelease, ...]


@dataclass(frozen=True)
class Cap:
    """A limit on a dependency that some JAX versions need and do not declare."""

    jax: str
    requirement: str


@dataclass(frozen=True)
class Packages:
    wheel_builders: tuple[str, ...]
    build_python: tuple[str, ...]
    caps: tuple[Cap, ...]


@dataclass(frozen=True)
class Rule:
    """Recognises one cause of failure from a line of a log."""

    cause: str
    pattern: re.Pattern[str]
    remedy: str
