"""Checking a build against this host's driver and GPUs."""

from collections.abc import Iterator

from jaxkiln.compat.combinations import valid
from jaxkiln.compat.rules import CompatContext
from jaxkiln.model.findings import Finding
from jaxkiln.model.machine import Cuda, Driver
from jaxkiln.model.table_rows import Nvidia
from jaxkiln.model.versions import (
    capability_number,
    dotted,
    is_older,
    nearest,
    numbers,
    release_or_same_series,
    runs_on,
    series_of,
)


def check_driver(cuda: Cuda, context: CompatContext, driver: Driver) -> Iterator[Finding]:
    """Check the driver's version. Too old is an error only if the wheels are for this host."""
    version, floors = driver.version, context.nvidia.driver_floors
    release = release_or_same_series(context.nvidia.cuda, cuda.version)
    if version is None or release is None:
        return
    floor = floors.get(cuda.major) or str(release.branch)
    if is_older(version, floor):
        runs = [
            choice
            for choice in valid("cuda", cuda, context)
            if not is_older(version, floors.get(numbers(choice)[0], floor))
        ]
        older = "".join(f", or pass --cuda={choice}" for choice in nearest(cuda.version, runs)[:1])
        yield Finding(
            "driver-too-old",
            "error" if context.gpus_from_host else "warning",
            f"CUDA {cuda.version} needs driver {floor} or later, and this host has {version}.",
            f"upgrade the driver{older}. For another machine, name its GPU with --compute.",
        )
    elif release.branch and numbers(version)[0] < release.branch:
        yield Finding(
            "driver-older-than-toolkit",
            "warning",
            f"Driver {version} runs CUDA {cuda.version}, but cannot compile that release's PTX.",
            f"keep this GPU's own capability in --compute, or upgrade to driver {release.branch}.",
        )


def check_gpus_served(cuda: Cuda, driver: Driver) -> Iterator[Finding]:
    """Warn about each GPU of this host that the wheels will have no code for."""
    for number in map(capability_number, driver.capabilities):
        if cuda.compute and not any(runs_on(target, number) for target in cuda.compute):
            yield Finding(
                "no-kernel-image",
                "warning",
                f"Wheels for {','.join(cuda.compute)} will not run on this host's sm_{number}.",
                f"add {dotted(number)} to --compute, unless they are for another machine.",
            )


def check_gpu_support(driver: Driver, nvidia: Nvidia) -> Iterator[Finding]:
    """Note each GPU that newer drivers and CUDA releases no longer support."""
    for gpu in driver.gpus:
        row = nvidia.capabilities.get(gpu.capability or 0)
        if row and row.last_branch:
            fitting = [r.version for r in nvidia.cuda if row.number in r.compute]
            yield Finding(
                "gpu-support-ends",
                "note",
                f"{gpu.name} is {row.architecture}: support ends at driver {row.last_branch} and "
                f"CUDA {series_of(fitting[-1])}.",
                f"do not upgrade past those; `versions --gpu={dotted(row.number)}` has details.",
            )
