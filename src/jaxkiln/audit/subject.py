"""A wheel under audit: what its name says, beside what is in it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from packaging.tags import Tag
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from jaxkiln.audit.inspection import Inspection
from jaxkiln.model.versions import target_order

_SHOWN = 5


@dataclass(frozen=True)
class Subject:
    file: str
    sha256: str
    name: str
    version: Version
    tags: frozenset[Tag]
    inside: Inspection

    @classmethod
    def of(cls, file: str, sha256: str, inside: Inspection) -> "Subject":
        name, version, _, tags = parse_wheel_filename(file)
        return cls(file, sha256, name, version, tags, inside)

    @property
    def role(self) -> str | None:
        """jax, jaxlib, plugin or pjrt; None for any other package."""
        match = re.fullmatch(r"(jax|jaxlib)|jax-(?:cuda|rocm)\d+-(plugin|pjrt)", self.name)
        return (match[1] or match[2]) if match else None

    @property
    def title(self) -> str:
        return f"{self.name} {self.version}"

    @cached_property
    def groups(self) -> frozenset[tuple[str, ...]]:
        return frozenset(group for binary in self.inside.binaries for group in binary.device.groups)

    @cached_property
    def targets(self) -> tuple[str, ...]:
        return tuple(sorted({t for group in self.groups for t in group}, key=target_order))


def shown(text: str) -> str:
    """Text from a wheel, which must not steer a terminal."""
    return text[:200] if text.isprintable() else ascii(text[:200])


def some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _SHOWN:,} more" if len(names) > _SHOWN else ""
    return ", ".join(map(shown, names[:_SHOWN])) + more
