"""Checking a build against this host's driver and GPUs."""

from collections.abc import Iterable, Iterator

from jaxkiln.compat.rules import CompatContext
from jaxkiln.model.findings import Finding
from jaxkiln.model.kinds import Severity
from jaxkiln.model.machine import Cuda, Driver, ForwardCompat
from jaxkiln.model.table_rows import Nvidia
from jaxkiln.model.versions import (
    capability_number,
    dotted,
    is_older,
    numbers,
    release_or_same_series,
    runs_on,
    series_of,
)

WITHOUT_COMPAT = (
    "take its folder off LD_LIBRARY_PATH, or remove the cuda-compat package, so that the driver's "
    "own libcuda is loaded."
)


def check_driver(cuda: Cuda, context: CompatContext, driver: Driver) -> Iterator[Finding]:
    """Check the driver's version. Too old is an error only if the wheels are for this host."""
    yield from note_hidden_gpus(driver)
    yield from _check_compat(driver)
    if driver.version is None:
        return
    nvidia, severity = context.nvidia, _severity(context)
    for_gpus = gpu_floor(context.capabilities, nvidia)
    # A driver that lists the GPU may be an earlier build of the same branch.
    if for_gpus and is_older(driver.version, for_gpus.partition(".")[0]):
        number = next(n for n in context.capabilities if gpu_floor([n], nvidia) == for_gpus)
        needed = least_driver(cuda.version, context.capabilities, nvidia)
        yield Finding(
            "driver-too-old",
            severity,
            f"A GPU of capability {dotted(number)} with CUDA {cuda.version} needs driver {needed} "
            f"or later, and this host has {driver.version}.",
            "upgrade the driver on the machine that has that GPU.",
        )
        return

    version = usable_version(driver, nvidia) or driver.version
    has = version if version == driver.version else f"{version} through forward compatibility"
    floor, release = (
        cuda_floor(cuda.version, nvidia),
        release_or_same_series(nvidia.cuda, cuda.version),
    )
    can_use_compat = driver.gpus and all(gpu.is_data_centre for gpu in driver.gpus)
    or_compat = f" {compat_advice(cuda.series)}" if can_use_compat else ""
    if floor and is_older(version, floor):
        needed = least_driver(cuda.version, context.capabilities, nvidia)
        yield Finding(
            "driver-too-old",
            severity,
            f"CUDA {cuda.version} needs driver {needed} or later, and this host has {has}.",
            f"upgrade the driver.{or_compat} For another machine, name its GPU with --compute.",
        )
    elif release and release.branch and numbers(version)[0] < release.branch:
        yield Finding(
            "driver-older-than-toolkit",
            "warning",
            f"Driver {has} runs CUDA {cuda.version}, but cannot compile that release's PTX.",
            f"keep this GPU's own capability in --compute, or upgrade to driver {release.branch}."
            f"{or_compat}",
        )


def cuda_floor(cuda: str, nvidia: Nvidia) -> str | None:
    """The oldest driver that runs this CUDA. From CUDA 11 it is the same for a whole major."""
    release = release_or_same_series(nvidia.cuda, cuda)
    branch = str(release.branch) if release and release.branch else None
    return nvidia.driver_floors.get(numbers(cuda)[0], branch)


def gpu_floor(capabilities: Iterable[int], nvidia: Nvidia) -> str | None:
    """The oldest driver that supports GPUs of all these capabilities."""
    rows = filter(None, map(nvidia.capabilities.get, capabilities))
    return max(filter(None, (row.first_driver for row in rows)), key=numbers, default=None)


def least_driver(cuda: str, capabilities: Iterable[int], nvidia: Nvidia) -> str | None:
    """The oldest driver that runs this CUDA on these GPUs."""
    floors = (cuda_floor(cuda, nvidia), gpu_floor(capabilities, nvidia))
    return max(filter(None, floors), key=numbers, default=None)


def usable_version(driver: Driver, nvidia: Nvidia) -> str | None:
    """The version that decides which CUDA runs: cuda-compat's if that works, else the kernel's."""
    compat = driver.forward_compat
    if compat is None or _compat_fault(compat, driver):
        return driver.version
    release = release_or_same_series(nvidia.cuda, compat.cuda) if compat.cuda else None
    by_cuda = release and (release.driver or (release.branch and str(release.branch)))
    return compat.driver or by_cuda or driver.version


def compat_advice(series: str) -> str:
    return (
        f"To keep the driver, install cuda-compat-{series.replace('.', '-')} if it supports that "
        f"driver's branch, and put /usr/local/cuda-{series}/compat first on LD_LIBRARY_PATH."
    )


def describe_compat(compat: ForwardCompat) -> str:
    facts = ("libcuda", compat.driver, compat.cuda and f"for CUDA {compat.cuda}")
    return f"{' '.join(filter(None, facts))} from {compat.path.as_posix()}"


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


def note_hidden_gpus(driver: Driver) -> Iterator[Finding]:
    if not driver.hidden_gpus:
        return
    shown, hidden = (
        ", ".join(dict.fromkeys(gpu.name for gpu in gpus))
        for gpus in (driver.gpus, driver.hidden_gpus)
    )
    start = f"CUDA_VISIBLE_DEVICES={driver.visible_devices!r} hides"
    if driver.gpus:
        count = f"{len(driver.hidden_gpus)} of {len(driver.all_gpus)} GPUs"
        notice = f"{start} {count} ({hidden}), so only the rest count: {shown}."
    else:
        notice = f"{start} every GPU ({hidden}), so this host counts as having none."
    remedy = "unset it, or pass --compute, to build for a hidden GPU."
    yield Finding("gpus-hidden", "note" if driver.gpus else "warning", notice, remedy)


def _severity(context: CompatContext) -> Severity:
    return "error" if context.gpus_from_host else "warning"


def _check_compat(driver: Driver) -> Iterator[Finding]:
    if (compat := driver.forward_compat) is None:
        return
    kernel = f"kernel driver {driver.version}" if driver.version else "JetPack's driver"
    if fault := _compat_fault(compat, driver):
        notice = f"Programs here load {describe_compat(compat)}, on {kernel}, and {fault}."
        yield Finding("driver-library-mismatch", "warning", notice, WITHOUT_COMPAT)
    else:
        notice = f"Forward compatibility is in use: {describe_compat(compat)}, on {kernel}."
        remedy = "run JAX with the same LD_LIBRARY_PATH, or in the same container."
        yield Finding("forward-compat", "note", notice, remedy)


def _compat_fault(compat: ForwardCompat, driver: Driver) -> str | None:
    """Why this libcuda cannot work here, if it cannot."""
    if compat.driver and driver.version and numbers(compat.driver)[0] < numbers(driver.version)[0]:
        return "it is older than that driver"
    if any(brand in gpu.name for gpu in driver.gpus for brand in ("GeForce", "TITAN")):
        return "forward compatibility is only for data-centre GPUs and Jetsons"
    return "the driver rejects it" if compat.works is False else None
