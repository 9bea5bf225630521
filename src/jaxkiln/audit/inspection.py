"""What is read from the inside of a wheel, and what an audit makes of it."""

from dataclasses import dataclass, field
from typing import Literal

from jaxkiln.model.common import Finding

System = Literal["linux", "macos", "windows"]
Runs = Literal["native", "ptx", "unknown", "no"]


@dataclass(frozen=True)
class DeviceCode:
    """`groups` has each distinct list of targets that some fatbin has, such as (sm_80, compute_90).

    `compilers` are the CUDA releases that the cubins name as their makers.
    """

    groups: tuple[tuple[str, ...], ...] = ()
    compilers: tuple[str, ...] = ()


@dataclass(frozen=True)
class Binary:
    """A library, a program, or a bare fatbin, which has no `system`."""

    path: str
    system: System | None
    machine: str | None = None
    is_read: bool = True  # false if no more is known than the above
    needed: tuple[str, ...] = ()
    symbol_versions: dict[str, str] = field(default_factory=dict)  # the newest: GLIBC -> 2.17
    device: DeviceCode = DeviceCode()
    cuda: str | None = None  # of the headers, which only `_versions` tells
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
    """All that depends on a wheel's bytes alone, and nothing that depends on its name."""

    metadata: Metadata
    record: RecordFaults = RecordFaults()
    binaries: tuple[Binary, ...] = ()
    false_libraries: tuple[str, ...] = ()  # named like one, and in no known format
    min_jaxlib: str | None = None  # from jax/version.py
    checks_plugin: bool = False  # a jaxlib that ignores a plugin of another version


@dataclass(frozen=True)
class WheelReport:
    """`sm` and `ptx` are the numbers of `targets`, which also has the suffixes."""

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
    targets: tuple[str, ...] = ()  # those that it would use


@dataclass(frozen=True)
class Audit:
    wheels: tuple[WheelReport, ...]
    gpus: tuple[GpuReport, ...]
    findings: tuple[Finding, ...]
