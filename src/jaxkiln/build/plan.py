"""From a request and the facts about sources and host to a Plan."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from packaging.utils import parse_wheel_filename

from jaxkiln.build import commands, safe_paths
from jaxkiln.build.bazel_options import choose_options
from jaxkiln.build.recipes import RECIPES, tensorflow
from jaxkiln.build.recipes.recipe import NativeBuild
from jaxkiln.build.safe_paths import spelled
from jaxkiln.model.checkout import Era, Feature, Sources
from jaxkiln.model.findings import Finding
from jaxkiln.model.kinds import Project
from jaxkiln.model.machine import Cuda, Host, Python, Rocm
from jaxkiln.model.plan import Compile, Plan, Toolchain, WheelSpec
from jaxkiln.model.request import Request
from jaxkiln.model.table_rows import Packages
from jaxkiln.model.workdir import Workdir, suits_bazel
from jaxkiln.store.entry import BaseSet, Entry
from jaxkiln.upstream import members, native
from jaxkiln.util.command import Command


@dataclass(frozen=True)
class Facts:
    """All that is settled before it is known whether anything must be compiled."""

    request: Request
    sources: Sources
    host: Host
    python: Python
    cuda: Cuda | None
    work: Workdir
    packages: Packages
    key: str
    rocm: Rocm | None = None
    nccl: bool = True
    base: BaseSet | None = None

    @property
    def from_git(self) -> str | None:
        """The commit, unless the sources are a release's archive."""
        return None if self.sources.from_archive else self.sources.commit

    @property
    def needs_bazel(self) -> bool:
        """Unless a store has the wheels."""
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
        cuda, rocm, checkout, gpu = self.cuda, self.rocm, self.sources.checkout, None
        if checkout.project == "tensorflow":
            return [tensorflow.wheel_name(checkout, with_cuda=bool(cuda))]
        is_published = not self.request.may_compile
        if cuda and (is_published or Feature.PLUGIN_PAIR in checkout.features):
            gpu = f"cuda{cuda.major}"
        elif rocm and (is_published or Feature.ROCM_PLUGINS in checkout.features):
            gpu = f"rocm{rocm.tag if is_published else checkout.rocm_wheel_tag(rocm)}"
        return ["jaxlib", f"jax-{gpu}-plugin", f"jax-{gpu}-pjrt"] if gpu else ["jaxlib"]


def plan_build(
    facts: Facts,
    findings: Sequence[Finding],
    *,
    toolchain: Toolchain | None = None,
    stored: Entry | None = None,
    has_jax_wheel: bool = False,
) -> Plan:
    """The native wheels are the `stored` ones, or the `toolchain`'s work, or else the base's."""
    sources, checkout, base = facts.sources, facts.sources.checkout, facts.base
    host, work = spelled(facts.host), spelled(facts.work)
    wheels = _unchanged_wheels(facts)
    patches = native.native_patches(sources.patches, checkout.version)
    compile_ = None
    if stored:
        labels = (parse_wheel_filename(wheel.file)[1].local or "" for wheel in stored.wheels)
        wheels = [replace(w, origin="cached", label=x) for w, x in zip(wheels, labels, strict=True)]
    elif not facts.request.may_compile:
        changed = {file.wheel for file in base.packed} if base else set()
        label = native.local_label("", patches)
        wheels = [replace(w, label=label) if w.name in changed else w for w in wheels]
    elif base is None or base.packed or base.compiled:
        label = native.local_label(f"k{facts.key[:10]}", patches)
        wheels = [replace(w, origin="partial" if base else "built", label=label) for w in wheels]
        if toolchain and checkout.era and facts.needs_bazel:
            spelled_facts = replace(facts, host=host, work=work)
            compile_ = _compile(spelled_facts, spelled(toolchain), checkout.era)
            findings = (*findings, *safe_paths.check_work(checkout, facts.work, host.os))
    build_jax: tuple[Command, ...] = ()
    if facts.jax_wheel and not has_jax_wheel:
        build_jax = commands.build_jax(checkout, facts.from_git, host, work, facts.packages)
    return Plan(
        commit=sources.commit,
        checkout=checkout,
        python=facts.python,
        platform=facts.request.target_platform or host.platform,
        cuda=facts.cuda,
        rocm=facts.rocm,
        toolchain=toolchain,
        native_key=facts.key,
        patches=sources.patches,
        jax_wheel=facts.jax_wheel,
        native_wheels=tuple(wheels),
        build_jax=build_jax,
        compile=compile_,
        findings=(*sources.findings, *findings),
        base=base.record if base else None,
    )


def _unchanged_wheels(facts: Facts) -> list[WheelSpec]:
    base, names = facts.base, facts.native_names
    versions = [base.record.release if base else facts.sources.checkout.jaxlib_version] * len(names)
    if base and base.files:
        versions = [parse_wheel_filename(file.name)[1].public for file in base.files]
    return [WheelSpec(n, v, "prebuilt") for n, v in zip(names, versions, strict=True)]


def _compile(facts: Facts, toolchain: Toolchain, era: Era) -> Compile:
    checkout, host, work = facts.sources.checkout, facts.host, facts.work
    safe_paths.require_quotable_tools(toolchain, facts.rocm)
    hermetic = Feature.HERMETIC_PYTHON in checkout.features
    own_python = commands.executable(host.python)
    # Scripts hand Bazel the path of their interpreter. A venv gives ours one that it can read.
    as_it_is = hermetic and (bool(host.os.output_root) or suits_bazel(own_python))
    options = choose_options(facts.request, checkout, host, toolchain, work)
    patches = native.native_patches(facts.sources.patches, checkout.version)
    build = NativeBuild(
        commit=facts.sources.commit,
        checkout=checkout,
        python=spelled(facts.python),
        interpreter=own_python if as_it_is else work.build_python / host.os.venv_python,
        search_path=host.search_path,
        cuda=facts.cuda,
        toolchain=toolchain,
        work=work,
        patched_xla=bool(facts.request.xla_commit) or any(p.project == "xla" for p in patches),
        options=options.public,
        startup_options=options.startup,
        os=host.os,
        rocm=facts.rocm,
        target=facts.request.target_platform,
        nccl=facts.nccl,
        enable_xla=facts.request.enable_xla,
    )
    first: list[tuple[Project, str]] = [
        (patch.project, path)
        for patch in patches
        for path in native.native_files(patch, checkout.version)
        if path.endswith(members.COMPILED) and facts.base is None
    ]
    prepare = () if as_it_is else commands.venv(work.build_python, host.python, (), host, work)[:1]
    steps = commands.compile_native(
        RECIPES[era],
        build,
        prepare=prepare if hermetic else commands.build_python(build, host, facts.packages),
        first=tuple(dict.fromkeys(first)),
        private=options.private,
    )
    return replace(steps, is_partial=facts.base is not None)
