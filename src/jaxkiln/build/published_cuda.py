"""What a published CUDA plugin was built with, and the CUDA release that a prebuilt set gets."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import Requirement

from jaxkiln.audit.run import audit_set
from jaxkiln.config import tables
from jaxkiln.config.request import Request
from jaxkiln.host.probes import Probe
from jaxkiln.model.checkout import Checkout
from jaxkiln.model.findings import Finding
from jaxkiln.model.machine import Cuda
from jaxkiln.model.table_rows import NvidiaRelease
from jaxkiln.model.versions import capability_number, is_older, numbers, series_of
from jaxkiln.upstream.releases import known_release
from jaxkiln.wheels import label, requirements
from jaxkiln.wheels.runtime_faults import may_corrupt_data


@dataclass(frozen=True)
class Plugin:
    """A plugin wheel's own account of itself. `cuda` is X.Y, and None if the wheel does not say."""

    cuda: str | None = None
    cudnn: str | None = None
    declared: tuple[str, ...] = ()  # its Requires-Dist lines

    def limits(self, major: int) -> tuple[str, ...]:
        """Its requirements, and one that the oldest plugins omit: a cuDNN that serves theirs."""
        if not self.cudnn:
            return self.declared
        bounds = f">={series_of(self.cudnn)},<{numbers(self.cudnn)[0] + 1}"
        return (*self.declared, f"nvidia-cudnn-cu{major}{bounds}")


def read_plugin(files: Mapping[Path, str]) -> Plugin | None:
    """Read the CUDA plugin among these wheels, which are given with their hashes."""
    for file, sha256 in files.items():
        if file.name.startswith("jax_cuda") and "_plugin-" in file.name:
            # The build's audit reports a damaged wheel.
            found = audit_set({file: sha256}, None, remember=True).wheels[0]
            cuda, cudnn = (v if v and "." in v else None for v in (found.cuda, found.cudnn))
            declared = label.declared_requirements(file) if found.sha256 else ()
            return Plugin(cuda and series_of(cuda), cudnn, tuple(declared))
    return None


def with_published_cuda(
    request: Request, checkout: Checkout | None, probe: Probe, plugin: Plugin | None = None
) -> tuple[Request, list[Finding]]:
    """Complete a prebuilt request's `--cuda=13` to a release. A fuller version is kept.

    Until there is a `plugin` to read, upstream's default for that JAX stands in for it.
    """
    typed = request.gpu.cuda
    if request.may_compile or not typed:
        return request, []
    if "." in typed:
        return request, _check_typed(typed, plugin)
    major, gpus = numbers(typed)[0], request.gpu.compute
    if not gpus and request.tools.target in (None, probe.host.platform):
        gpus = probe.driver.capabilities
    caps = requirements.caps_for(checkout, tables.packages().caps) if checkout else ()
    known = plugin or _expected_plugin(checkout, major)
    wanted = [capability_number(gpu) for gpu in gpus]
    version, why = choose_release(major, known, wanted, caps)
    if not (plugin or known.cuda) and set(wanted) - tables.nvidia().capabilities.keys():
        # A GPU that is newer than the tables must not be refused before the wheels are read.
        version = f"{major}.{(*numbers(version), 0)[1] + 1}.0"
    notice = f"CUDA {typed} is taken as {version}"
    if plugin is None:
        notice += " for now; a build takes it from the published wheels."
    elif plugin.cuda:
        notice += f": the wheels were built with {plugin.cuda}{why and ', but '}{why}."
    else:
        notice += ": the wheels do not say which release they were built with."
    completed = replace(request, gpu=replace(request.gpu, cuda=version))
    return completed, [Finding("version-resolved", "note", notice, "")]


def choose_release(
    major: int, plugin: Plugin, gpus: Collection[int], caps: Collection[str]
) -> tuple[str, str]:
    """The plugin's own CUDA, or the next that suits it and the GPUs, with the reason for that."""
    nvidia = tables.nvidia()
    least = max(
        filter(None, (plugin.cuda, _runtime_floor(plugin))), key=numbers, default=str(major)
    )
    rows = [r for r in nvidia.cuda if numbers(r.version)[0] == major]
    rows = [row for row in reversed(rows) if not is_older(row.version, least)]
    if plugin.cuda:
        rows.sort(key=lambda row: (numbers(row.version)[:2], not row.wheels))
    if not rows:  # newer than the tables
        return (f"{least}.0" if "." in least else least), ""

    def objections(row: NvidiaRelease) -> dict[str, bool]:
        _, replaced = requirements.cuda_runtime(Cuda(row.version), nvidia, plugin.declared, caps)
        return {
            "that cannot compile for this GPU": not set(gpus) <= set(row.compute),
            "they require newer packages than that has": bool(replaced),
            "its cuBLAS can corrupt data on a B200 and its like": may_corrupt_data(
                row.version, gpus, nvidia
            ),
        }

    best = min(rows, key=lambda row: list(objections(row).values()))
    if series_of(best.version) == series_of(rows[0].version):
        return best.version, ""
    avoided = (why for why, holds in objections(rows[0]).items() if holds > objections(best)[why])
    return best.version, next(avoided)


def _runtime_floor(plugin: Plugin) -> str | None:
    """The oldest X.Y of CUDA's runtime that the plugin's metadata allows."""
    floors = (
        series_of(bound.version)
        for requirement in map(Requirement, plugin.declared)
        if requirement.name.startswith("nvidia-cuda-runtime")
        for bound in requirement.specifier
        if bound.operator in (">=", "==", "~=")
    )
    return max(floors, key=numbers, default=None)


def _expected_plugin(checkout: Checkout | None, major: int) -> Plugin:
    known = checkout and known_release(tables.releases(), checkout.jaxlib_version)
    defaults = known.checkout.defaults if known else ()
    built = (d.cuda for d in defaults if d.cuda and numbers(d.cuda)[0] == major)
    return Plugin(next(map(series_of, built), None))


def _check_typed(typed: str, plugin: Plugin | None) -> list[Finding]:
    if not (plugin and plugin.cuda and is_older(typed, plugin.cuda)):
        return []
    notice = (
        f"The published wheels were built with CUDA {plugin.cuda}, which is newer than {typed}."
    )
    remedy = f"pass --cuda={numbers(typed)[0]} to take the version from the wheels."
    return [Finding("older-than-built", "warning", notice, remedy)]
