"""Made-up hosts, and preflight on them without a process."""

from dataclasses import replace
from functools import cache
from pathlib import Path

from jaxkiln.build.preflight import apply_rules
from jaxkiln.build.remedies import preflight
from jaxkiln.config import paths, tables
from jaxkiln.config.loading import load_request
from jaxkiln.host.host_file import read_host_file
from jaxkiln.host.probes import Recorded
from jaxkiln.model.machine import Compiler, Gpu, InstalledCuda, InstalledCudnn
from jaxkiln.source import revision
from jaxkiln.upstream.releases import release_number

RELEASES = [
    version
    for release in tables.releases()
    if (version := release_number(release.tag or "")) and release.checkout.era
]


@cache
def shipped(name):
    return read_host_file(paths.bundled("configs", "hosts", f"{name}.json"))


def with_software(machine, **changes):
    return replace(machine, software=replace(machine.software, **changes))


def host(
    *,
    name=None,
    platform="linux-x86_64",
    capability=86,
    driver="550.127.05",
    clang="18.1.8",
    gcc="12.2.0",
    glibc="2.36",
    toolkit="12.4.99",
    cudnn="9.5.1",
):
    if name:
        return shipped(name)
    machine = with_software(
        shipped("debian-rtx3060"),
        platform=platform,
        driver=driver,
        gpus=(Gpu("NVIDIA GPU", capability, None),) if capability else (),
        compilers=(
            Compiler("clang", Path("/usr/bin/clang"), clang),
            Compiler("gcc", Path("/usr/bin/gcc"), gcc),
        ),
        toolkits=(InstalledCuda(Path("/usr/local/cuda"), toolkit, True),) if toolkit else (),
        cudnn=(InstalledCudnn(Path("/usr"), cudnn, True),) if cudnn else (),
    )
    return replace(machine, system=replace(machine.system, glibc=glibc))


def checked(flags, machine, touched=()):
    request = load_request({"profile": "default", **flags})
    return preflight(request, revision.look_up(request), Recorded(machine), touched)


def check(flags, machine, touched=()):
    return checked(flags, machine, touched).problems.all


def check_without_remedies(flags, machine, touched=()):
    request = load_request({"profile": "default", **flags})
    return apply_rules(request, revision.look_up(request), Recorded(machine), touched).problems.all
