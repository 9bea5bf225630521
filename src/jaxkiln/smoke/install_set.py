"""Installing a wheel set into a fresh venv, for a smoke test, a benchmark or a user's command."""

import logging
import os
import tomllib
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from jaxkiln.compat.host_rules import check_runtime_cudnn
from jaxkiln.config.paths import restore_private_path
from jaxkiln.host import gpu, machine, toolkits
from jaxkiln.host.python import find_interpreter, identify, require_platform
from jaxkiln.index.settings import IndexSettings, read_settings
from jaxkiln.model.findings import combined_error
from jaxkiln.model.machine import Python
from jaxkiln.model.manifest import Manifest
from jaxkiln.model.versions import numbers
from jaxkiln.smoke import reuse, venv
from jaxkiln.smoke.checks import Backend
from jaxkiln.upstream.native import digest
from jaxkiln.util import process
from jaxkiln.util.command import Command
from jaxkiln.util.errors import InputError, KilnError, StepError
from jaxkiln.util.http import local_path

log = logging.getLogger(__name__)

_LISTING = "installed.txt"
_USED_CACHE = "Installing from the package index failed, so uv's cache was used instead."


@dataclass(frozen=True)
class VenvRequest:
    wheels: Path
    backend: Backend
    venv: Path
    python: str | None = None
    system_cuda: bool = False
    wheelhouse: Path | None = None  # a bundle's packages


def check_set(request: VenvRequest, manifest: Manifest, *, hashes: bool = True) -> None:
    """Raise unless the set's wheels are intact and this host can run them on the backend.

    With `hashes=False`, the caller must call `check_hashes`.
    """
    if "-" in manifest.platform:  # a published TensorFlow wheel has only its tag there
        interpreter = request.python or restore_private_path(manifest.interpreter)
        require_platform(manifest.platform, machine.host_platform(), interpreter)
    venv.check_files(request.wheels, manifest)
    if hashes:
        venv.check_hashes(request.wheels, manifest)
    if request.backend == "gpu":
        _require_gpu(manifest)
        _require_cudnn(manifest, only_installed=request.system_cuda)


def install_set(
    request: VenvRequest,
    manifest: Manifest,
    log_file: Path,
    others: Sequence[str] = (),
    *,
    check: Callable[[], None] = lambda: None,
) -> Path:
    """Install the set and the packages `others` into a fresh venv, and return its Python.

    The last venv's packages are kept where they equal a new copy. The caller must hold the venv's
    lock. `check` runs before anything is installed or removed, and may raise.
    """
    uv = machine.probe_host().uv
    python = identify(request.python) if request.python else Python(manifest.python)
    if python.version != manifest.python:
        raise InputError(
            "python-version-unsupported",
            f"The wheels are for Python {manifest.python}, not {python.version}.",
            remedy=f"drop --python, or build again with --python={python.version}.",
        )
    executable = find_interpreter(python, uv, restore_private_path(manifest.interpreter))
    log.info("Installing %s into %s", ", ".join(w.name for w in manifest.wheels), request.venv)
    venv.claim(request.venv)
    requirements = (*runtime_for(request, manifest), *others)
    wanted = venv.requirements_text(request.wheels, manifest, requirements)
    filler = _Filler(installer_for(request, manifest), executable, manifest, wanted, log_file)
    with ThreadPoolExecutor() as pool:
        reading, checking = pool.submit(reuse.LastVenv, request.venv), pool.submit(check)
        # The index seldom has news, so the venv is made from its cached pages while it is asked.
        guess = filler.origins("--offline")
        checking.result()
        early = pool.submit(filler.fill_without_download, reading.result(), guess)
        origins = filler.origins()
    if not (early.result() and origins in (guess, {})):
        filler.fill(reuse.LastVenv(request.venv), origins or guess)
    elif not origins:
        log.warning(_USED_CACHE)
    return venv.interpreter(request.venv)


@dataclass(frozen=True)
class _Filler:
    """Makes the venv for the requirements `wanted`, with what it can keep of the last one."""

    installer: venv.Installer
    python: Path
    manifest: Manifest
    wanted: str
    log_file: Path

    def origins(self, *options: str) -> dict[str, str]:
        """Ask uv what an empty venv would get. Empty if uv fails.

        A package's origin is a digest of its files' addresses and hashes, and of the Python's path.
        One that has no hashed file, such as a folder, gets a random origin and so is never kept.
        """
        command = self.installer.resolve(self.python, *options)
        if not (result := process.run(command, stdin=self.wanted.encode())).ok:
            return {}
        origins, lines = {}, self.wanted.splitlines()
        for entry in tomllib.loads(result.stdout.decode()).get("packages", ()):
            files = [*entry.get("wheels", ()), entry.get("archive", {}), entry.get("sdist", {})]
            is_hashed = any(file.get("hashes") for file in files)
            own_line = [line for line in lines if line.startswith(f"{entry['name']} @")]
            made_of = [repr(entry), own_line, str(self.python), str(self.python.resolve())]
            name = venv.package_id(entry["name"], entry.get("version", ""))
            origins[name] = digest(made_of) if is_hashed else os.urandom(16).hex()
        return origins

    def fill_without_download(self, last: reuse.LastVenv, origins: Mapping[str, str]) -> bool:
        """Fill the venv if it lacks nothing but wheels of the set. Returns whether that is done."""
        own = {venv.package_id(wheel.name, wheel.version) for wheel in self.manifest.wheels}
        if origins and origins.keys() <= {*own, *last.unchanged(origins)}:
            with suppress(StepError):
                self.fill(last, origins, offline=True)
                return True
        return False

    def fill(
        self, last: reuse.LastVenv, origins: Mapping[str, str], *, offline: bool = False
    ) -> None:
        folder, kept = self.installer.venv, last.unchanged(origins)
        arguments = ("-r", _LISTING, *(["--offline"] if offline else []))
        with reuse.clearing(folder, kept):
            self._run(self.installer.create(self.python))
            (folder / _LISTING).write_text(self.wanted, encoding="utf-8")
            if offline:
                self._run(self.installer.install(*arguments))
            elif not _install(self.installer, self.log_file, *arguments):
                raise self._failure()
        installed = reuse.list_installed(folder, origins, kept)
        untouched = [name for name, package in kept.items() if installed.get(name) is package]
        if altered := venv.altered_packages(venv.site_packages(folder), skip=untouched):
            names = ", ".join(altered)
            log.info("uv's cache has altered files of %s: installing without it", names)
            reinstall = [f"--reinstall-package={name}" for name in altered]
            self._run(self.installer.install(*arguments, "--no-cache", *reinstall))
            installed = reuse.list_installed(folder, origins, kept)
        reuse.write_stamp(folder, installed)

    def _run(self, command: Command) -> None:
        if not process.run_logged(command, self.log_file).ok:
            raise self._failure()

    def _failure(self) -> StepError:
        from jaxkiln.diagnose import examine  # slow to import, and seldom needed

        return examine.explain(
            self.log_file,
            summary="The set could not be installed.",
            cause="install-failed",
            remedy=f"check that this machine is {self.manifest.platform}, and that your package "
            "index has what the log asks for.",
        )


def install_for_pallas(request: VenvRequest, manifest: Manifest, log_file: Path) -> None:
    """Install absl-py into a separate folder that only the `pallas` check uses.

    Older Pallas imports absl-py, but JAX does not require it. If the package index does not have
    it, the report lists the check under `lacking`.
    """
    is_older = (0, 4, 35) <= numbers(manifest.version) < (0, 7)
    if is_older and manifest.cuda and request.backend == "gpu":
        _install(installer_for(request, manifest), log_file, "--target=for-pallas", "absl-py")


def runtime_for(request: VenvRequest, manifest: Manifest) -> tuple[str, ...]:
    """The NVIDIA packages that the venv gets."""
    return manifest.cuda_runtime if request.backend == "gpu" and not request.system_cuda else ()


def installer_for(
    request: VenvRequest, manifest: Manifest, *, servers_only: bool = False
) -> venv.Installer:
    settings = _index(request, manifest)
    if servers_only:
        servers = tuple(url for url in settings.indexes if not local_path(url))
        settings = replace(settings, indexes=servers, preferred=(), find_links=())
    env = settings.uv_environment()
    return venv.Installer(machine.probe_host().uv, request.venv, env)


def _install(installer: venv.Installer, log_file: Path, *arguments: str) -> bool:
    """Install from the index, or from uv's cache alone if that fails. Returns whether one worked.

    The index comes first, so that a test meets the new releases of NumPy and the others. Only its
    failure is logged, since that is the one to diagnose.
    """
    if process.run_logged(installer.install(*arguments), log_file).ok:
        return True
    if from_cache := process.run(installer.install(*arguments, "--offline")).ok:
        log.warning(_USED_CACHE)
    return from_cache


def _require_gpu(manifest: Manifest) -> None:
    """Fail early without a GPU, before gigabytes of NVIDIA's packages are installed.

    This only saves time: the checks assert the device anyway.
    """
    if manifest.rocm:
        toolkits.require_amd_gpu()
        return
    if manifest.cuda:
        gpu.require_gpu(manifest.cuda.major)
        return
    message = "This set was built without CUDA, and cannot use a GPU."
    try:
        gpu.require_gpu(None)
    except KilnError as also:
        message += f" {also.message}"
    remedy = "test it with `verify --backend=cpu`; there is no CUDA for macOS."
    if not manifest.platform.startswith("darwin"):
        cuda = "12" if manifest.flags.native == "prebuilt" else "12.4.0 (for AMD GPUs, --rocm)"
        remedy = f"build it with --cuda, such as --cuda={cuda}, or run `verify --backend=cpu`."
    raise StepError("cpu-only-install", message, remedy=remedy)


def _require_cudnn(manifest: Manifest, *, only_installed: bool) -> None:
    if manifest.cuda and manifest.cuda.cudnn:
        copies = toolkits.cudnns([toolkit.path for toolkit in toolkits.toolkits(())])
        found = check_runtime_cudnn(manifest.cuda.cudnn, copies, only_these=only_installed)
        if error := combined_error((), list(found)):
            raise error


def _index(request: VenvRequest, manifest: Manifest) -> IndexSettings:
    """The package index to install from: the bundle's wheelhouse if it exists, else the user's."""
    recorded = restore_private_path(manifest.wheelhouse)
    wheelhouse = request.wheelhouse or (Path(recorded) if recorded else None)
    return IndexSettings.only(wheelhouse) if wheelhouse and wheelhouse.is_dir() else read_settings()
