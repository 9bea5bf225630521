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
    """What to build. `ref` and `source` hold only what overrides the lock for this run."""

    ref: str | None = _setting(
        values.ref, "A tag, branch, commit or release version of JAX. A profile must have one.",
        otherwise="the profile's lock", effect=Effect.RESOLVED)
    source: str | None = _setting(
        values.source, "A git URL or folder to take JAX from; it is only read.",
        otherwise="the project on GitHub")
    patches: Path | None = _setting(
        values.path, "The folder of patches.", otherwise="patches/", effect=Effect.LOCAL)
    xla_source: str | None = _setting(
        values.source, "A git URL or folder to take XLA from, if there are patches for it.",
        otherwise="the archive that JAX names")
    xla_commit: str | None = _setting(
        values.commit, "The full id of an XLA commit to build with.",
        otherwise="the one that JAX pins", effect=Effect.RESOLVED)
    repin: bool = _setting(
        values.switch, "Pin `ref` again on each run.",
        default=False, form="no flag", has_variable=False)


@dataclass(frozen=True, repr=False)
class GpuSettings:
    """The GPUs to build for."""

    cuda: str | None = _setting(
        values.version, "The CUDA version, such as 12.4.0 or 12.4.",
        otherwise="the profile's, or no CUDA", effect=Effect.RESOLVED)
    cudnn: str | None = _setting(
        values.version, "The cuDNN version, such as 9.5.0.",
        otherwise="the profile's, or upstream's", effect=Effect.RESOLVED, needs="cuda")
    compute: tuple[str, ...] = _setting(
        values.compute,
        "Compute capabilities or GPUs, such as 8.6,9.0 or sm_86 or H100; compute_86 adds PTX.",
        default=(), otherwise="in a build, this host's GPUs or else upstream's list",
        effect=Effect.RESOLVED, needs="cuda")
    toolkit: ToolkitKind | None = _setting(
        values.one_of("hermetic", "local"),
        "hermetic to let Bazel download CUDA, or local to use an installed toolkit.",
        otherwise="hermetic where the commit has it", effect=Effect.RESOLVED, needs="cuda")
    cuda_path: Path | None = _setting(
        values.path, "The folder of an installed CUDA toolkit; it implies --toolkit=local.",
        otherwise="searched for", effect=Effect.LOCAL, needs="cuda")
    cudnn_path: Path | None = _setting(
        values.path, "The folder of an installed cuDNN; it implies --toolkit=local.",
        otherwise="searched for", effect=Effect.LOCAL, needs="cuda")
    rocm: str | None = _setting(
        values.version, "The installed ROCm to build against, such as 6.4, in place of CUDA.",
        effect=Effect.RESOLVED)
    rocm_path: Path | None = _setting(
        values.path, "The folder of that ROCm.",
        otherwise="searched for", effect=Effect.LOCAL, needs="rocm")
    amdgpu_targets: tuple[str, ...] = _setting(
        values.amdgpu_targets, "AMD GPUs to build for, such as gfx90a,gfx942.",
        default=(), otherwise="this host's GPUs, or else upstream's list",
        effect=Effect.RESOLVED, needs="rocm")


@dataclass(frozen=True, repr=False)
class ToolSettings:
    """The tools that compile, and their options."""

    # The field holds one Python. A list is in `Request.pythons`.
    python: str | None = _setting(
        values.pythons,
        "The Python that the wheels are for: 3.12, 3.13-ft or an interpreter. build takes "
        "several, with commas between them.",
        otherwise="jaxkiln's own, or the nearest that this JAX supports", effect=Effect.LOCAL)
    compiler: str | None = _setting(
        values.program, "The clang or GCC to use.",
        otherwise="what upstream uses at that commit", effect=Effect.LOCAL)
    bazel: str | None = _setting(
        values.program, "The Bazel or Bazelisk to use.", otherwise="found or downloaded")
    bazel_options: tuple[str, ...] = _setting(
        values.bazel_options, "An option for Bazel; give the flag once for each.",
        default=(), form="repeated", effect=Effect.LOCAL)
    bazel_startup_options: tuple[str, ...] = _setting(
        values.bazel_options, "A startup option for Bazel; give the flag once for each.",
        default=(), form="repeated", effect=Effect.LOCAL)
    allow_conflicts: tuple[str, ...] = _setting(
        values.names, "Known conflicts to build in spite of: their ids, with commas between them.",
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
        otherwise="this host's platform", effect=Effect.AS_GIVEN)
    enable_xla: bool = _setting(
        values.switch, "on or off: whether TensorFlow is built with XLA.",
        default=True, otherwise="on", effect=Effect.RESOLVED)


@dataclass(frozen=True, repr=False)
class CacheSettings:
    """Where finished work is looked for and kept."""

    rebuild: bool = _setting(
        values.switch, "Compile even if the store has these wheels.", default=False, form="switch")
    store: str | None = _setting(
        values.store, "A shared store of wheel sets: a folder or an HTTP URL.")
    store_read_only: bool = _setting(
        values.switch, "Take sets from the shared store, and upload none.",
        default=False, form="switch")
    remote_cache: str | None = _setting(
        values.endpoint("http", "https", "grpc", "grpcs"),
        "A cache of Bazel's actions: an http(s):// or grpc(s):// URL.")
    remote_executor: str | None = _setting(
        values.endpoint("grpc", "grpcs"), "A grpc(s):// URL at which Bazel's actions are run.")
    worker_wait: int = _setting(
        values.count, "Seconds to wait for a remote worker.", default=60)


@dataclass(frozen=True, repr=False)
class InstallerSettings:
    """Which of NVIDIA's installers to fetch."""

    distro: str | None = _setting(
        values.distro, "The distribution, such as debian12, ubuntu2404 or rhel9.",
        otherwise="this one")
    method: Method | None = _setting(
        values.one_of("deb", "rpm", "redist"),
        "deb or rpm for a local repository, or redist for archives that need no root.")
    mirror: str | None = _setting(
        values.server, "A URL that replaces the scheme and host of NVIDIA's.")


# The settings of a profile or a request as a whole.
GENERAL = (
    Setting("profile", values.profile_name,
            "A profile in configs/: default, quick, cpu, nightly or your own.", "default",
            Effect.RESOLVED),
    Setting("project", values.one_of("jax", "tensorflow"),
            "jax or tensorflow. It chooses that project's profile, and must agree with a named "
            "profile or a folder of wheels.", "jax", Effect.RESOLVED, in_profile=True),
    Setting("native", values.one_of("source", "prebuilt", "partial"),
            "source (compile all), partial (only what patches reach) or prebuilt (nothing).",
            effect=Effect.RESOLVED, in_profile=True, default="source"),
    Setting("cpu", values.switch, "Build without GPU support, overriding the profile.",
            effect=Effect.RESOLVED, form="switch", in_profile=True),
    Setting("out", values.path, "The folder for the wheel set; for bundle, the file.",
            in_profile=True, default="dist"),
    Setting("host", values.text,
            "What `doctor --json` printed on another machine, or a name in configs/hosts/. As a "
            "flag, the machine that a dry run plans for; in a profile, the kind that it is for.",
            "this host", has_variable=False, in_profile=True),
    Setting("bundle", values.path,
            "A file that `bundle` wrote, in place of the profile and the network.",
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
            "Another set's folder, or pypi for the published wheels, to measure in turns."),
    Setting("arch", values.machine, "x86_64 or aarch64.", "this host's"),
    Setting("backend", values.one_of("cpu", "gpu"), "cpu or gpu.",
            "cpu; in nightly, publish and bisect, gpu for a GPU set"),
    Setting("bad", values.ref, "A tag, branch or commit of JAX that fails the test."),
    Setting("base", values.path, "The benchmark result to compare with."),
    Setting("benchmark", values.names,
            "A workload, as --only names it; a commit is bad if it is slower than --good.",
            has_variable=False, default=()),
    Setting("budget", values.count, "Seconds after which a benchmark stops sampling.", "600"),
    Setting("commit", values.ref, "The commit to pick: its id, or a tag or branch.",
            has_variable=False),
    Setting("continue", values.switch, "Carry on an upgrade after its conflict is resolved.",
            form="switch", has_variable=False),
    Setting("driver", values.driver, "The NVIDIA driver too. It may name a package or a .run file.",
            form="optional value", has_variable=False),
    Setting("dry_run", values.switch,
            "Print the plan, without the network and without changing anything.",
            form="switch", has_variable=False),
    Setting("external", values.names,
            "Also make the work tree of this Bazel repository, such as com_google_absl.",
            has_variable=False, default=()),
    Setting("from_manifest", values.path, "A manifest.json whose build is to be repeated."),
    Setting("good", values.ref, "An earlier tag, branch or commit of JAX that passes the test."),
    Setting("gpu", values.text,
            "The GPU to serve: a capability such as 8.6, or a name such as H100.", "this host's"),
    Setting("history", values.path, "The folder that keeps past runs.", "in JAXKILN_HOME"),
    Setting("index", values.index,
            "Where tested wheels go: the folder of a static index, or a package server's URL."),
    Setting("json", values.switch, "Print one JSON object on stdout.",
            form="switch", has_variable=False),
    Setting("log", values.text, "The log to read; - for standard input."),
    Setting("max_size", values.size, "Evict until at most this much is left, such as 50GB."),
    Setting("name", str, "The patch's name.", has_variable=False),
    Setting("new", values.path, "The benchmark result to judge."),
    Setting("older_than", values.age, "Evict what has not been used for this long, such as 30d."),
    Setting("only", values.names, "Run only these workloads, with commas between them.",
            default=()),
    Setting("packages", values.requirements,
            "A requirement that the tests need; give the flag once for each.",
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
    Setting("set_aside", values.switch, "Move unsaved edits into a file, and go on.",
            form="switch", has_variable=False),
    Setting("skip", values.some_of("smoke", "tests", "bench"),
            "Steps to leave out: smoke, tests or bench, with commas between them.", default=()),
    Setting("smoke", values.switch_or_text, "Test by the smoke checks. It may name one of them.",
            form="optional value", has_variable=False),
    Setting("system_cuda", values.switch,
            "Use the machine's CUDA libraries, not NVIDIA's Python packages.", form="switch"),
    Setting("test", values.command,
            "A shell command, run in the set's venv. Exit 0 passes; in bisect, 125 skips.",
            has_variable=False, in_profile=True),
    Setting("timeout", values.count, "Seconds after which a test counts as hung.",
            "600, and no limit for --test"),
    Setting("upstream_tests", values.suites,
            "JAX's own tests to run: patched, core or files, with commas between them.",
            in_profile=True, default=()),
    Setting("venv", values.path, "Where to make the venv.", "in JAXKILN_HOME"),
    Setting("wheels", values.path, "The folder that build wrote.", "dist"),
    Setting("xla", values.switch, "Make XLA's work tree too, even if no patch is for it.",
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


def with_effect(*effects: Effect) -> tuple[str, ...]:
    return tuple(name for name, row in SETTINGS.items() if row.effect in effects)


SOURCE_FLAGS = ("profile", "project", "native", *flags_of(SourceSettings))
BUILD_FLAGS = (*SOURCE_FLAGS, "cpu", *flags_of(GpuSettings, ToolSettings, CacheSettings), "out")
INSTALLER_FLAGS = ("profile", "cuda", "cudnn", *flags_of(InstallerSettings))
