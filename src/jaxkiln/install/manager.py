"""What `install` and `purge` need of a package manager."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Protocol

from jaxkiln.host.receipts import Ledger
from jaxkiln.install.packages import Package
from jaxkiln.install.target import Step


@dataclass
class Repository:
    """One of NVIDIA's local repositories. The steps that add it fill in the rest."""

    name: str
    file: Callable[[], Path]  # known once it is fetched
    ledger: Ledger
    contents: list[str] = field(default_factory=list)
    offers: dict[str, str] = field(default_factory=dict)  # each package's version


@dataclass(frozen=True)
class Preview:
    new: tuple[str, ...]
    replaced: tuple[str, ...]


class Manager(Protocol):
    install_argv: ClassVar[tuple[str, ...]]
    remove_argv: ClassVar[tuple[str, ...]]

    def installed(self) -> Mapping[str, Package]:
        """Also those that are half installed. Empty if that cannot be read without root."""

    def repository_steps(self, repository: Repository) -> list[Step]:
        """Add the repository, trust its key, and learn what it offers."""

    def for_driver(self, package: str) -> list[str]:
        """Prepare for that package, and name the kernel headers that it needs."""

    def preview(self, wanted: Mapping[str, str | None]) -> Preview:
        """What `install` would do. `wanted` maps each package to its version, or None for any."""

    def install(self, wanted: Mapping[str, str | None]) -> None: ...

    def remove(self, packages: Sequence[str]) -> None:
        """Exactly those: this fails rather than take a package that depends on them."""
