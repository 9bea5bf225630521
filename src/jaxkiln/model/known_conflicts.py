"""The rows of configs/data/conflicts.toml, which explains the fields."""

import re
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Literal

from msgspec import Struct
from packaging.specifiers import SpecifierSet

from jaxkiln.model.findings import Finding

CAUSE = "known-conflict"
# The conditions that are version ranges. An empty range matches any version.
_RANGES = ("cuda", "cudnn", "rocm", "libstdcxx", "glibc", "binutils", "python")
_COMPILERS = ("gcc", "clang", "apple-clang", "msvc")
specifiers = cache(SpecifierSet)


class KnownConflict(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, dict=True):
    """A set-up in which jaxlib does not build. It applies if all its conditions hold."""

    id: str
    jax: str
    problem: str
    confirmed: bool
    source: tuple[str, ...]
    gpu: Literal["any", "none"] | None = None
    cuda: str | None = None
    cudnn: str | None = None
    rocm: str | None = None
    toolkit: str | None = None
    compiler: tuple[str, ...] = ()
    libstdcxx: str | None = None
    glibc: str | None = None
    binutils: str | None = None
    python: str | None = None
    platform: tuple[str, ...] = ()
    capability: str | None = None
    missing_tool: str | None = None
    only_if: str | None = None
    flags: tuple[str, ...] = ()
    repository: str | None = None
    files: tuple[str, ...] = ()
    fixed_by: str | None = None

    def __post_init__(self) -> None:
        """Parse the ranges now, so that a mistake in a user's row is reported with its file."""
        for _, versions in (*self.ranges, *self.compilers, ("", self.jax), ("", self.capability)):
            specifiers(versions or "")
        if unknown := [name for name, _ in self.compilers if name not in _COMPILERS]:
            raise ValueError(f"{unknown[0]!r} is not one of {', '.join(_COMPILERS)}, as in gcc<13")
        if not self.source:
            raise ValueError(f"the conflict {self.id} has no source")

    @property
    def refuses(self) -> bool:
        return self.confirmed and not (self.flags or self.only_if)

    @cached_property
    def ranges(self) -> list[tuple[str, str]]:
        return [(name, found) for name in _RANGES if (found := getattr(self, name)) is not None]

    @cached_property
    def compilers(self) -> list[tuple[str, str]]:
        """Each compiler's name and range, as `clang` and `>=19` for `clang>=19`."""
        pairs = (re.split(r"(?=[<>=!~]|$)", entry, maxsplit=1) for entry in self.compiler)
        return [(name.strip(), versions) for name, versions in pairs]


@dataclass(frozen=True)
class KnownToWork:
    """A CUDA or cuDNN older than upstream supports, with which a packager builds jaxlib."""

    id: str
    jax: str
    packager: str
    source: str
    cuda: str | None = None
    cudnn: str | None = None


@dataclass(frozen=True)
class KnownConflicts:
    conflict: tuple[KnownConflict, ...] = ()
    works: tuple[KnownToWork, ...] = ()

    @property
    def refusing_ids(self) -> tuple[str, ...]:
        return tuple(row.id for row in self.conflict if row.refuses)


@dataclass(frozen=True)
class ConflictFinding(Finding):
    conflict: str  # the row's id
