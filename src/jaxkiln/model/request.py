"""What is asked: flags, variables and a profile, merged and checked."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from jaxkiln.model.kinds import MainProject, Method, Native, ToolkitKind


@dataclass(frozen=True)
class Target:
    """What a profile asks to pin. A lock keeps a copy, to notice when the profile is edited."""

    ref: str
    source: str


@dataclass(frozen=True)
class Unpacked:
    """The parts of a bundle that a build takes from its folder."""

    source: str  # where the bundle's JAX came from
    wheelhouse: Path
    bazel: Path | None
    repositories: Mapping[str, Path]  # by Bazel's names


@dataclass(frozen=True)
class Tests:
    """The tests to run after the smoke test. `is_required` marks those that a profile asks for."""

    upstream: tuple[str, ...] = ()  # patched, core, or names of JAX's test files
    command: str | None = None
    packages: tuple[str, ...] = ()
    source: str | None = None  # of JAX's tests, if not the set's own
    timeout: int | None = None  # for the command
    is_required: bool = False

    def __bool__(self) -> bool:
        return bool(self.upstream or self.command)


@dataclass(frozen=True)
class Request:
    """What is asked: flags, variables and the profile, merged and checked."""

    profile: str
    target: Target
    repin: bool
    native: Native
    out: Path
    project: MainProject = "jax"
    host: str | None = None  # the host file that is planned for
    meant_for: str | None = None  # the profile's own host file
    target_platform: str | None = None  # if it is not the host's
    output_root: Path | None = None
    rocm: str | None = None
    rocm_path: Path | None = None
    amdgpu_targets: tuple[str, ...] = ()
    enable_xla: bool = True
    ref: str | None = None  # overrides the lock for this run
    source: str | None = None  # likewise
    native_release: str | None = None  # the published wheels to take, in place of the newest
    xla_source: str | None = None
    xla_commit: str | None = None  # in place of JAX's pin
    patches: Path | None = None
    python: str | None = None
    cuda: str | None = None
    cudnn: str | None = None
    compute: tuple[str, ...] = ()
    toolkit: ToolkitKind | None = None
    cuda_path: Path | None = None
    cudnn_path: Path | None = None
    compiler: str | None = None
    bazel: str | None = None
    bazel_options: tuple[str, ...] = ()
    bazel_startup_options: tuple[str, ...] = ()
    jobs: int | None = None
    rebuild: bool = False
    store: str | None = None
    store_read_only: bool = False
    remote_cache: str | None = None
    remote_executor: str | None = None
    worker_wait: int = 60
    bundle: Unpacked | None = None
    distro: str | None = None
    method: Method | None = None
    mirror: str | None = None
    tests: Tests = field(default_factory=Tests)

    @property
    def may_compile(self) -> bool:
        return self.native != "prebuilt"


@dataclass(frozen=True)
class Order:
    """What `fetch`, `install` or `purge` is asked."""

    request: Request
    named: tuple[Literal["cuda", "cudnn"], ...]  # the versions given by a flag or a variable
    machine: str | None = None
    root: Path | None = None
    driver: str | None = None  # a package, a .run file, or "" to have a package chosen
