"""verify: the smoke test of a wheel set, in a fresh venv."""

import logging
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path

from jaxkiln.config import paths
from jaxkiln.host import gpu
from jaxkiln.model.manifest import Manifest, Wheel
from jaxkiln.model.patch import suspect_patches
from jaxkiln.smoke.checks import (
    Check,
    RunningChecks,
    loaded_libraries,
    seal_bytecode,
    system_fallbacks,
)
from jaxkiln.smoke.freeze import freeze
from jaxkiln.smoke.install_set import VenvRequest, check_set, install_for_pallas, install_set
from jaxkiln.smoke.load_checks import LoadChecks
from jaxkiln.smoke.loader import Loader
from jaxkiln.smoke.venv import check_hashes
from jaxkiln.upstream.native import native_patches
from jaxkiln.util.errors import HostError, KilnError, StepError
from jaxkiln.util.files import locked
from jaxkiln.wheels.environment import Environment
from jaxkiln.wheels.output_folder import describe_set, update_lock

log = logging.getLogger(__name__)

_LOAD_CHECKS = ("libraries", "modules")
_ENOUGH_MIB = 4096  # the checks pass with this much free GPU memory
_TOO_LITTLE_MIB = 1024  # and fail with less than this
# Causes that may only be a symptom of a full GPU.
_SYMPTOMS = (
    *("smoke-failed", "smoke-crashed", "cpu-fallback"),
    *("cuinit-failed", "cuda-library-not-loadable"),
    *("cudnn-init-failed", "cublas-init-failed", "cusolver-init-failed"),
)


@dataclass(frozen=True)
class SmokeRequest(VenvRequest):
    timeout: int = 600


@dataclass(frozen=True)
class Verdict:
    """The result of a smoke test. The set passed if, and only if, `error` is None."""

    request: SmokeRequest
    checks: tuple[Check, ...]
    wheels: tuple[Wheel, ...] = ()
    log: Path | None = None
    error: KilnError | None = None
    details: Mapping[str, object] = field(default_factory=dict)  # further fields of the report
    environment: Environment | None = None  # what the venv held, if that was asked for

    @property
    def devices(self) -> str:
        return ", ".join(sorted({check.device for check in self.checks if check.device}))


def verify(request: SmokeRequest, *, for_lock: bool = False) -> Verdict:
    """Install the set into a fresh venv, and run the smoke checks.

    An error before the checks becomes a failed check named `setup`, so that the reports show it.
    With `for_lock`, the verdict also lists the venv's packages.
    """
    verdict = Verdict(request, ())
    try:
        manifest = describe_set(request.wheels)
        verdict = replace(verdict, wheels=manifest.wheels)
        check_set(request, manifest, hashes=False)
        log_file = paths.new_log(f"{request.backend}_smoke")
        with locked(request.venv), ThreadPoolExecutor(1) as pool:
            check = partial(check_hashes, request.wheels, manifest)
            python = install_set(request, manifest, log_file, check=check)
            listing = pool.submit(freeze, request, manifest) if for_lock else None
            checked = _check_installed(replace(verdict, log=log_file), manifest, python, log_file)
            return replace(checked, environment=listing.result() if listing else None)
    except KilnError as error:
        return replace(
            verdict, checks=(Check("setup", "failed", message=error.message),), error=error
        )


def record_lock(folder: Path, verdict: Verdict) -> None:
    """Lock the set in `folder` if it has passed, and delete its lock if it has failed.

    Bad input, or a host that cannot run the test, says nothing about the set and changes nothing.
    """
    if verdict.error is None or isinstance(verdict.error, StepError):
        update_lock(folder, verdict.wheels, None if verdict.error else verdict.environment)


def _check_installed(verdict: Verdict, manifest: Manifest, python: Path, log_file: Path) -> Verdict:
    request = verdict.request
    uses_cuda = request.backend == "gpu" and manifest.cuda is not None
    install_for_pallas(request, manifest, log_file)
    start = log_file.stat().st_size
    free_before = gpu.free_memory() if uses_cuda else []
    log.info("Running the checks on the %s", request.backend.upper())
    details: dict[str, object] = {}
    has_broken_library = False
    with ExitStack() as stack:
        stack.callback(seal_bytecode, python)
        running = stack.enter_context(
            RunningChecks(python, manifest, request.backend, log_file, request.timeout)
        )
        if manifest.project == "jax":
            loader = Loader(python, manifest, log_file, request.timeout)
            load_checks = LoadChecks(loader, request.venv, request.backend, stack, details)
            libraries = load_checks.check_libraries()
            load_checks.start_modules()
            modules = Check("modules", "not-run", message="an earlier check failed")
            if running.import_passes():
                modules = load_checks.check_modules()
            results = running.results()
            first, *others = results.checks
            if first.status == "failed":
                blame = load_checks.blame(results.places.get(first.name, ()), first.message)
                first = replace(first, message=first.message + blame)
            checks = (first, *others, libraries, modules)
            has_broken_library = load_checks.has_broken_library
        else:
            results = running.results()
            checks = results.checks

    if request.backend == "gpu":
        details["lacking"] = results.lacking
        for name, reason in results.lacking.items():
            log.info("The check %s is skipped: %s", name, reason)
    if uses_cuda:
        loaded = loaded_libraries(results.mapped, request.venv)
        details["nvidia_libraries"] = [asdict(library) for library in loaded]
        if results.mapped and manifest.cuda_runtime and not request.system_cuda:
            found = "; ".join(system_fallbacks(results, request.venv, manifest.cuda_runtime))
            checks += (Check("nvidia_libraries", "failed" if found else "passed", message=found),)

    error: KilnError | None = _failure(
        request, manifest, checks, log_file, start, has_broken_library
    )
    if error and uses_cuda and not has_broken_library:
        error = _gpu_memory_error(error, results.checks, free_before) or error
    return replace(verdict, checks=checks, error=error, details=details)


def _failure(
    request: SmokeRequest,
    manifest: Manifest,
    checks: tuple[Check, ...],
    log_file: Path,
    start: int,
    has_broken_library: bool,
) -> StepError | None:
    """The error for the most serious failed check, or None if none failed."""
    bad = [check for check in checks if check.status not in ("passed", "not-run")]
    if not bad:
        return None
    first = next((check for check in bad if check.status != "failed"), bad[0])
    cause = "smoke-failed"
    remedy = f"read the traceback in the log.{suspect_patches(manifest.patches)}"
    if has_broken_library:  # JAX hides that error, and then fails in some other way or not at all
        first = next(check for check in bad if check.name in _LOAD_CHECKS)
        cause = "library-not-loadable"
        remedy = _library_remedy(manifest)
    elif first.status == "crashed":
        cause, remedy = "smoke-crashed", "the log ends with the Python stack at the crash."
    elif first.status == "hung":
        cause, remedy = "smoke-hung", "if this machine is only slow, raise --timeout."
    elif first.name == "nvidia_libraries":
        cause = "system-cuda-loaded"
        remedy = (
            "take the system's CUDA off LD_LIBRARY_PATH (a compat folder may stay) and unset "
            "CUDA_ROOT, or pass --system-cuda to test with it."
        )
    elif request.backend == "gpu" and first.fault == "wrong-device":
        cause = "cpu-fallback"
        device = "/dev/kfd" if manifest.rocm else "/dev/nvidia0"
        remedy = f"no GPU could be used; check that {device} exists, and read the log."
    outcome = f"failed: {first.message}" if first.status == "failed" else first.message
    summary = f"The check {first.name} {outcome}"
    # Diagnose the log only for a failed GPU computation: a plugin that cannot start logs an
    # error even in a CPU run.
    is_computation = first.name not in (*_LOAD_CHECKS, "nvidia_libraries")
    use_rules = request.backend == "gpu" and first.status == "failed" and is_computation
    from jaxkiln.diagnose import examine  # slow to import, and a set that passes does not need it

    return examine.explain(
        log_file,
        start=start,
        summary=summary,
        cause=cause,
        remedy=remedy,
        guess=False,
        use_rules=use_rules,
        patches=manifest.patches,
    )


def _library_remedy(manifest: Manifest) -> str:
    """What to do about a library that does not load, which depends on who compiled it."""
    needs = "check that this machine has the system libraries that the error names"
    if manifest.flags.native == "prebuilt":
        return f"{needs}; `audit` shows the glibc that the published wheels need."
    patches = native_patches(manifest.patches, manifest.version)
    compiled = [p for p in patches if not all(file.endswith(".py") for file in p.files)]
    if compiled:
        return f"correct the C++ or BUILD files, and build again.{suspect_patches(compiled)}"
    return f"{needs}, and check the build's compiler and Bazel options."


def _gpu_memory_error(
    error: KilnError, checks: Sequence[Check], before: list[int]
) -> HostError | None:
    """A host error to replace `error`, if other jobs left too little GPU memory for the checks."""
    bad = [check for check in checks if check.status not in ("passed", "not-run")]
    if not bad or any(check.fault == "wrong-value" for check in bad):
        return None
    used = None if bad[0].name == "collective" else 1  # only `collective` uses every GPU
    free = min([*before[:used], *gpu.free_memory()[:used]], default=None)
    if error.cause == "gpu-out-of-memory":
        is_full = free is None or free < _ENOUGH_MIB
    else:  # with next to no memory, NVIDIA's libraries fail in many ways
        is_vague = error.cause in _SYMPTOMS and bad[0].fault != "python-error"
        is_full = is_vague and free is not None and free < _TOO_LITTLE_MIB
    if not is_full:
        return None
    left = (
        "too little of the GPU's memory" if free is None else f"only {free} MiB of the GPU's memory"
    )
    return HostError(
        "gpu-out-of-memory",
        f"Other jobs have left {left}, so the set could not be tested.\n{error.message}",
        remedy="wait for those jobs, or choose a free GPU with CUDA_VISIBLE_DEVICES.",
        details=error.details,
    )
