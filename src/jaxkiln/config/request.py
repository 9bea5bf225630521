"""A build request: flags, variables and a profile, merged and checked."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Literal

from jaxkiln.config.settings import (
    SETTINGS,
    CacheSettings,
    Effect,
    GpuSettings,
    InstallerSettings,
    SourceSettings,
    ToolSettings,
)
from jaxkiln.model.kinds import MainProject, Native
from jaxkiln.util.errors import InputError


@dataclass(frozen=True)
class ProfileRef:
    """What a profile asks to pin. A lock keeps a copy, to notice when the profile is edited."""

    ref: str
    source: str


@dataclass(frozen=True)
class UnpackedBundle:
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
    source: str | None = None  # where JAX's tests come from, if not the wheel set's source
    timeout: int | None = None  # for the command
    is_required: bool = False

    def __bool__(self) -> bool:
        return bool(self.upstream or self.command)


@dataclass(frozen=True, kw_only=True)
class Request:
    """What to build, and how. The groups of settings are declared in settings.py."""

    profile: str
    profile_ref: ProfileRef
    out: Path
    project: MainProject = "jax"
    native: Native = "source"
    sources: SourceSettings = field(default_factory=SourceSettings)
    gpu: GpuSettings = field(default_factory=GpuSettings)
    tools: ToolSettings = field(default_factory=ToolSettings)
    caches: CacheSettings = field(default_factory=CacheSettings)
    installers: InstallerSettings = field(default_factory=InstallerSettings)
    tests: Tests = field(default_factory=Tests)
    pythons: tuple[str, ...] = ()  # set only if there are several; `tools.python` is one of them
    host: str | None = None  # the host file that a dry run plans for
    profile_host: str | None = None  # the host file that the profile names
    native_release: str | None = None  # the published wheels to take, in place of the newest
    bundle: UnpackedBundle | None = None
    # Where each setting comes from, if not from a flag: "The profile NAME" or a variable's name.
    origins: Mapping[str, str] = field(default_factory=dict, compare=False)

    @property
    def may_compile(self) -> bool:
        return self.native != "prebuilt"

    @property
    def backend(self) -> Literal["cpu", "gpu"]:
        """The backend on which the wheels are tested by default."""
        return "gpu" if self.gpu.cuda or self.gpu.rocm else "cpu"

    def where_set(self, names: Iterable[str]) -> str:
        """Say which of these settings come from the profile or a variable, if any do."""
        by_origin: dict[str, list[str]] = {}
        for name in dict.fromkeys(names):
            if name in self.origins:
                by_origin.setdefault(self.origins[name], []).append(f"`{name}`")
        return " ".join(f"{o} sets {' and '.join(found)}." for o, found in by_origin.items())

    def for_each_python(self) -> "list[Request]":
        """One request for each Python that was asked for."""
        settings = self.pythons or (self.tools.python,)
        return [replace(self, tools=replace(self.tools, python=python)) for python in settings]

    def require_one_python(self, task: str, advice: str = "") -> None:
        """Refuse a list of Pythons, for a task that makes one set."""
        if self.pythons:
            raise InputError(
                "several-pythons",
                f"{task} works with one Python, and `python` is {','.join(self.pythons)}.",
                remedy=f"choose one, as with --python={self.pythons[0]}.{advice and ' '}{advice}",
            )

    def changed_settings(self, *effects: Effect) -> dict[str, object]:
        """The settings that have one of these effects and differ from their defaults."""
        parts = (self.sources, self.gpu, self.tools, self.caches, self.installers)
        return {
            each.name: value
            for part in parts
            for each in fields(part)
            if SETTINGS[each.name].effect in effects
            and (value := getattr(part, each.name)) != each.default
        }

    @property
    def as_given(self) -> dict[str, str]:
        """The settings that go into the native key verbatim, in their command-line form."""
        return {
            name: " ".join(value) if isinstance(value, tuple) else str(value)
            for name, value in self.changed_settings(Effect.AS_GIVEN).items()
        }
