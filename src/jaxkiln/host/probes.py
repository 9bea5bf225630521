"""Probes describe the machine that a plan is for: this one, or one from a host file."""

import os
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Protocol

from jaxkiln.bazel import binary
from jaxkiln.bazel.user_rc import user_rc_text
from jaxkiln.config import paths, tables
from jaxkiln.config.request import Request
from jaxkiln.host import compiler, gpu, machine, python, receipts, toolkits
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
from jaxkiln.model.versions import numbers
from jaxkiln.upstream import native
from jaxkiln.upstream.bazelrc import rc_options
from jaxkiln.upstream.user_settings import INPUT_NAMES, UserSettings, read_user_settings
from jaxkiln.util.errors import HostError, InputError


class Probe(Protocol):
    """Answers questions about a machine. Methods that find one thing raise HostError if absent."""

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
        self, named: Path | None, toolkit_folders: Sequence[Path], major: int | None
    ) -> list[InstalledCudnn]: ...
    def rocm(self, version: str | None, named: Path | None) -> InstalledRocm | None: ...
    def compiler(self, family: CompilerFamily, named: str | None) -> Compiler: ...
    def compiler_parts(self, found: Compiler) -> Mapping[str, str | None]: ...
    def python(self, setting: str) -> Python: ...
    def interpreter(self, wanted: Python) -> Path: ...
    def bazel(self, version: str | None, request: Request, *, offline: bool) -> Path | None: ...
    def user_settings(self, request: Request) -> UserSettings: ...
    def cpu(self) -> str: ...


class Live:
    """Probes this machine, and only for what is asked."""

    is_live = True

    def __init__(self) -> None:
        self.host, self.home, self.system = machine.probe_host(), paths.home().root, read_system()

    @cached_property
    def driver(self) -> Driver:
        return gpu.read_jetson_driver(self.system) if self.system.jetson else gpu.read_driver()

    def traits(self) -> Traits:
        tools = {row.missing_tool for row in tables.conflicts().conflict if row.missing_tool}
        missing = sorted(tool for tool in tools if not shutil.which(tool))
        return {**read_traits(), "missing_tools": " ".join(missing)}

    def resources(self) -> Resources:
        return machine.resources(self.home)

    def toolkits(self, named: Path | None) -> Iterable[InstalledCuda]:
        if named:
            return filter(None, [toolkits.inspect_cuda(named)])
        return toolkits.toolkits(receipts.assembled("cuda"))

    def cudnns(
        self, named: Path | None, toolkit_folders: Sequence[Path], major: int | None
    ) -> list[InstalledCudnn]:
        if named:
            return list(filter(None, [toolkits.inspect_cudnn(named)]))
        return toolkits.cudnns([*receipts.assembled("cudnn", major), *toolkit_folders])

    def rocm(self, version: str | None, named: Path | None) -> InstalledRocm | None:
        return toolkits.find_rocm(version, named)

    def compiler(self, family: CompilerFamily, named: str | None) -> Compiler:
        if named:
            return compiler.named_compiler(named)
        return compiler.find_compiler(family, self.host.os)

    def compiler_parts(self, found: Compiler) -> Mapping[str, str | None]:
        return compiler.parts_of(found)

    def python(self, setting: str) -> Python:
        return python.identify(setting)

    def interpreter(self, wanted: Python) -> Path:
        return python.find_interpreter(wanted, self.host.uv)

    def bazel(self, version: str | None, request: Request, *, offline: bool) -> Path | None:
        bundled = request.bundle.bazel if request.bundle else None
        return binary.find_bazel(version, request.tools.bazel, offline=offline, bundled=bundled)

    def user_settings(self, request: Request) -> UserSettings:
        text = user_rc_text(paths.workdir(request).source, request.tools.bazel_startup_options)
        return read_user_settings(rc_options(text), request.tools.bazel_options, os.environ)

    def cpu(self) -> str:
        return native.digest(describe_cpu())


class Recorded:
    """Answers from a host file."""

    is_live = False

    def __init__(self, file: HostFile) -> None:
        self._software, self._resources, self.system = file.software, file.resources, file.system
        software = self._software
        self.home = software.home
        self.driver = Driver(
            software.driver,
            software.gpus,
            hidden_gpus=software.hidden_gpus,
            visible_devices=software.visible_devices,
            forward_compat=software.forward_compat,
        )
        self.host = Host(
            platform=software.platform,
            python=software.python,
            uv=software.uv,
            search_path=software.search_path,
            glibc=file.system.glibc,
            tool_folders=software.tool_folders,
            python_folder=software.python_folder,
            fallback_folders=software.fallback_folders,
            library_folders=software.library_folders,
            os=tables.platforms().os(software.platform),
        )

    def traits(self) -> Traits:
        return self._software.traits

    def resources(self) -> Resources:
        return self._resources

    def toolkits(self, named: Path | None) -> Iterable[InstalledCuda]:
        return [toolkit for toolkit in self._software.toolkits if named in (None, toolkit.path)]

    def cudnns(
        self, named: Path | None, toolkit_folders: Sequence[Path], major: int | None
    ) -> list[InstalledCudnn]:
        return [copy for copy in self._software.cudnn if named in (None, copy.path)]

    def rocm(self, version: str | None, named: Path | None) -> InstalledRocm | None:
        return self._software.rocm

    def compiler(self, family: CompilerFamily, named: str | None) -> Compiler:
        for found in filter(None, (self._software.compiler, *self._software.compilers)):
            if named in (str(found.path), found.path.name) if named else found.family == family:
                return found
        raise compiler.missing(named or family)

    def compiler_parts(self, found: Compiler) -> Mapping[str, str | None]:
        if parts := self._software.compiler_parts.get(found.path.as_posix()):
            return parts
        # On Linux, clang takes its C++ headers from the newest GCC.
        gccs = [c for c in (found, *self._software.compilers) if c.family == "gcc"]
        newest = max(gccs, key=lambda gcc: (gcc == found, numbers(gcc.version)), default=None)
        return {"libstdcxx": newest.version.partition(".")[0] if newest else None}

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
        return self._software.bazel if version in (None, self._software.bazel_version) else None

    def user_settings(self, request: Request) -> UserSettings:
        # A host file without `key_inputs` lists options without the `build` prefix.
        lines = (
            f"build {line}" if line.startswith("-") else line for line in self._software.bazelrc
        )
        found = read_user_settings(rc_options("\n".join(lines)), (), {})
        if (inputs := self._software.key_inputs) is None:
            return found
        return replace(found, inputs={n: inputs[n] for n in INPUT_NAMES if n in inputs})

    def cpu(self) -> str:
        return self._software.cpu or native.digest(None)

    @property
    def _pythons(self) -> tuple[Python, ...]:
        return (self._software.python, *self._software.pythons)

    def _python(self, name: str, matches: Iterable[Python]) -> Python:
        if found := next(iter(matches), None):
            return found
        problem = f"Python {name} is needed, and the host file does not list it."
        raise HostError(
            "python-missing", problem, remedy="install it there, or name it with --python."
        )


def probe_for(request: Request, *, dry_run: bool) -> Probe:
    """Probe this machine, or use the host file given with --host.

    A dry run of a profile meant for another kind of machine uses the profile's host file.
    """
    if request.host:
        return Recorded(_load_host_file(request.host))
    live = Live()
    if dry_run and request.profile_host:
        lacks_rocm = request.gpu.rocm and not (request.gpu.rocm_path or live.rocm(None, None))
        if lacks_rocm or check_machine_kind(request, live):
            return Recorded(_load_host_file(request.profile_host))
    return live


def check_machine_kind(request: Request, probe: Probe) -> list[Finding]:
    """Report an error if the profile is for another kind of machine, such as a Jetson."""
    if request.profile_host is None or request.host:
        return []
    wanted, actual = (
        _machine_kind(Recorded(_load_host_file(request.profile_host))),
        _machine_kind(probe),
    )
    if wanted in (actual, probe.host.os.title):
        return []
    problem = f"The profile {request.profile} is for {wanted}, and this is {actual}."
    remedy = "run it there. Here, `build --dry-run` plans it for the profile's own host file."
    return [Finding("wrong-platform", "error", problem, remedy)]


def _machine_kind(probe: Probe) -> str:
    return "a Jetson" if probe.system.jetson else probe.host.os.title


def _load_host_file(name: str) -> HostFile:
    """Read a host file, given its path or its name in configs/hosts/."""
    for file in (Path(name).expanduser(), paths.find("configs", "hosts", f"{name}.json")):
        if file.is_file():
            return read_host_file(file)
    shipped = ", ".join(sorted(f.stem for f in paths.bundled("configs", "hosts").glob("*.json")))
    remedy = f"give a file that `doctor --json` wrote, or one of {shipped}."
    raise InputError("bad-host-file", f"There is no host file {name}.", remedy=remedy)
