"""Everything that a build will do."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from jaxkiln.model.checkout import Checkout
from jaxkiln.model.findings import Finding
from jaxkiln.model.kinds import Origin, Project
from jaxkiln.model.machine import Compiler, Cuda, LocalToolkit, Python, Rocm
from jaxkiln.model.manifest import NativeBase
from jaxkiln.model.patch import PatchResult
from jaxkiln.util.command import Command


@dataclass(frozen=True)
class Jobs:
    count: int
    reason: str


@dataclass(frozen=True)
class Toolchain:
    """The host's tools for a source build. `compiler` is None if Bazel downloads one."""

    bazel: Path
    jobs: Jobs
    compiler: Compiler | None = None
    toolkit: LocalToolkit | None = None
    heap_mib: int | None = None  # the heap of Bazel's server, if its default is too small
    remote_cache: str | None = None
    sets_output_user_root: bool = False  # True if `bazel` is a wrapper that sets that option


@dataclass(frozen=True)
class WheelSpec:
    """One wheel of the set: `version` is what upstream makes, `label` the local part we add."""

    name: str
    version: str
    origin: Origin
    label: str = ""


@dataclass(frozen=True)
class Compile:
    """The commands that make the native wheels.

    `rehearsal` is `build` with a recorder in Bazel's place. It shows how Bazel will be called, so
    that the patched files in `first` can be compiled ahead of the rest with the same options.
    """

    prepare: tuple[Command, ...]  # makes the venv of the build's own Python
    configure: tuple[Command, ...]
    build: Command
    package: tuple[Command, ...]
    wheel_folder: Path
    shutdown: Command
    rehearsal: Command
    first: tuple[tuple[Project, str], ...]
    # What runs before `build` to check the overrides and to compile `first`. Words in <angle
    # brackets> are placeholders for results of the rehearsal or of a query.
    first_commands: tuple[Command, ...]
    private: tuple[str, ...] = field(repr=False)  # options with credentials, for an rc file
    xla_tree: Path | None = None  # the tree that Bazel must use instead of the pinned XLA
    # The patched trees that Bazel must use for external repositories, by their canonical names.
    external_trees: Mapping[str, Path] = field(default_factory=dict)
    is_partial: bool = False  # skip `build`, and compile only the affected libraries


@dataclass(frozen=True)
class Plan:
    """Everything that a build will do. A dry run prints it; a real run executes it."""

    commit: str | None
    checkout: Checkout
    python: Python
    platform: str
    cuda: Cuda | None
    rocm: Rocm | None
    toolchain: Toolchain | None
    native_key: str
    patches: tuple[PatchResult, ...]
    jax_wheel: WheelSpec | None  # TensorFlow has only a native wheel
    native_wheels: tuple[WheelSpec, ...]
    build_jax: tuple[Command, ...]
    compile: Compile | None
    findings: tuple[Finding, ...]
    base: NativeBase | None = None
    # Only in a dry run: what a real run does before it plans, to try the external patches.
    fetch_commands: tuple[Command, ...] = ()

    @property
    def commands(self) -> tuple[Command, ...]:
        if (steps := self.compile) is None:
            return self.build_jax
        before = (*self.build_jax, *steps.prepare, *steps.configure)
        build = steps.rehearsal if steps.is_partial else steps.build
        return (*before, build, *steps.package, steps.shutdown)

    @property
    def wheels(self) -> tuple[WheelSpec, ...]:
        return (*filter(None, [self.jax_wheel]), *self.native_wheels)
