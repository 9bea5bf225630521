"""The manifest of a build."""

import platform
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from packaging.utils import parse_wheel_filename

import jaxkiln
from jaxkiln.build.facts import Checked
from jaxkiln.build.nvidia_packages import nvidia_packages
from jaxkiln.build.planning import Prepared
from jaxkiln.config import tables
from jaxkiln.config.paths import hide_private_path
from jaxkiln.config.request import Request
from jaxkiln.host.probes import Probe
from jaxkiln.model.findings import Finding
from jaxkiln.model.manifest import Builder, Manifest, PatchFile, RecordedFlags, Tools, Wheel
from jaxkiln.model.plan import Plan
from jaxkiln.patches.trees import patches_folder
from jaxkiln.store.entry import Stored
from jaxkiln.upstream.native import changes_code, startup_changes_code
from jaxkiln.util.secrets import is_secret, masked, without_credentials
from jaxkiln.wheels import label, requirements


def make_manifest(
    prepared: Prepared, plan: Plan, files: Mapping[Path, str], stored: Stored | None
) -> tuple[Manifest, tuple[Finding, ...]]:
    """Make the manifest from the plan that ran and from `files`, its wheels with their hashes."""
    facts, patched = prepared.facts, prepared.patched
    request, lock = facts.request, patched.pinned.lock
    replaced = {wheel.name: wheel.replaced for wheel in stored.entry.wheels} if stored else {}
    wheels = tuple(
        Wheel(
            file.name,
            files[file],
            spec.origin,
            spec.name,
            _version_of(file),
            replaced.get(spec.name, ()),
        )
        for file, spec in zip(files, plan.wheels, strict=True)
    )
    caps = requirements.caps_for(plan.checkout, tables.packages().caps)
    runtime: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()
    if plan.cuda and facts.checked.has_nvidia_packages:
        native = list(files)[-len(plan.native_wheels) :]
        declared = [line for file in native for line in label.declared_requirements(file)]
        runtime, findings = nvidia_packages(facts, plan.cuda, declared, caps)
    compiler = plan.toolchain.compiler if plan.toolchain else None
    bundle = request.bundle
    python = request.tools.python if request.tools.python != plan.python.version else None
    manifest = Manifest(
        jaxkiln=jaxkiln.__version__,
        profile=request.profile,
        source=None if lock.archive else (bundle.source or None) if bundle else lock.source,
        source_archive=lock.archive,
        commit=plan.commit,
        version=plan.checkout.version,
        era=plan.checkout.era,
        xla=plan.checkout.xla.pin if plan.checkout.xla else plan.base.xla if plan.base else None,
        python=plan.python.version,
        interpreter=hide_private_path(python, is_program=True) if python else None,
        platform=plan.platform,
        cuda=plan.cuda,
        compiler=f"{compiler.family} {compiler.version}" if compiler else None,
        bazel=plan.checkout.bazel,
        native_key=plan.native_key,
        patches=plan.patches,
        wheels=wheels,
        constraints=requirements.without_nvidia(caps),
        cuda_runtime=runtime,
        native_commit=stored.entry.commit if stored and request.may_compile else None,
        native_base=plan.base,
        wheelhouse=hide_private_path(bundle.wheelhouse) if bundle else None,
        project=request.project,
        rocm=plan.rocm and replace(plan.rocm, path=hide_private_path(plan.rocm.path)),
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        native_inputs=dict(facts.key_inputs),
        flags=_flags(request, facts.user_settings.shown),
        toolchain=_tools(plan),
        host=_builder(prepared.probe, facts.checked),
        series=tuple(PatchFile.of(patch, patches_folder(request)) for patch in patched.series),
        required_tests=request.tests.upstream,
        requires_command=bool(request.tests.command),
    )
    return manifest, findings


def _version_of(wheel: Path) -> str:
    return str(parse_wheel_filename(wheel.name)[1])


def recorded_options(options: Sequence[str]) -> tuple[str, ...]:
    """The options to record, with secrets masked.

    A secret option that changes no code, such as a cache's login, is left out, since a rebuild does
    not need it.
    """
    return tuple(masked(o) for o in options if changes_code(o) or not is_secret(o))


def _flags(request: Request, from_rc_files: tuple[str, ...]) -> RecordedFlags:
    startup = (
        option
        for option in request.tools.bazel_startup_options
        if startup_changes_code(option) or option.startswith("--bazelrc=") or not is_secret(option)
    )
    return RecordedFlags(
        native=request.native,
        bazel_options=recorded_options(request.tools.bazel_options),
        bazel_startup_options=tuple(map(masked, startup)),
        enable_xla=request.tools.enable_xla,
        target=request.tools.target,
        settings=request.as_given,
        xla_commit=request.sources.xla_commit,
        xla_source=request.sources.xla_source and without_credentials(request.sources.xla_source),
        bazelrc=from_rc_files,
    )


def _tools(plan: Plan) -> Tools | None:
    if (tools := plan.toolchain) is None:
        return None
    toolkit = tools.toolkit
    return Tools(
        bazel=hide_private_path(tools.bazel, is_program=True) if plan.compile else None,
        compiler=hide_private_path(tools.compiler.path, is_program=True)
        if tools.compiler
        else None,
        cuda_path=hide_private_path(toolkit.cuda) if toolkit else None,
        cudnn_path=hide_private_path(toolkit.cudnn) if toolkit and toolkit.cudnn else None,
        nvcc=toolkit.nvcc if toolkit else None,
        jobs=tools.jobs.count if plan.compile else None,
    )


def _builder(probe: Probe, checked: Checked) -> Builder:
    resources, driver = probe.resources(), checked.driver
    return Builder(
        os=probe.system.os_release.get("PRETTY_NAME") or platform.system(),
        kernel=probe.system.kernel,
        glibc=checked.host.glibc,
        cores=resources.cores,
        memory_gib=round(resources.limit_gib or resources.memory_gib, 1),
        driver=driver.version,
        gpus=tuple(gpu.name for gpu in driver.gpus),
    )
