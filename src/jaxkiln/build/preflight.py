"""Checking a request against the rules and against a host. Nothing is changed or downloaded.

Each step returns what it chose and the problems that it found. Problems are collected instead of
raised, so that the user sees all of them at once.
"""

from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from packaging.version import Version

from jaxkiln.build import toolkit as installed
from jaxkiln.build.facts import Checked
from jaxkiln.build.known_conflicts import with_known_conflicts
from jaxkiln.build.recipes import RECIPES
from jaxkiln.compat import driver_rules, host_rules, platform_rules
from jaxkiln.compat.choose import as_installed, choose_cuda, choose_python
from jaxkiln.compat.rules import CompatContext, check_cuda
from jaxkiln.config import tables
from jaxkiln.config.request import Request
from jaxkiln.host import jetson
from jaxkiln.host.compiler import check_clangxx
from jaxkiln.host.probes import Probe, check_machine_kind
from jaxkiln.model.checkout import Checkout, Feature
from jaxkiln.model.findings import Finding, Problems, errors
from jaxkiln.model.machine import Compiler, Cuda, Driver, LocalToolkit, Python, Rocm
from jaxkiln.model.table_rows import Tested
from jaxkiln.source.revision import Revision
from jaxkiln.upstream import tensorflow
from jaxkiln.upstream.checkout import BUILD_PY, has_hermetic_cuda
from jaxkiln.util.errors import HostError, InputError

_T = TypeVar("_T")


def apply_rules(
    request: Request, revision: Revision | None, probe: Probe, touched: Collection[str] = ()
) -> Checked:
    """The checks that every build needs, even one whose wheels are in the store.

    `remedies.preflight` adds the flags that would remove each finding.
    """
    host = probe.host
    platform = request.tools.target or host.platform
    # This host's GPUs, driver and JetPack say nothing about another platform.
    is_for_host = platform == host.platform
    is_jetson = probe.system.jetson and is_for_host
    checkout, tested = _with_tested_row(revision.checkout if revision else None, host.platform)
    driver = probe.driver if request.gpu.cuda and is_for_host else Driver()
    context = replace(
        context_for(request, revision, driver), checkout=checkout, has_jetpack_toolkit=is_jetson
    )
    limits = platform_limits(request, checkout, probe)
    problems = Problems.in_request(*limits) + Problems.in_host(*check_machine_kind(request, probe))

    cuda, toolkit, rocm = None, None, None
    if not errors(limits):
        cuda, toolkit, cuda_problems = _choose_cuda(request, context, driver, probe)
        rocm, rocm_problems = _choose_rocm(request, probe)
        problems += cuda_problems + rocm_problems

    python, compiler, has_compiler = host.python, None, False
    if checkout:
        python, python_problems = _choose_python(request, checkout, tested, probe)
        problems += python_problems
    if checkout and request.may_compile:
        compiler, has_compiler, compiler_problems = _choose_compiler(request, checkout, rocm, probe)
        problems += compiler_problems
        if compiler and has_compiler:
            problems += _check_compiler(compiler, checkout, cuda, context, probe)
            problems += _check_gcc(request, compiler, checkout, touched)

    jetpack = jetson.jetpack_of(probe.system, tables.jetsons()) if is_jetson else None
    is_tegra = is_jetson and not (jetpack and jetpack.sbsa)
    checked = Checked(
        checkout=checkout,
        host=host,
        platform=platform,
        python=python,
        cuda=cuda,
        rocm=rocm,
        toolkit=toolkit,
        compiler=compiler,
        has_compiler=has_compiler,
        driver=driver,
        jetpack=jetpack,
        has_nvidia_packages=tables.platforms().os(platform).runtime_packages and not is_tegra,
        # Upstream leaves NCCL out by itself on systems that have none, but not on a Jetson.
        nccl=not (cuda and is_tegra),
        problems=problems,
    )
    if not (revision and checkout):
        return checked
    checked = _check_revision(request, checked, checkout, tested)
    if errors(limits):
        return checked
    return with_known_conflicts(request, checked, revision, probe, touched)


def check_for_compiling(
    request: Request, checked: Checked, probe: Probe, *, offline: bool
) -> tuple[Path | None, Problems]:
    """Run the extra checks for a build that compiles. Returns any Bazel found, and the problems.

    Unless `offline`, Bazelisk may download its Bazel.
    """
    if not request.may_compile:
        return None, Problems()
    checks, checkout = tables.platforms().checks, checked.checkout
    problems = Problems.in_host(
        *platform_rules.check_traits(checks, probe.traits(), request, checked.cuda)
    )
    if checkout is None:
        return None, problems
    bazel, missing = _find_on_host(lambda: probe.bazel(checkout.bazel, request, offline=offline))
    if bazel is None and not request.tools.bazel and offline:
        notice = f"Bazel {checkout.bazel} is not on this machine; a build downloads it."
        missing += Problems.in_host(
            Finding("tool-missing", "warning", notice, "to skip the download, put it on PATH.")
        )
    return bazel, problems + missing


def all_problems(request: Request, checked: Checked, probe: Probe) -> Problems:
    """The problems from preflight and from `check_for_compiling`, so one error can list all."""
    return checked.problems + check_for_compiling(request, checked, probe, offline=True)[1]


def platform_limits(request: Request, checkout: Checkout | None, probe: Probe) -> list[Finding]:
    """Check the limits of the platform that compiles, or that the published wheels are for."""
    target = None if request.may_compile else request.tools.target
    limits = tables.platforms().limits
    return platform_rules.check_limits(limits, target or probe.host.platform, request, checkout)


def context_for(
    request: Request, revision: Revision | None, driver: Driver | None = None
) -> CompatContext:
    """What the compatibility rules need to know about this request and revision."""
    # The a or f of sm_90a matters only to the compiler, so prebuilt wheels ignore it.
    gpus = tuple(gpu if request.may_compile else gpu.rstrip("af") for gpu in request.gpu.compute)
    context = CompatContext(tables.nvidia(), tables.support(), tables.conflicts(), gpus=gpus)
    if not gpus and driver and driver.capabilities:
        context = replace(context, gpus=driver.capabilities, gpus_from_host=True)
    if revision is None:
        return context
    return replace(context, checkout=revision.checkout, lists=revision.lists)


def _find_on_host(find: Callable[[], _T]) -> tuple[_T | None, Problems]:
    """Call `find`, and turn a HostError into None and a problem."""
    try:
        return find(), Problems()
    except HostError as error:
        return None, Problems.in_host(Finding.of(error))


def _with_tested_row(
    checkout: Checkout | None, platform: str
) -> tuple[Checkout | None, Tested | None]:
    """Complete a TensorFlow checkout from the tested configurations, and return its row too."""
    if checkout is None or checkout.project != "tensorflow":
        return checkout, None
    tested = tensorflow.tested_row(tables.tensorflow(platform.partition("-")[0]), checkout)
    nearest = tested or tensorflow.tested_row(tables.tensorflow(), checkout)
    return tensorflow.with_tested_defaults(checkout, nearest), tested


def _choose_cuda(
    request: Request, context: CompatContext, driver: Driver, probe: Probe
) -> tuple[Cuda | None, LocalToolkit | None, Problems]:
    cuda, notes = choose_cuda(request, context)
    if cuda is None:
        return None, None, Problems()
    toolkit, toolkit_problems = None, Problems()
    if cuda.toolkit == "local":
        cuda, toolkit, toolkit_problems = _use_installed(request, cuda, context, probe)
    version_problems = Problems.in_request(*check_cuda(cuda, context))
    driver_problems = Problems.in_host(
        *driver_rules.check_driver(cuda, context, driver),
        *driver_rules.check_gpus_served(cuda, driver),
        *filter(None, [driver.trouble]),
    )
    return (
        cuda,
        toolkit,
        Problems.in_request(*notes) + toolkit_problems + version_problems + driver_problems,
    )


def _use_installed(
    request: Request, cuda: Cuda, context: CompatContext, probe: Probe
) -> tuple[Cuda, LocalToolkit, Problems]:
    """Find the installed toolkit and cuDNN, and update `cuda` to their actual versions."""
    found, problems = _find_on_host(lambda: installed.choose_toolkit(request, cuda, probe))
    default = Path(probe.host.os.cuda_place.format(series=cuda.series))
    folder = found.path if found else request.gpu.cuda_path or default
    cudnn, lacking = _find_on_host(lambda: installed.choose_cudnn(request, cuda, folder, probe))
    if found or "cudnn-runtime-mismatch" in (finding.cause for finding in lacking.all):
        problems += lacking
    if found is None:
        return cuda, LocalToolkit(folder, request.gpu.cudnn_path), problems
    toolkit = LocalToolkit(folder, cudnn.path if cudnn else request.gpu.cudnn_path, found.nvcc)
    used, notes = as_installed(cuda, found, cudnn, context.nvidia)
    problems += Problems.in_host(*notes)
    if cudnn is None and not lacking.all:
        used, cudnn_problems = _without_installed_cudnn(request, used, folder, context)
        problems += cudnn_problems
    return used, toolkit, problems


def _without_installed_cudnn(
    request: Request, cuda: Cuda, toolkit: Path, context: CompatContext
) -> tuple[Cuda, Problems]:
    """Warn that cuDNN is missing, and use the one that Bazel downloads if this revision can."""
    is_fetched = context.checkout and has_hermetic_cuda(context.checkout.era)
    outcome = "Bazel will download one" if is_fetched else "the build will not find one"
    notice = f"No cuDNN was found in {toolkit} or the system's folders, so {outcome}."
    remedy = "name its folder with --cudnn-path, or run `install --cudnn=VERSION`."
    problems = Problems.in_host(Finding("cuda-files-not-found", "warning", notice, remedy))
    hermetic = replace(request, gpu=replace(request.gpu, toolkit="hermetic"))
    fetched = choose_cuda(hermetic, context)[0]
    if not (is_fetched and fetched):
        return cuda, problems
    found = check_cuda(fetched, context)
    unsupported = (f for f in found if f.cause == "hermetic-cudnn-version-unsupported")
    return replace(cuda, cudnn=fetched.cudnn), problems + Problems.in_request(*unsupported)


def _choose_rocm(request: Request, probe: Probe) -> tuple[Rocm | None, Problems]:
    asked = request.gpu
    if asked.rocm is None:
        return None, Problems()
    default = Rocm(asked.rocm, (asked.rocm_path or Path("/opt/rocm")).as_posix())
    if request.native == "prebuilt":
        return default, Problems()
    found, problems = _find_on_host(lambda: installed.choose_rocm(request, probe))
    if found is None:
        return replace(default, targets=asked.amdgpu_targets), problems
    return Rocm(found.version, found.path.as_posix(), asked.amdgpu_targets or found.gpus), problems


def _choose_python(
    request: Request, checkout: Checkout, tested: Tested | None, probe: Probe
) -> tuple[Python, Problems]:
    asked, problems = None, Problems()
    if setting := request.tools.python:
        asked, problems = _find_on_host(lambda: probe.python(setting))
    if tested and not (asked or checkout.pythons):
        checkout = replace(checkout, pythons=tested.python)
    python, findings = choose_python(asked, probe.host.python, checkout)
    problems += Problems.in_request(*findings)
    if request.may_compile and Feature.HERMETIC_PYTHON not in checkout.features:
        executable, missing = _find_on_host(lambda: probe.interpreter(python))
        return replace(python, executable=executable), problems + missing
    is_tested_here = probe.is_live and request.tools.target in (None, probe.host.platform)
    if request.may_compile and is_tested_here and not errors(problems.all):
        problems += _warn_if_missing(python, probe)
    return python, problems


def _warn_if_missing(python: Python, probe: Probe) -> Problems:
    """Bazel downloads the Python that it compiles with, but a smoke test needs one on the host."""
    try:
        probe.interpreter(python)
    except HostError as error:
        notice = (
            f"Python {python.version} is not on this machine, so the wheels can be built here but "
            "not tested."
        )
        return Problems.in_host(Finding(error.cause, "warning", notice, error.remedy))
    return Problems()


def _choose_compiler(
    request: Request, checkout: Checkout, rocm: Rocm | None, probe: Probe
) -> tuple[Compiler | None, bool, Problems]:
    """Choose the compiler (None if Bazel downloads one), and say whether the host has it."""
    if checkout.era is None:
        raise InputError(
            "not-a-jax-tree",
            "That revision has no build/build.py, so nothing can be compiled from it.",
            remedy="give --source a full JAX repository, or use --native=prebuilt.",
        )
    named, platform = request.tools.compiler, probe.host.platform
    default = RECIPES[checkout.era].default_compiler(checkout)
    bazel_has_clang = platform == "linux-x86_64" or (
        platform == "linux-aarch64" and Version(checkout.version) >= Version("0.7.2")
    )
    if rocm and Feature.ROCM_CLANG_CONFIGS not in checkout.features:
        bazel_has_clang = False  # the rocm config turns Bazel's own clang off
    if default is None and bazel_has_clang and not named:
        return None, False, Problems()
    system = probe.host.os.system_compiler
    family = system if default == "system" else "clang"
    found, problems = _find_on_host(lambda: probe.compiler(family, named))
    compiler = found or Compiler(family, Path(named or family), "unknown")
    if system == "msvc" and compiler.family != system:  # clang uses MSVC's libraries
        problems += _find_on_host(lambda: probe.compiler(system, None))[1]
    return compiler, found is not None, problems


def _check_compiler(
    compiler: Compiler, checkout: Checkout, cuda: Cuda | None, context: CompatContext, probe: Probe
) -> Problems:
    assert checkout.era
    problems = Problems()
    if compiler.family == "clang" and Feature.NEEDS_CLANGXX in checkout.features and probe.is_live:
        problems += _find_on_host(lambda: check_clangxx(compiler))[1]
    problems += Problems.in_host(*host_rules.check_compiler(compiler, cuda, context))
    if cuda:
        glibc = probe.host.glibc
        problems += Problems.in_host(*host_rules.check_glibc(cuda, glibc, context.nvidia))
    return problems


def _check_gcc(
    request: Request, compiler: Compiler, checkout: Checkout, touched: Collection[str]
) -> Problems:
    """Refuse GCC where build.py sets up only clang, unless the user has replaced that set-up."""
    assert checkout.era
    takes_gcc = RECIPES[checkout.era].takes_gcc(checkout, with_cuda=bool(request.gpu.cuda))
    if takes_gcc or compiler.family != "gcc":
        return Problems()
    has_toolchain = any(o.startswith("--crosstool_top") for o in request.tools.bazel_options)
    problem = f"This build of {checkout.title} works only with clang."
    if has_toolchain or BUILD_PY in touched:
        notice = f"{problem} Your own toolchain or build.py may change that."
        return Problems.in_request(Finding("clang-missing", "warning", notice, ""))
    remedy = "give --compiler the path of any other clang."
    return Problems.in_request(Finding("clang-missing", "error", problem, remedy))


def _check_revision(
    request: Request, checked: Checked, checkout: Checkout, tested: Tested | None
) -> Checked:
    """Add the problems that this revision has with the target, the JetPack or the ROCm."""
    cuda, platform, problems = checked.cuda, checked.host.platform, checked.problems
    if not (checked.is_for_host or request.may_compile):
        notice = f"The set is for {checked.platform}, so it cannot be tested on this machine."
        remedy = "copy its folder to such a machine, and run `verify` there."
        problems += Problems.in_request(Finding("other-platform", "note", notice, remedy))
    elif not checked.is_for_host:
        problems += Problems.in_request(*platform_rules.check_target(platform, request, checkout))
    if checked.jetpack and cuda:  # these come first, since they explain the others
        prebuilt = request.native == "prebuilt"
        found = jetson.check_build(checked.jetpack, checkout, cuda, prebuilt=prebuilt)
        problems = Problems.in_host(*found) + problems
    if checked.rocm:
        problems += Problems.in_request(*platform_rules.check_rocm(checked.rocm, checkout))
    if checkout.project == "tensorflow":
        problems += Problems.in_request(
            *tensorflow.check_tested(checkout, tested, checked.python, cuda, checked.compiler)
        )
    return replace(checked, problems=problems)
