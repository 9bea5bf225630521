"""The machine that a plan is for: this one, asked only what is needed, or a recorded one."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Protocol

from jaxkiln.bazel import binary
from jaxkiln.bazel.user_rc import user_rc_text
from jaxkiln.config import paths, tables
from jaxkiln.config.request import Request
from jaxkiln.host import compiler, gpu, jetson, machine, python, receipts, toolkits
from jaxkiln.host.host_file import HostFile, read_host_file
from jaxkiln.host.machine import describe_cpu
from jaxkiln.host.system import Traits, read_system, read_traits
from jaxkiln.model.findings import Finding
from jaxkiln.model.kinds import CompilerFamily
from jaxkiln.model.machine import (
    Compiler,
    Driver,
    Host,
    InstalledCuda,
    InstalledCudnn,
    InstalledRocm,
    Python,
    Resources,
    System,
)
from jaxkiln.upstream import native
from jaxkiln.upstream.bazelrc import rc_options
from jaxkiln.upstream.user_settings import INPUT_NAMES, OwnSettings, own_settings
from jaxkiln.util.errors import HostError, InputError


class Probe(Protocol):
    """The methods that find one thing raise a HostError if it is not there."""

    is_live: bool
    host: Host
    home: Path
    system: System

    @property
    def driver(self) -> Driver: ...
    def traits(self) -> Traits: ...
    def resources(self) -> Resources: ...
    def toolkits(self, named: Path | None) -> Iterable[InstalledCuda]: ...
    def cudnns(
        self, named: Path | None, beside: Sequence[Path], major: int | None
    ) -> list[InstalledCudnn]: ...
    def rocm(self, version: str | None, named: Path | None) -> InstalledRocm | None: ...
    def compiler(self, family: CompilerFamily, named: str | None) -> Compiler: ...
    def python(self, setting: str) -> Python: ...
    def interpreter(self, wanted: Python) -> Path: ...
    def bazel(self, version: str | None, request: Request, *, offline: bool) -> Path | None: ...
    def own_settings(self, request: Request) -> OwnSettings: ...
    def cpu(self) -> str: ...


class Live:
    is_live = True

    def __init__(self) -> None:
        self.host, self.home, self.system = machine.probe_host(), paths.home().root, read_system()

    @cached_property
    def driver(self) -> Driver:
        return (
            jetson.driver_of(self.system, tables.jetsons(), gpu.read_driver())
            if self.system.jetson
            else gpu.read_driver()
        )

    def traits(self) -> Traits:
        return read_traits()

    def resources(self) -> Resources:
        return machine.resources(self.home)

    def toolkits(self, named: Path | None) -> Iterable[InstalledCuda]:
        if named:
            return filter(None, [toolkits.inspect_cuda(named)])
        return toolkits.toolkits(receipts.assembled("cuda"))

    def cudnns(
        self, named: Path | None, beside: Sequence[Path], major: int | None
    ) -> list[InstalledCudnn]:
        if named:
            return list(filter(None, [toolkits.inspect_cudnn(named)]))
        return toolkits.cudnns([*receipts.assembled("cudnn", major), *beside])

    def rocm(self, version: str | None, named: Path | None) -> InstalledRocm | None:
        return toolkits.find_rocm(version, named)

    def compiler(self, family: CompilerFamily, named: str | None) -> Compiler:
        if named:
            return compiler.named_compiler(named)
        return compiler.find_compiler(family, self.host.os)

    def python(self, setting: str) -> Python:
        return python.identify(setting)

    def interpreter(self, wanted: Python) -> Path:
        return python.find_interpreter(wanted, self.host.uv)

    def bazel(self, version: str | None, request: Request, *, offline: bool) -> Path | None:
        spare = request.bundle.bazel if request.bundle else None
        return binary.find_bazel(version, request.tools.bazel, offline=offline, spare=spare)

    def own_settings(self, request: Request) -> OwnSettings:
        text = user_rc_text(paths.workdir(request).source, request.tools.bazel_startup_options)
        return own_settings(rc_options(text), request.tools.bazel_options, os.environ)

    def cpu(self) -> str:
        return native.digest(describe_cpu())


class Recorded:
    is_live = False

    def __init__(self, file: HostFile) -> None:
        self._has, self._resources, self.system = file.software, file.resources, file.system
        has = self._has
        self.home, self.driver = has.home, Driver(has.driver, has.gpus)
        self.host = Host(
            platform=has.platform,
            python=has.python,
            uv=has.uv,
            search_path=has.search_path,
            glibc=file.system.glibc,
            tool_folders=has.tool_folders,
            python_folder=has.python_folder,
            fallback_folders=has.fallback_folders,
            library_folders=has.library_folders,
            os=tables.platforms().os(has.platform),
        )

    def traits(self) -> Traits:
        return self._has.traits

    def resources(self) -> Resources:
        return self._resources

    def toolkits(self, named: Path | None) -> Iterable[InstalledCuda]:
        return [toolkit for toolkit in self._has.toolkits if named in (None, toolkit.path)]

    def cudnns(
        self, named: Path | None, beside: Sequence[Path], major: int | None
    ) -> list[InstalledCudnn]:
        return [copy for copy in self._has.cudnn if named in (None, copy.path)]

    def rocm(self, version: str | None, named: Path | None) -> InstalledRocm | None:
        return self._has.rocm

    def compiler(self, family: CompilerFamily, named: str | None) -> Compiler:
        for found in filter(None, (self._has.compiler, *self._has.compilers)):
            if named in (str(found.path), found.path.name) if named else found.family == family:
                return found
        raise compiler.missing(named or family)

    def python(self, setting: str) -> Python:
        if not Path(setting).is_absolute():
            return Python(setting)
        return self._python(setting, (p for p in self._pythons if p.executable == Path(setting)))

    def interpreter(self, wanted: Python) -> Path:
        found = self._python(
            wanted.version, (p for p in self._pythons if p.version == wanted.version)
        )
        return wanted.executable or found.executable or Path(f"python{wanted.version}")

    def bazel(self, version: str | None, request: Request, *, offline: bool) -> Path | None:
        if request.tools.bazel:
            return Path(request.tools.bazel)
        return self._has.bazel if version in (None, self._has.bazel_version) else None

    def own_settings(self, request: Request) -> OwnSettings:
        # A file without `key_inputs` has bare options.
        lines = (f"build {line}" if line.startswith("-") else line for line in self._has.bazelrc)
        found = own_settings(rc_options("\n".join(lines)), (), {})
        if (inputs := self._has.key_inputs) is None:
            return found
        return replace(found, inputs={n: inputs[n] for n in INPUT_NAMES if n in inputs})

    def cpu(self) -> str:
        return self._has.cpu or native.digest(None)

    @property
    def _pythons(self) -> tuple[Python, ...]:
        return (self._has.python, *self._has.pythons)

    def _python(self, name: str, matches: Iterable[Python]) -> Python:
        if found := next(iter(matches), None):
            return found
        problem = f"Python {name} is needed, and the host file does not list it."
        raise HostError(
            "python-missing", problem, remedy="install it there, or name it with --python."
        )


def probe_for(request: Request, *, dry_run: bool) -> Probe:
    """A dry run of a profile for another kind of machine is planned for that profile's own."""
    if request.host:
        return Recorded(_read(request.host))
    live = Live()
    if dry_run and request.profile_host:
        lacks_rocm = request.gpu.rocm and not (request.gpu.rocm_path or live.rocm(None, None))
        if lacks_rocm or check_kind(request, live):
            return Recorded(_read(request.profile_host))
    return live


def check_kind(request: Request, probe: Probe) -> list[Finding]:
    if request.profile_host is None or request.host:
        return []
    wanted, actual = _kind(Recorded(_read(request.profile_host))), _kind(probe)
    if wanted in (actual, probe.host.os.title):
        return []
    problem = f"The profile {request.profile} is for {wanted}, and this is {actual}."
    remedy = "run it there. Here, `build --dry-run` plans it for the profile's own host file."
    return [Finding("wrong-platform", "error", problem, remedy)]


def _kind(probe: Probe) -> str:
    return "a Jetson" if probe.system.jetson else probe.host.os.title


def _read(name: str) -> HostFile:
    """A file, or the name of one in configs/hosts/."""
    for file in (Path(name).expanduser(), paths.find("configs", "hosts", f"{name}.json")):
        if file.is_file():
            return read_host_file(file)
    shipped = ", ".join(sorted(f.stem for f in paths.bundled("configs", "hosts").glob("*.json")))
    remedy = f"give a file that `doctor --json` wrote, or one of {shipped}."
    raise InputError("bad-host-file", f"There is no host file {name}.", remedy=remedy)
