"""The manifest of a wheel set. docs/reference/formats.md describes it."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from jaxkiln.model.checkout import Era, XlaPin
from jaxkiln.model.kinds import (
    CommitId,
    FileName,
    MainProject,
    Native,
    Origin,
    PythonVersion,
    RelativePath,
    ReleaseNumber,
    Sha256,
)
from jaxkiln.model.machine import Cuda, Rocm
from jaxkiln.model.patch import Patch, PatchResult
from jaxkiln.util.secrets import is_system_path, masked, public_source

MANIFEST_FORMAT = 1


@dataclass(frozen=True, kw_only=True)
class RecordedFlags:
    """What a rebuild must be told, beyond the manifest's other fields. Secrets are masked."""

    native: Native
    bazel_options: tuple[str, ...] = ()
    bazel_startup_options: tuple[str, ...] = ()
    enable_xla: bool = True
    target: str | None = None
    xla_commit: CommitId | None = None
    xla_source: str | None = None
    bazelrc: tuple[str, ...] = ()  # from the user's own files; only for the record
    settings: dict[str, str] = field(default_factory=dict)  # see Request.as_given


@dataclass(frozen=True, kw_only=True)
class Tools:
    bazel: str | None = None
    compiler: str | None = None
    cuda_path: str | None = None
    cudnn_path: str | None = None
    nvcc: str | None = None
    jobs: int | None = None


@dataclass(frozen=True, kw_only=True)
class Builder:
    """The machine that ran the build."""

    os: str
    kernel: str
    glibc: str | None
    cores: int
    memory_gib: float
    driver: str | None
    gpus: tuple[str, ...]


@dataclass(frozen=True)
class PatchFile:
    """A file of the series. Each character of `text` stands for one byte, as in Latin-1."""

    path: RelativePath
    text: str
    strip: int | None = None  # its -p option in a `series` file

    @classmethod
    def of(cls, patch: Patch, folder: Path) -> "PatchFile":
        path = patch.path.relative_to(folder).as_posix().replace("\\", "_")
        return cls(path, patch.content.decode("latin-1"), patch.listed_strip)


@dataclass(frozen=True)
class Timed:
    name: str
    seconds: float


@dataclass(frozen=True)
class Archive:
    file: FileName
    sha256: Sha256


@dataclass(frozen=True)
class Wheel:
    file: FileName
    sha256: Sha256
    origin: Origin
    name: str
    version: str
    replaced: tuple[str, ...] = ()  # the members that were put into the base's wheel


@dataclass(frozen=True, kw_only=True)
class NativeBase:
    """The existing wheels that a prebuilt or a partial build started from."""

    release: ReleaseNumber
    commit: CommitId | None = None
    key: Sha256 | None = None  # of a stored set; None for published wheels
    xla: XlaPin | None = None
    lacking_commits: int | None = None  # the tree's native commits that it lacks; None if unknown


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """What was made, and from what."""

    format: int = MANIFEST_FORMAT
    jaxkiln: str
    profile: str
    source: str | None
    source_archive: Archive | None
    commit: CommitId | None
    version: ReleaseNumber
    era: Era | None
    xla: XlaPin | None
    python: PythonVersion
    interpreter: str | None  # the interpreter's path, if the user gave one
    platform: str
    cuda: Cuda | None
    compiler: str | None
    bazel: str | None
    native_key: str
    patches: tuple[PatchResult, ...]
    wheels: tuple[Wheel, ...]
    constraints: tuple[str, ...]
    cuda_runtime: tuple[str, ...]
    native_commit: CommitId | None = None  # at which the native wheels were compiled
    native_base: NativeBase | None = None
    wheelhouse: str | None = None  # a bundle's packages, from which a smoke test installs
    project: MainProject = "jax"
    rocm: Rocm | None = None
    created: str | None = None
    native_inputs: dict[str, str] = field(default_factory=dict)  # `native_key` is the hash of these
    flags: RecordedFlags
    toolchain: Tools | None = None
    host: Builder | None = None
    steps: tuple[Timed, ...] = ()
    series: tuple[PatchFile, ...] | None = None
    required_tests: tuple[str, ...] = ()  # the profile's `upstream_tests` at the time of the build
    requires_command: bool = False  # whether that profile had a `test`


def for_publishing(manifest: Manifest) -> Manifest:
    """The manifest as an index shows it: without patches' texts, rc files, secrets or paths.

    A manifest from an earlier jaxkiln may contain all of those, so they are removed here.
    """
    flags, tools, rocm = manifest.flags, manifest.toolchain, manifest.rocm
    flags = replace(
        flags,
        bazel_options=tuple(map(masked, flags.bazel_options)),
        bazel_startup_options=tuple(map(masked, flags.bazel_startup_options)),
        xla_source=public_source(flags.xla_source),
        bazelrc=(),
    )
    return replace(
        manifest,
        series=None,
        source=public_source(manifest.source),
        interpreter=None,
        wheelhouse=None,
        flags=flags,
        toolchain=tools and Tools(nvcc=tools.nvcc, jobs=tools.jobs),
        rocm=replace(rocm, path="") if rocm and not is_system_path(rocm.path) else rocm,
    )
