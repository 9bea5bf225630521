"""Holding a request against the rules and against a host. Every problem is collected."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from packaging.version import Version

from jaxkiln.build.recipes import RECIPES
from jaxkiln.build.toolkit import choose_cudnn, choose_rocm, choose_toolkit
from jaxkiln.compat import host_rules, platform_rules
from jaxkiln.compat.choose import as_installed, choose_cuda, choose_python
from jaxkiln.compat.combinations import check_versions
from jaxkiln.compat.rules import Ground
from jaxkiln.config import tables
from jaxkiln.host import jetson
from jaxkiln.host.compiler import check_clangxx
from jaxkiln.host.host_values import check_recorded
from jaxkiln.host.probes import Probe, check_kind
from jaxkiln.model.checkout import Checkout, Feature
from jaxkiln.model.findings import Finding, errors
from jaxkiln.model.machine import Compiler, Cuda, Driver, LocalToolkit, Rocm
from jaxkiln.model.request import Request
from jaxkiln.source.revision import Revision
from jaxkiln.upstream import tensorflow
from jaxkiln.upstream.checkout import has_hermetic_cuda
from jaxkiln.util.errors import HostError, InputError

_T = TypeVar("_T")


def ground_for(request: Request, known: Revision | None) -> Ground:
    # A suffix matters only to the compiler. XLA needs this CUDA to know the GPU in any case.
    gpus = tuple(gpu if request.may_compile else gpu.rstrip("af") for gpu in request.compute)
    ground = Ground(tables.nvidia(), tables.support(), gpus=gpus)
    return replace(ground, checkout=known.checkout, lists=known.lists) if known else ground


class Preflight:
    """What a build would use. Where the host lacks something, the usual one stands in for it.

    `of_request` holds what no change to the host would mend, and `of_host` the rest. Nothing is
    changed or downloaded. What only compiling needs is checked apart: a stored set needs none.
    """

    def __init__(self, request: Request, known: Revision | None, probe: Probe) -> None:
        if not probe.is_live:
            check_recorded(probe, str(request.host or request.meant_for))
        self._request, self.probe, self.host = request, probe, probe.host
        self.jetpack = (
            jetson.jetpack_of(probe.system, tables.jetsons()) if probe.system.jetson else None
        )
        self.checkout = known.checkout if known else None
        self._tested = None
        if self.checkout and request.project == "tensorflow":
            rows = tables.tensorflow(self.host.platform.partition("-")[0])
            self._tested = tensorflow.tested_row(rows, self.checkout)
            nearest = self._tested or tensorflow.tested_row(tables.tensorflow(), self.checkout)
            self.checkout = tensorflow.completed(self.checkout, nearest)
        ground = ground_for(request, known)
        self._ground = replace(ground, checkout=self.checkout, has_own_toolkit=probe.system.jetson)

        limits = tables.platforms().limits
        self.of_request = platform_rules.check_limits(
            limits, self.host.platform, request, self.checkout
        )
        self.of_host = check_kind(request, probe)
        self.driver = probe.driver if request.cuda else Driver()
        self.python = self.host.python
        self.toolkit: LocalToolkit | None = None
        self.compiler: Compiler | None = None
        self.bazel: Path | None = None
        is_possible = not errors(self.of_request)
        self.cuda = self._choose_cuda() if is_possible else None
        self.rocm = self._choose_rocm() if is_possible else None
        if self.checkout:
            self._choose_python(self.checkout)
            if request.may_compile:
                self._choose_compiler(self.checkout)
            self._check_revision(self.checkout)

    @property
    def has_nvidias_packages(self) -> bool:
        """Whether NVIDIA's Python packages, NCCL among them, run on this host."""
        is_tegra = self.probe.system.jetson and not (self.jetpack and self.jetpack.sbsa)
        return self.host.os.runtime_packages and not is_tegra

    @property
    def nccl(self) -> bool:
        """Upstream leaves it out by itself on the systems that have none, but not on a Jetson."""
        return not self.cuda or self.has_nvidias_packages or not self.probe.system.jetson

    def check_for_compiling(self, *, offline: bool) -> None:
        """Unless `offline`, a Bazelisk may download its Bazel."""
        request, checkout = self._request, self.checkout
        if request.native == "prebuilt":
            return
        checks = tables.platforms().checks
        self.of_host += platform_rules.check_traits(checks, self.probe.traits(), request, self.cuda)
        if checkout is None:
            return
        self.bazel = self._need(lambda: self.probe.bazel(checkout.bazel, request, offline=offline))
        if self.bazel is None and not request.bazel and offline:
            notice = f"Bazel {checkout.bazel} is not on this machine; a build downloads it."
            self.of_host.append(Finding("tool-missing", "warning", notice, "or put it on PATH."))

    def _need(self, find: Callable[[], _T]) -> _T | None:
        try:
            return find()
        except HostError as error:
            self.of_host.append(Finding.of(error))
            return None

    def _check_revision(self, checkout: Checkout) -> None:
        request, cuda = self._request, self.cuda
        if request.target_platform not in (None, self.host.platform):
            self.of_request += platform_rules.check_target(self.host.platform, request, checkout)
        if self.jetpack and cuda:
            prebuilt = request.native == "prebuilt"
            self.of_host[:0] = jetson.check_build(self.jetpack, checkout, cuda, prebuilt=prebuilt)
        if self.rocm:
            self.of_request += platform_rules.check_rocm(self.rocm, checkout)
        if checkout.project == "tensorflow":
            self.of_request += tensorflow.check_tested(
                checkout, self._tested, self.python, cuda, self.compiler
            )

    def _choose_cuda(self) -> Cuda | None:
        request, driver = self._request, self.driver
        if not request.compute and driver.capabilities:
            self._ground = replace(self._ground, gpus=driver.capabilities, gpus_are_hosts=True)
        cuda, notes = choose_cuda(request, self._ground)
        if cuda is None:
            return None
        self.of_request += notes
        if cuda.toolkit == "local":
            cuda = self._use_installed(cuda)
        self.of_request += check_versions(cuda, self._ground)
        self.of_host += host_rules.check_driver(cuda, self._ground, driver)
        self.of_host += host_rules.check_gpus_served(cuda, driver)
        self.of_host += filter(None, [driver.trouble])
        return cuda

    def _choose_rocm(self) -> Rocm | None:
        request = self._request
        if request.rocm is None:
            return None
        usual = Rocm(
            request.rocm,
            (request.rocm_path or Path("/opt/rocm")).as_posix(),
            request.amdgpu_targets,
        )
        if request.native == "prebuilt":
            return replace(usual, targets=())
        found = self._need(lambda: choose_rocm(request, self.probe))
        if found is None:
            return usual
        return Rocm(found.version, found.path.as_posix(), request.amdgpu_targets or found.gpus)

    def _use_installed(self, cuda: Cuda) -> Cuda:
        request, ground = self._request, self._ground
        usual = Path(self.host.os.cuda_place.format(series=cuda.series))
        self.toolkit = LocalToolkit(request.cuda_path or usual, request.cudnn_path)
        try:
            toolkit = choose_toolkit(request, cuda, self.probe)
            cudnn = choose_cudnn(request, cuda, toolkit, self.probe)
        except HostError as error:
            self.of_host.append(Finding.of(error))
            return cuda
        self.toolkit = LocalToolkit(toolkit.path, cudnn.path if cudnn else None, toolkit.nvcc)
        cuda, notes = as_installed(cuda, toolkit, cudnn, ground.nvidia)
        self.of_host += notes
        return cuda if cudnn else self._without_installed_cudnn(cuda, toolkit.path)

    def _without_installed_cudnn(self, cuda: Cuda, toolkit: Path) -> Cuda:
        ground = self._ground
        is_fetched = ground.checkout and has_hermetic_cuda(ground.checkout.era)
        outcome = "Bazel will download one" if is_fetched else "the build will not find one"
        notice = f"No cuDNN was found in {toolkit} or the system's folders, so {outcome}."
        remedy = "name its folder with --cudnn-path, or run `install --cudnn=VERSION`."
        self.of_host.append(Finding("cuda-files-not-found", "warning", notice, remedy))
        fetched = choose_cuda(replace(self._request, toolkit="hermetic"), ground)[0]
        if not (is_fetched and fetched):
            return cuda
        found = check_versions(fetched, ground)
        self.of_request += [f for f in found if f.cause == "hermetic-cudnn-version-unsupported"]
        return replace(cuda, cudnn=fetched.cudnn)

    def _choose_python(self, checkout: Checkout) -> None:
        setting = self._request.python
        asked = self._need(lambda: self.probe.python(setting)) if setting else None
        if self._tested and not (asked or checkout.pythons):
            checkout = replace(checkout, pythons=self._tested.python)
        self.python, findings = choose_python(asked, self.host.python, checkout)
        self.of_request += findings
        if self._request.may_compile and Feature.HERMETIC_PYTHON not in checkout.features:
            found = self._need(lambda: self.probe.interpreter(self.python))
            self.python = replace(self.python, executable=found)

    def _choose_compiler(self, checkout: Checkout) -> None:
        if checkout.era is None:
            raise InputError(
                "not-a-jax-tree",
                "That revision has no build/build.py, so nothing can be compiled from it.",
                remedy="give --source a full JAX repository, or use --native=prebuilt.",
            )
        recipe, named, platform = RECIPES[checkout.era], self._request.compiler, self.host.platform
        default = recipe.default_compiler(checkout)
        bazel_has_clang = platform == "linux-x86_64" or (
            platform == "linux-aarch64" and Version(checkout.version) >= Version("0.7.2")
        )
        if self.rocm and Feature.ROCM_CLANG_CONFIGS not in checkout.features:
            bazel_has_clang = False  # the rocm config turns Bazel's own clang off
        if default is None and bazel_has_clang and not named:
            return
        system = self.host.os.system_compiler
        family = system if default == "system" else "clang"
        found = self._need(lambda: self.probe.compiler(family, named))
        self.compiler = found or Compiler(family, Path(named or family), "unknown")
        if system == "msvc" and self.compiler.family != system:  # clang uses its libraries
            self._need(lambda: self.probe.compiler(system, None))
        if found is None:
            return
        if (
            found.family == "clang"
            and Feature.NEEDS_CLANGXX in checkout.features
            and self.probe.is_live
        ):
            self._need(lambda: check_clangxx(found))
        if found.family == "gcc" and not recipe.takes_gcc(checkout, with_cuda=bool(self.cuda)):
            problem = f"This build of {checkout.title} works only with clang."
            remedy = "drop --compiler, or give it the path of a clang."
            self.of_request.append(Finding("clang-missing", "error", problem, remedy))
        self.of_host += host_rules.check_compiler(found, self.cuda, self._ground)
        if self.cuda:
            self.of_host += host_rules.check_glibc(self.cuda, self.host.glibc, self._ground.nvidia)
