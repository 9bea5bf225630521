"""The table of settings. Each is declared here, once.

From it come the flags and their help, the JAXKILN_* variables, the keys of a profile,
docs/reference/settings.md, and the lists of what changes the wheels. `invoke --list` loads this
module, so it imports little.
"""

# ruff: noqa: RUF009 (_setting makes a dataclass field)
from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from jaxkiln.config import values

if TYPE_CHECKING:
    from jaxkiln.model.kinds import Method, ToolkitKind

# The flags that were given, by their settings' names, and not yet parsed.
Flags = Mapping[str, object]

_PLACEHOLDERS: dict[Callable[[object], Any], str] = {
    values.age: "AGE",
    values.amdgpu_targets: "LIST",
    values.bazel_options: "OPTION",
    values.command: "COMMAND",
    values.compute: "LIST",
    values.count: "N",
    values.index: "DIR|URL",
    values.names: "LIST",
    values.path: "PATH",
    values.profile_name: "NAME",
    values.program: "PROGRAM",
    values.pull_request: "N",
    values.pypi_or_path: "DIR|pypi",
    values.ref: "REF",
    values.server: "URL",
    values.source: "DIR|URL",
    values.store: "DIR|URL",
    values.suites: "LIST",
    values.switch: "on|off",
    values.version: "VERSION",
}


class Effect(Enum):
    """Whether a setting changes the wheels, and how it then gets into the native key."""

    NONE = "no"
    # The key, the manifest and a bundle get its value with no further code. Use this by default.
    AS_GIVEN = "as given"
    # They get what the build makes of it, such as the full version for --cuda=12.4.
    RESOLVED = "resolved"
    # The same, but it names something on this host, so it may be given beside --from-manifest.
    LOCAL = "resolved on this host"


class Setting(NamedTuple):
    """`parse` turns text into a value, or raises a ValueError that says what it wants."""

    name: str
    parse: Callable[[object], Any]
    help: str
    otherwise: str = ""  # what happens without it, in words, if `default` does not say
    effect: Effect = Effect.NONE
    form: Literal["value", "switch", "repeated", "optional value", "no flag"] = "value"
    has_variable: bool = True
    in_profile: bool = False
    needs: str | None = None  # a setting without which this one is refused
    default: Any = None  # text is parsed like a flag

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    @property
    def usage(self) -> str:
        """The flag with a placeholder for its value, such as --cuda=VERSION."""
        value = _PLACEHOLDERS.get(self.parse, self.name.rpartition("_")[2].upper())
        endings = {"switch": "", "optional value": "[=NAME]"}
        return self.flag + endings.get(self.form, f"={value}")

    @property
    def variable(self) -> str:
        return f"JAXKILN_{self.name.upper()}"

    @property
    def default_value(self) -> Any:
        if isinstance(self.default, str):
            return self.parse(self.default)
        return bool(self.default) if self.form == "switch" else self.default

    @property
    def default_in_words(self) -> str:
        return self.otherwise or str(self.default or "")

    @property
    def description(self) -> str:
        default = self.default_in_words
        return f"{self.help} Default: {default}." if default else self.help


def _setting(parse: Callable[[object], Any], help: str, *, default: Any = None, **more: Any) -> Any:
    """A field of a build request. A profile may hold it; `more` are the fields of Setting."""
    return field(
        default=default, metadata={"row": Setting("", parse, help, default=default, **more)}
    )


# The parts have no repr, since a URL or an option in them may hold a secret.
# fmt: off
@dataclass(frozen=True, repr=False)
class SourceSettings:
    """Source. What to build: `ref` and `source` hold only what overrides the lock for this run."""

    ref: str | None = _setting(
        values.ref, "The release, tag, branch or commit of JAX, such as 0.4.35 or main.",
        otherwise="the profile's pinned commit", effect=Effect.RESOLVED)
    source: str | None = _setting(
        values.source, "The git URL or local clone to get JAX from. It is never changed.",
        otherwise="the project on GitHub")
    patches: Path | None = _setting(
        values.path, "The folder of patches.", otherwise="patches/", effect=Effect.LOCAL)
    xla_source: str | None = _setting(
        values.source, "The git URL or local clone to get XLA from, if XLA is patched.",
        otherwise="the archive that JAX pins")
    xla_commit: str | None = _setting(
        values.commit, "The full hash of an XLA commit to build with.",
        otherwise="the one that JAX pins", effect=Effect.RESOLVED)
    repin: bool = _setting(
        values.switch, "Pin `ref` again on each run.",
        default=False, form="no flag", has_variable=False)


@dataclass(frozen=True, repr=False)
class GpuSettings:
    """GPUs. The toolkit and the devices to build for."""

    cuda: str | None = _setting(
        values.version, "The CUDA version, such as 12.4.0 or 12.4.",
        otherwise="the profile's, or no CUDA", effect=Effect.RESOLVED)
    cudnn: str | None = _setting(
        values.version, "The cuDNN version, such as 9.5.0.",
        otherwise="the profile's, or upstream's", effect=Effect.RESOLVED, needs="cuda")
    compute: tuple[str, ...] = _setting(
        values.compute,
        "The GPUs to build for, such as 8.6,9.0 or sm_86 or H100. compute_86 adds PTX.",
        default=(), otherwise="this machine's GPUs, or else upstream's list",
        effect=Effect.RESOLVED, needs="cuda")
    toolkit: ToolkitKind | None = _setting(
        values.one_of("hermetic", "local"),
        "hermetic to let Bazel download CUDA, or local to use an installed toolkit.",
        otherwise="hermetic if the commit supports it", effect=Effect.RESOLVED, needs="cuda")
    cuda_path: Path | None = _setting(
        values.path, "The folder of an installed CUDA toolkit; it implies --toolkit=local.",
        otherwise="found automatically", effect=Effect.LOCAL, needs="cuda")
    cudnn_path: Path | None = _setting(
        values.path, "The folder of an installed cuDNN; it implies --toolkit=local.",
        otherwise="found automatically", effect=Effect.LOCAL, needs="cuda")
    rocm: str | None = _setting(
        values.version, "The installed ROCm to build against, such as 6.4, in place of CUDA.",
        effect=Effect.RESOLVED)
    rocm_path: Path | None = _setting(
        values.path, "The folder of that ROCm.",
        otherwise="found automatically", effect=Effect.LOCAL, needs="rocm")
    amdgpu_targets: tuple[str, ...] = _setting(
        values.amdgpu_targets, "AMD GPUs to build for, such as gfx90a,gfx942.",
        default=(), otherwise="this machine's GPUs, or else upstream's list",
        effect=Effect.RESOLVED, needs="rocm")


@dataclass(frozen=True, repr=False)
class ToolSettings:
    """Build tools. The programs that compile, and their options."""

    # The field holds one Python. A list is in `Request.pythons`.
    python: str | None = _setting(
        values.pythons,
        "The Python to build for, such as 3.12, 3.13-ft or a path. `build` accepts a "
        "comma-separated list.",
        otherwise="jaxkiln's own, or the nearest that this JAX supports", effect=Effect.LOCAL)
    compiler: str | None = _setting(
        values.program, "The clang or GCC to use.",
        otherwise="what upstream uses at that commit", effect=Effect.LOCAL)
    bazel: str | None = _setting(
        values.program, "The Bazel or Bazelisk to use.", otherwise="found or downloaded")
    bazel_options: tuple[str, ...] = _setting(
        values.bazel_options, "An extra option for Bazel. Repeat the flag for each.",
        default=(), form="repeated", effect=Effect.LOCAL)
    bazel_startup_options: tuple[str, ...] = _setting(
        values.bazel_options, "A startup option for Bazel. Repeat the flag for each.",
        default=(), form="repeated", effect=Effect.LOCAL)
    allow_conflicts: tuple[str, ...] = _setting(
        values.names, "Build despite these known version conflicts (comma-separated ids).",
        default=())
    jobs: int | None = _setting(
        values.count, "How many compilers run at once.", otherwise="what cores and memory allow")
    output_root: Path | None = _setting(
        values.path, "A folder for Bazel's output.",
        otherwise="in JAXKILN_HOME; C:/kiln on Windows")
    target: str | None = _setting(
        values.platform,
        "Build for another platform: linux-aarch64, darwin-arm64 or darwin-x86_64; with prebuilt "
        "wheels also linux-x86_64 or windows-amd64.",
        otherwise="this machine's platform", effect=Effect.AS_GIVEN)
    enable_xla: bool = _setting(
        values.switch, "Whether TensorFlow is built with XLA: on or off.",
        default=True, otherwise="on", effect=Effect.RESOLVED)


@dataclass(frozen=True, repr=False)
class CacheSettings:
    """Caches. Where finished work is looked for and kept."""

    rebuild: bool = _setting(
        values.switch, "Compile even if the wheels are cached.", default=False, form="switch")
    store: str | None = _setting(
        values.store, "A shared cache of native wheels: a folder or an HTTP URL.")
    store_read_only: bool = _setting(
        values.switch, "Download from the shared cache, but never upload to it.",
        default=False, form="switch")
    remote_cache: str | None = _setting(
        values.endpoint("http", "https", "grpc", "grpcs"),
        "Bazel's remote cache: an http(s):// or grpc(s):// URL.")
    remote_executor: str | None = _setting(
        values.endpoint("grpc", "grpcs"), "Bazel's remote execution service: a grpc(s):// URL.")
    worker_wait: int = _setting(
        values.count, "Seconds to wait for a remote worker.", default=60)


@dataclass(frozen=True, repr=False)
class InstallerSettings:
    """Installers. Which of NVIDIA's installers to fetch."""

    distro: str | None = _setting(
        values.distro, "The distribution, such as debian12, ubuntu2404 or rhel9.",
        otherwise="this one")
    method: Method | None = _setting(
        values.one_of("deb", "rpm", "redist"),
        "deb or rpm for system packages, or redist for archives that need no root.")
    mirror: str | None = _setting(
        values.server, "A mirror to use in place of NVIDIA's download server.")


# The settings of a profile or a request as a whole.
GENERAL = (
    Setting("profile", values.profile_name,
            "What to build: a profile in configs/, such as default, quick, cpu or your own.",
            "default", Effect.RESOLVED),
    Setting("project", values.one_of("jax", "tensorflow"),
            "jax or tensorflow. Without --profile, it selects that project's profile. It must "
            "match the profile or the wheels that you name.",
            "jax", Effect.RESOLVED, in_profile=True),
    Setting("native", values.one_of("source", "prebuilt", "partial"),
            "How to get jaxlib and the GPU wheels: source compiles everything, partial only the "
            "patched libraries, and prebuilt downloads the published wheels.",
            otherwise="the profile's, or source",
            effect=Effect.RESOLVED, in_profile=True, default="source"),
    Setting("cpu", values.switch, "Build without GPU support, overriding the profile.",
            effect=Effect.RESOLVED, form="switch", in_profile=True),
    Setting("out", values.path, "The folder to write the wheels to.",
            in_profile=True, default="dist"),
    Setting("host", values.text,
            "Another machine to check or plan for: a file with its `doctor --json` output, or a "
            "built-in name such as jetson-orin. In a profile, the kind of machine it builds on.",
            "this machine", has_variable=False, in_profile=True),
    Setting("bundle", values.path,
            "Work offline from a file that `bundle` wrote, in place of a profile.",
            effect=Effect.RESOLVED),
    Setting("format", values.count, "The version of the profile's format.", "1",
            form="no flag", has_variable=False, in_profile=True),
    Setting("description", values.text, "What the profile is for.",
            form="no flag", has_variable=False, in_profile=True),
)

# The settings of single tasks. A task takes one by having a parameter of its name.
OF_TASKS = (
    Setting("abort", values.switch, "Undo an upgrade that has stopped at a conflict.",
            form="switch", has_variable=False),
    Setting("accept", values.switch,
            "Accept a regression or an inconclusive benchmark, and make this build the baseline.",
            form="switch", has_variable=False),
    Setting("against", values.pypi_or_path,
            "Compare with another wheel set's folder, or with the published wheels (pypi)."),
    Setting("arch", values.machine, "The CPU architecture: x86_64 or aarch64.", "this machine's"),
    Setting("backend", values.one_of("cpu", "gpu"), "Where to run: cpu or gpu.",
            "cpu; nightly, publish and bisect use gpu for GPU wheels"),
    Setting("bad", values.ref, "A tag, branch or commit of JAX that fails the test."),
    Setting("base", values.path, "The baseline's benchmark result."),
    Setting("benchmark", values.names,
            "Test each commit with this benchmark workload: it is bad if slower than --good.",
            has_variable=False, default=()),
    Setting("budget", values.count, "Seconds after which a benchmark stops sampling.", "600"),
    Setting("commit", values.ref, "The commit to pick: its hash, or a tag or branch.",
            has_variable=False),
    Setting("continue", values.switch, "Resume an upgrade after you resolved its conflict.",
            form="switch", has_variable=False),
    Setting("driver", values.driver,
            "Include the NVIDIA driver. You may name a package or a .run file.",
            form="optional value", has_variable=False),
    Setting("dry_run", values.switch,
            "Print the plan, without the network and without changing anything.",
            form="switch", has_variable=False),
    Setting("external", values.names,
            "Also check out this Bazel dependency for editing, such as com_google_absl.",
            has_variable=False, default=()),
    Setting("from_manifest", values.path, "Repeat the build that this manifest.json records."),
    Setting("good", values.ref, "An earlier tag, branch or commit of JAX that passes the test."),
    Setting("gpu", values.text,
            "The GPU to recommend for: a capability such as 8.6, or a name such as H100.",
            "this machine's"),
    Setting("history", values.path, "The folder that keeps past runs.", "in JAXKILN_HOME"),
    Setting("index", values.index,
            "Where to publish: a static index's folder, or a package server's URL."),
    Setting("json", values.switch, "Print one JSON object on stdout.",
            form="switch", has_variable=False),
    Setting("log", values.text, "The log file to read, or - for standard input."),
    Setting("max_size", values.size, "Shrink the caches to this size, such as 50GB."),
    Setting("name", str, "The patch's name.", has_variable=False),
    Setting("new", values.path, "The newer benchmark result."),
    Setting("older_than", values.age, "Delete what has not been used for this long, such as 30d."),
    Setting("only", values.names, "Run only these benchmark workloads (comma-separated).",
            default=()),
    Setting("packages", values.requirements,
            "An extra package to install for the tests. Repeat the flag for each.",
            form="repeated", in_profile=True, default=()),
    Setting("pr", values.pull_request, "The number of the pull request to pick.",
            has_variable=False),
    Setting("reports", values.path, "The folder for the reports.", default="reports"),
    Setting("restart", values.switch, "Forget the results of an unfinished bisection.",
            form="switch", has_variable=False),
    Setting("rig", values.switch, "Run the tests that need Bazel, compilers and servers instead.",
            form="switch", has_variable=False),
    Setting("root", values.path,
            "A chroot to work in; with --method=redist, the folder for the toolkit."),
    Setting("set_aside", values.switch, "Move the work tree's unsaved edits into a file first.",
            form="switch", has_variable=False),
    Setting("skip", values.some_of("smoke", "tests", "bench"),
            "Steps to skip: smoke, tests or bench (comma-separated).", default=()),
    Setting("smoke", values.switch_or_text,
            "Test each commit with the smoke test, or with one named check of it.",
            form="optional value", has_variable=False),
    Setting("system_cuda", values.switch,
            "Use the machine's CUDA libraries, not NVIDIA's Python packages.", form="switch"),
    Setting("test", values.command,
            "Your own test: a shell command, run in the wheels' venv. Exit code 0 passes, "
            "and in bisect 125 skips the commit.",
            has_variable=False, in_profile=True),
    Setting("timeout", values.count, "Seconds after which a test counts as hung.",
            "600, and no limit for --test"),
    Setting("upstream_tests", values.suites,
            "Also run JAX's own tests: patched (those that your patches touch), core, or "
            "test files (comma-separated).",
            in_profile=True, default=()),
    Setting("venv", values.path, "Where to make the venv.", "in JAXKILN_HOME"),
    Setting("wheels", values.path, "The wheel set: the folder that `build` wrote.", "dist"),
    Setting("xla", values.switch, "Also check out XLA for editing, even if it has no patch.",
            form="switch", has_variable=False),
    Setting("yes", values.switch, "Do not ask before changing the system.", form="switch"),
)
# Some tasks read a flag in their own way.
UPGRADE_DRY_RUN = Setting("dry_run", values.switch,
                          "Show what would happen. It downloads the source, and changes no file.",
                          form="switch", has_variable=False)
TEST_FILTER = Setting("only", values.text, "Run only these tests: a pytest -k expression.",
                      has_variable=False)
INIT_PROFILE = Setting("profile", values.profile_name, "The profile to start the repository with.",
                       "the one that this folder has, or else quick")
TABLES_SOURCE = Setting("source", values.source, "A git URL or folder with JAX's release tags.",
                        "JAX on GitHub")
TABLES_DRY_RUN = Setting("dry_run", values.switch,
                         "Show what would be added. It uses the network, and changes no table.",
                         form="switch", has_variable=False)
# fmt: on

# Each part of a Request, with its settings.
PARTS: dict[type, tuple[Setting, ...]] = {
    part: tuple(f.metadata["row"]._replace(name=f.name, in_profile=True) for f in fields(part))
    for part in (SourceSettings, GpuSettings, ToolSettings, CacheSettings, InstallerSettings)
}
SETTINGS = {row.name: row for rows in (GENERAL, *PARTS.values(), OF_TASKS) for row in rows}


def flags_of(*parts: type) -> tuple[str, ...]:
    return tuple(row.name for part in parts for row in PARTS[part] if row.form != "no flag")


def reworded(name: str, help: str, otherwise: str = "") -> Setting:
    """A setting with the help that suits one task."""
    return SETTINGS[name]._replace(help=help, otherwise=otherwise)


def with_effect(*effects: Effect) -> tuple[str, ...]:
    return tuple(name for name, row in SETTINGS.items() if row.effect in effects)


SOURCE_FLAGS = ("profile", "project", "native", *flags_of(SourceSettings))
BUILD_FLAGS = (*SOURCE_FLAGS, "cpu", *flags_of(GpuSettings, ToolSettings, CacheSettings), "out")
INSTALLER_FLAGS = ("profile", "cuda", "cudnn", *flags_of(InstallerSettings))
