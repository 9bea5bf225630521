"""What a build knows before it looks in the store: the checked request and its native key."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from jaxkiln.build.recipes import tensorflow
from jaxkiln.config.request import Request
from jaxkiln.model.checkout import Checkout, Feature, Sources
from jaxkiln.model.findings import Finding, Problems
from jaxkiln.model.machine import Compiler, Cuda, Driver, Host, LocalToolkit, Python, Rocm
from jaxkiln.model.patch import Patch
from jaxkiln.model.plan import WheelSpec
from jaxkiln.model.table_rows import JetPack, Packages
from jaxkiln.model.workdir import Workdir
from jaxkiln.store.entry import BaseSet
from jaxkiln.upstream import native
from jaxkiln.upstream.user_settings import UserSettings


@dataclass(frozen=True, kw_only=True)
class Checked:
    """What preflight chose for a request. A missing tool is filled in with its default."""

    checkout: Checkout | None  # None if the revision is not known yet
    host: Host
    platform: str  # the one that the wheels are for
    python: Python
    cuda: Cuda | None
    rocm: Rocm | None
    toolkit: LocalToolkit | None
    compiler: Compiler | None  # None if Bazel downloads its own
    has_compiler: bool  # False if `compiler` is only the default, and was not found
    driver: Driver
    jetpack: JetPack | None
    has_nvidia_packages: bool  # whether NVIDIA's Python packages run on that platform
    nccl: bool
    problems: Problems
    cures: tuple[str, ...] = ()  # the Bazel options that get round known conflicts

    @property
    def is_for_host(self) -> bool:
        return self.platform == self.host.platform


@dataclass(frozen=True, kw_only=True)
class Facts:
    """The inputs of a plan that do not depend on whether anything must be compiled."""

    request: Request
    sources: Sources
    checked: Checked
    user_settings: UserSettings  # from the user's rc files and variables
    work: Workdir
    packages: Packages
    key_inputs: Mapping[str, str]
    is_cacheable: bool  # False if the build depends on something that the key does not hash
    base: BaseSet | None = None
    findings: tuple[Finding, ...] = ()

    @property
    def key(self) -> str:
        return native.digest(self.key_inputs)

    @property
    def from_git(self) -> str | None:
        """The commit, or None if the sources come from a release archive."""
        return None if self.sources.from_archive else self.sources.commit

    @property
    def needs_bazel(self) -> bool:
        """Whether Bazel must run if no store has the wheels."""
        return self.request.may_compile and (self.base is None or bool(self.base.compiled))

    @property
    def jax_wheel(self) -> WheelSpec | None:
        if self.request.project != "jax":
            return None
        patches = [p for p in native.applied(self.sources.patches) if p.project == "jax"]
        label = native.local_label(f"g{self.from_git[:9]}" if self.from_git else "", patches)
        return WheelSpec("jax", self.sources.checkout.version, "built", label)

    @property
    def native_names(self) -> list[str]:
        """The package names of the native wheels."""
        cuda, rocm, checkout = self.checked.cuda, self.checked.rocm, self.sources.checkout
        gpu = None
        if checkout.project == "tensorflow":
            return [tensorflow.wheel_name(checkout, with_cuda=bool(cuda))]
        is_published = not self.request.may_compile
        if cuda and (is_published or Feature.PLUGIN_PAIR in checkout.features):
            gpu = f"cuda{cuda.major}"
        elif rocm and (is_published or Feature.ROCM_PLUGINS in checkout.features):
            gpu = f"rocm{rocm.tag if is_published else checkout.rocm_wheel_tag(rocm)}"
        return ["jaxlib", f"jax-{gpu}-plugin", f"jax-{gpu}-pjrt"] if gpu else ["jaxlib"]

    def with_findings(self, findings: Sequence[Finding]) -> "Facts":
        return replace(self, findings=(*self.findings, *findings))

    def with_base(self, base: BaseSet) -> "Facts":
        """Add the base. A partial set gets a separate key, so it never passes for a full build."""
        inputs = dict(self.key_inputs)
        if self.request.native == "partial" and not base.is_unchanged:
            inputs[native.BASE_INPUT] = native.digest(list(base.files.values()))
        return replace(self, base=base, key_inputs=inputs)


def key_inputs(
    request: Request, sources: Sources, checked: Checked, own: UserSettings
) -> dict[str, str]:
    """Everything that the native wheels depend on. The native key is the hash of this."""
    options, tools, rocm = list[str](), request.tools, checked.rocm
    if request.may_compile:
        startup = filter(native.startup_changes_code, tools.bazel_startup_options)
        options = [*tools.bazel_options, *(f"startup {option}" for option in startup)]
    parts = {"NCCL": checked.nccl, "XLA": tools.enable_xla}
    given: dict[str, str | None] = dict(request.as_given)
    if not request.may_compile:  # published wheels are the same on whichever host they are fetched
        given |= {"platform": checked.platform, "target": None}
    return native.key_inputs(
        sources,
        checked.host,
        checked.python,
        checked.cuda,
        checked.compiler,
        checked.toolkit,
        options,
        **own.inputs,
        cpu=checked.host.cpu,
        rocm=" ".join([rocm.version, *sorted(rocm.targets)]) if rocm else None,
        **given,
        # An option about warnings changes no code.
        cures=" ".join(option for option in checked.cures if "opt=-W" not in option),
        left_out=", ".join(name for name, is_built in parts.items() if not is_built),
    )


def is_tuned_to_cpu(
    request: Request, own: UserSettings, sources: Sources, series: Sequence[Patch]
) -> bool:
    """Whether an option, a variable or a native patch asks for -march=native or similar."""
    options = (*own.options, *request.tools.bazel_options, *own.variables.values())
    return native.is_tuned_to_cpu([*options, *_added_native_lines(series, sources)])


def is_cacheable(request: Request, checked: Checked, own: UserSettings) -> bool:
    """False if Bazel reads a folder that is not hashed, or tunes to a remote worker's CPU."""
    if not request.may_compile:
        return True
    if checked.host.cpu and request.caches.remote_executor:
        return False
    return not native.has_unhashed_inputs([*own.options, *request.tools.bazel_options])


def _added_native_lines(series: Sequence[Patch], sources: Sources) -> Iterator[str]:
    applied = {p.sha256 for p in native.native_patches(sources.patches, sources.checkout.version)}
    for patch in (patch for patch in series if patch.sha256 in applied):
        yield from (line for line in patch.diff.decode("latin-1").split("\n") if line[:1] == "+")
