"""The audit's data types: what is read from a wheel, and what is reported about it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from packaging.tags import Tag
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from jaxkiln.model.findings import Finding
from jaxkiln.model.versions import target_order

System = Literal["linux", "macos", "windows"]
Runs = Literal["native", "ptx", "unknown", "no"]
_MAX_LISTED = 5


@dataclass(frozen=True)
class DeviceCode:
    """The GPU code in one binary.

    `groups` has each distinct list of targets that some fatbin has, such as (sm_80, compute_90).
    `compilers` are the CUDA releases that compiled the cubins.
    """

    groups: tuple[tuple[str, ...], ...] = ()
    compilers: tuple[str, ...] = ()


@dataclass(frozen=True)
class Binary:
    """A library, a program, or a bare fatbin, which has no `system`."""

    path: str
    system: System | None
    machine: str | None = None
    is_read: bool = True  # false if only the fields above are known
    needed: tuple[str, ...] = ()
    symbol_versions: dict[str, str] = field(default_factory=dict)  # the newest: GLIBC -> 2.17
    device: DeviceCode = DeviceCode()
    cuda: str | None = None  # the version compiled against; only `_versions` records it
    cudnn: str | None = None


@dataclass(frozen=True)
class Metadata:
    name: str
    version: str
    tags: tuple[str, ...] = ()
    requires_python: str | None = None
    requires: tuple[str, ...] = ()  # only of JAX's own packages


@dataclass(frozen=True)
class RecordFaults:
    missing: tuple[str, ...] = ()
    extra: tuple[str, ...] = ()
    changed: tuple[str, ...] = ()


@dataclass(frozen=True)
class Inspection:
    """What was read from a wheel's bytes. The file name plays no part, so it is cached by hash."""

    metadata: Metadata
    record: RecordFaults = RecordFaults()
    binaries: tuple[Binary, ...] = ()
    false_libraries: tuple[str, ...] = ()  # named like a library, but in no known format
    min_jaxlib: str | None = None  # from jax/version.py
    checks_plugin: bool = False  # a jaxlib that ignores a plugin of another version


@dataclass(frozen=True)
class WheelReport:
    """What the audit reports about one wheel.

    `sm` and `ptx` are the capability numbers in `targets`, without suffixes such as the a of
    sm_90a.
    """

    file: str
    sha256: str | None = None
    name: str | None = None
    version: str | None = None
    sm: tuple[int, ...] = ()
    ptx: tuple[int, ...] = ()
    targets: tuple[str, ...] = ()
    cuda: str | None = None
    cuda_from: str | None = None
    cudnn: str | None = None
    cudnn_from: str | None = None
    machines: tuple[str, ...] = ()
    glibc: str | None = None
    glibcxx: str | None = None
    cxxabi: str | None = None


@dataclass(frozen=True)
class GpuReport:
    compute: str
    runs: Runs
    targets: tuple[str, ...] = ()  # the targets that this GPU would use


@dataclass(frozen=True)
class Audit:
    wheels: tuple[WheelReport, ...]
    gpus: tuple[GpuReport, ...]
    findings: tuple[Finding, ...]


@dataclass(frozen=True)
class InspectedWheel:
    """A wheel as the rules see it: what its file name says, and what it contains."""

    file: str
    sha256: str
    name: str
    version: Version
    tags: frozenset[Tag]
    inspection: Inspection

    @classmethod
    def of(cls, file: str, sha256: str, inspection: Inspection) -> "InspectedWheel":
        name, version, _, tags = parse_wheel_filename(file)
        return cls(file, sha256, name, version, tags, inspection)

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
        return frozenset(
            group for binary in self.inspection.binaries for group in binary.device.groups
        )

    @cached_property
    def targets(self) -> tuple[str, ...]:
        return tuple(sorted({t for group in self.groups for t in group}, key=target_order))


def printable(text: str) -> str:
    """Shorten and escape text from a wheel, so that it cannot send control codes to a terminal."""
    return text[:200] if text.isprintable() else ascii(text[:200])


def short_list(names: Sequence[str]) -> str:
    """The first few names, and how many more there are."""
    more = f" and {len(names) - _MAX_LISTED:,} more" if len(names) > _MAX_LISTED else ""
    return ", ".join(map(printable, names[:_MAX_LISTED])) + more
