"""Gathering the facts that a Plan is made from."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from packaging.version import Version

from jaxkiln.base import paths, tables
from jaxkiln.base.errors import HostError, InputError
from jaxkiln.base.model import (
    Checkout,
    Compiler,
    Cuda,
    Feature,
    Finding,
    Host,
    LocalToolkit,
    Plan,
    Request,
    Sources,
    Toolchain,
)
from jaxkiln.decisions import native
from jaxkiln.decisions.cuda import choose_cuda
from jaxkiln.decisions.plan import plan_build
from jaxkiln.decisions.python import choose_python
from jaxkiln.decisions.recipes import RECIPES
from jaxkiln.decisions.resources import choose_jobs
from jaxkiln.steps import toolkit
from jaxkiln.steps.bazel import binary
from jaxkiln.steps.host import compiler, gpu, machine
from jaxkiln.steps.host.python import find_interpreter, identify
from jaxkiln.steps.source.contents import list_entries
from jaxkiln.workflows.patching import Patched

_T = TypeVar("_T")
_S = TypeVar("_S")


@dataclass
class _Survey:
    """What a real run must have, a dry run only notes as lacking."""

    dry_run: bool
    findings: list[Finding] = field(default_factory=list)

    def need(self, find: Callable[[], _T], stand_in: _S) -> _T | _S:
        try:
            return find()
        except HostError as error:
            if not self.dry_run:
                raise
            self.findings.append(Finding.of(error))
            return stand_in


def sources_of(patched: Patched) -> Sources:
    jax, checkout = patched.trees["jax"], patched.checkout
    inputs = native.tree_digest(list_entries(jax.git, jax.record.tree), checkout.version)
    return Sources(patched.pinned.lock.commit, checkout, patched.results, inputs)


def make_plan(request: Request, sources: Sources, *, dry_run: bool) -> Plan:
    survey, host, checkout = _Survey(dry_run), machine.probe_host(), sources.checkout
    from_source = request.native == "source"

    setting = request.python
    asked = survey.need(lambda: identify(setting), None) if setting else None
    python, findings = choose_python(asked, host.python, checkout)
    survey.findings += findings
    gpus = gpu.capabilities() if from_source and request.cuda and not request.compute else ()
    cuda, findings = choose_cuda(request, checkout, gpus, tables.nvidia())
    survey.findings += findings

    toolchain = None
    if from_source:
        toolchain = _toolchain(request, checkout, cuda, host, survey)
        if Feature.HERMETIC_PYTHON not in checkout.features:
            executable = survey.need(lambda: find_interpreter(python, host.uv), None)
            python = replace(python, executable=executable)
    return plan_build(
        request=request,
        sources=sources,
        host=host,
        python=python,
        cuda=cuda,
        toolchain=toolchain,
        work=paths.workdir(request),
        packages=tables.packages(),
        findings=survey.findings,
    )


def _toolchain(
    request: Request, checkout: Checkout, cuda: Cuda | None, host: Host, survey: _Survey
) -> Toolchain:
    jobs = choose_jobs(asked=request.jobs, cores=machine.cores(), free_gib=machine.available_gib())
    return Toolchain(
        jobs=jobs,
        compiler=_compiler(request, checkout, host, survey),
        toolkit=_toolkit(request, cuda, survey) if cuda and cuda.toolkit == "local" else None,
        bazel=_bazel(request, checkout.bazel, survey),  # last, since it may be a download
    )


def _compiler(request: Request, checkout: Checkout, host: Host, survey: _Survey) -> Compiler | None:
    if checkout.era is None:
        raise InputError(
            "not-a-jax-tree",
            "That revision has no build/build.py, so nothing can be compiled from it.",
            remedy="give --source a full JAX repository, or use --native=prebuilt.",
        )
    family = RECIPES[checkout.era].default_compiler
    bazel_has_clang = host.platform == "linux-x86_64" or (
        host.platform == "linux-aarch64" and Version(checkout.version) >= Version("0.7.2")
    )
    if family is None and bazel_has_clang and not request.compiler:
        return None

    def find() -> Compiler:
        named = request.compiler
        found = compiler.named_compiler(named) if named else compiler.find_compiler(usual.family)
        if found.family == "clang" and Feature.NEEDS_CLANGXX in checkout.features:
            compiler.check_clangxx(found)
        return found

    usual = Compiler(family or "clang", Path(request.compiler or family or "clang"), "unknown")
    return survey.need(find, usual)


def _toolkit(request: Request, cuda: Cuda, survey: _Survey) -> LocalToolkit:
    usual = LocalToolkit(request.cuda_path or toolkit.usual_place(cuda.series), request.cudnn_path)
    found = survey.need(
        lambda: toolkit.find_toolkit(cuda.series, request.cuda_path, request.cudnn_path), usual
    )
    if found is not usual and found.cudnn is None:
        notice = f"No cuDNN was found in {found.cuda} or /usr; it is left to upstream's build."
        remedy = "if you have one installed, name its folder with --cudnn-path."
        survey.findings.append(Finding("cuda-files-not-found", "warning", notice, remedy))
    return found


def _bazel(request: Request, version: str | None, survey: _Survey) -> Path:
    place = binary.download_place(version)
    found = survey.need(
        lambda: binary.find_bazel(version, request.bazel, offline=survey.dry_run), place
    )
    if found or not survey.dry_run:
        return found or binary.download_bazel(version)
    notice = f"Bazel {version} is not on this machine; a real run downloads it."
    survey.findings.append(Finding("tool-missing", "warning", notice, "or put it on PATH."))
    return place
