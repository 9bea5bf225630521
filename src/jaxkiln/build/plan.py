"""From the facts of a build and its tools to a Plan. No I/O."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.utils import parse_wheel_filename

from jaxkiln.build import commands, safe_paths
from jaxkiln.build.bazel_options import choose_options
from jaxkiln.build.facts import Facts
from jaxkiln.build.recipes import RECIPES
from jaxkiln.build.recipes.recipe import NativeBuild
from jaxkiln.build.safe_paths import with_posix_paths
from jaxkiln.model.checkout import Feature
from jaxkiln.model.kinds import Project, repository_of
from jaxkiln.model.plan import Compile, Plan, Toolchain, WheelSpec
from jaxkiln.model.workdir import Workdir, suits_bazel
from jaxkiln.store.entry import Entry
from jaxkiln.upstream import members, native
from jaxkiln.util.command import Command


def plan_build(
    facts: Facts,
    toolchain: Toolchain | None = None,
    *,
    stored: Entry | None = None,
    has_jax_wheel: bool = False,
) -> Plan:
    """Make the plan.

    The native wheels are the `stored` ones if given. Otherwise they are compiled with the
    `toolchain`, or taken from the base.
    """
    sources, checked, checkout = facts.sources, facts.checked, facts.sources.checkout
    findings = (*sources.findings, *checked.problems.all, *facts.findings)
    steps = None
    if toolchain and facts.needs_bazel and stored is None:
        steps = _compile_steps(facts, toolchain)
        findings += tuple(safe_paths.check_workdir(checkout, facts.work, checked.host.os))
    build_jax: tuple[Command, ...] = ()
    if facts.jax_wheel and not has_jax_wheel:
        host, work = with_posix_paths(checked.host), with_posix_paths(facts.work)
        build_jax = commands.build_jax(checkout, facts.from_git, host, work, facts.packages)
    wheels = _native_wheels(facts)
    return Plan(
        commit=sources.commit,
        checkout=checkout,
        python=checked.python,
        platform=checked.platform,
        cuda=checked.cuda,
        rocm=checked.rocm,
        toolchain=toolchain,
        native_key=facts.key,
        patches=sources.patches,
        jax_wheel=facts.jax_wheel,
        native_wheels=_as_stored(wheels, stored) if stored else wheels,
        build_jax=build_jax,
        compile=steps,
        findings=findings,
        base=facts.base.record if facts.base else None,
    )


def with_toolchain(plan: Plan, facts: Facts, toolchain: Toolchain) -> Plan:
    """The plan for a retry with a changed toolchain, such as one with fewer jobs."""
    return replace(plan, toolchain=toolchain, compile=_compile_steps(facts, toolchain))


def with_stored_wheels(plan: Plan, stored: Entry) -> Plan:
    """The plan for when another run has compiled the native wheels in the meantime."""
    return replace(plan, native_wheels=_as_stored(plan.native_wheels, stored), compile=None)


def _native_wheels(facts: Facts) -> tuple[WheelSpec, ...]:
    base, names, checkout = facts.base, facts.native_names, facts.sources.checkout
    versions = [base.record.release if base else checkout.jaxlib_version] * len(names)
    if base and base.files:
        versions = [parse_wheel_filename(file.name)[1].public for file in base.files]
    wheels = [WheelSpec(n, v, "prebuilt") for n, v in zip(names, versions, strict=True)]
    patches = native.native_patches(facts.sources.patches, checkout.version)
    if not facts.request.may_compile:
        changed = {file.wheel for file in base.packed} if base else set()
        label = native.local_label("", patches)
        return tuple(replace(w, label=label) if w.name in changed else w for w in wheels)
    if base and base.is_unchanged:
        return tuple(wheels)
    label = native.local_label(f"k{facts.key[:10]}", patches)
    return tuple(replace(w, origin="partial" if base else "built", label=label) for w in wheels)


def _as_stored(wheels: Sequence[WheelSpec], stored: Entry) -> tuple[WheelSpec, ...]:
    return tuple(
        replace(spec, origin="cached", label=parse_wheel_filename(wheel.file)[1].local or "")
        for spec, wheel in zip(wheels, stored.wheels, strict=True)
    )


def _external_trees(facts: Facts, work: Workdir) -> dict[str, Path]:
    """The patched work trees by Bazel's names. A dry run may have only a placeholder for one."""
    sources, trees = facts.sources, {}
    for project in (patch.project for patch in native.external_patches(sources.patches)):
        name = repository_of(project)
        if sources.checkout.xla and sources.checkout.xla.is_module:
            name = f"<canonical name of {name}>"
        trees[sources.canonical_names.get(project, name)] = work.tree(project)
    return trees


def _compile_steps(facts: Facts, toolchain: Toolchain) -> Compile:
    request, checked, checkout = facts.request, facts.checked, facts.sources.checkout
    assert checkout.era  # preflight refuses a tree without one
    host, work, toolchain = (
        with_posix_paths(checked.host),
        with_posix_paths(facts.work),
        with_posix_paths(toolchain),
    )
    safe_paths.require_quotable_tools(toolchain, checked.rocm)
    hermetic = Feature.HERMETIC_PYTHON in checkout.features
    own_python = commands.executable(host.python)
    # Upstream's scripts give Bazel their interpreter's path. Use a venv if it is unsafe.
    needs_venv = not (hermetic and (host.os.output_root or suits_bazel(own_python)))
    external_trees = _external_trees(facts, work)
    if bundle := request.bundle:  # it has those repositories without the patches
        others = {n: path for n, path in bundle.repositories.items() if n not in external_trees}
        request = replace(request, bundle=replace(bundle, repositories=others))
    options = choose_options(request, checkout, host, toolchain, work, checked.cures)
    patches = native.native_patches(facts.sources.patches, checkout.version)
    build = NativeBuild(
        commit=facts.sources.commit,
        checkout=checkout,
        python=with_posix_paths(checked.python),
        interpreter=work.build_python / host.os.venv_python if needs_venv else own_python,
        search_path=host.search_path,
        cuda=checked.cuda,
        toolchain=toolchain,
        work=work,
        patched_xla=bool(request.sources.xla_commit) or any(p.project == "xla" for p in patches),
        options=options.public,
        startup_options=options.startup,
        os=host.os,
        rocm=checked.rocm,
        target=request.tools.target,
        nccl=checked.nccl,
        enable_xla=request.tools.enable_xla,
        external_trees=external_trees,
    )
    first: list[tuple[Project, str]] = [
        (patch.project, path)
        for patch in patches
        for path in native.native_files(patch, checkout.version)
        if path.endswith(members.COMPILED) and facts.base is None
    ]
    prepare: tuple[Command, ...] = ()
    if not hermetic:
        prepare = commands.build_python(build, host, facts.packages)
    elif needs_venv:
        prepare = commands.venv(work.build_python, host.python, (), host, work)[:1]
    return commands.compile_native(
        RECIPES[checkout.era],
        build,
        prepare=prepare,
        first=tuple(dict.fromkeys(first)),
        private=options.private,
        variables=tuple(facts.user_settings.variables),
        is_partial=facts.base is not None,
    )
