"""Checks for building on a Jetson, based on its module and its JetPack version."""

from collections.abc import Iterator

from jaxkiln.model.checkout import Checkout, Feature
from jaxkiln.model.findings import Finding
from jaxkiln.model.machine import Cuda, Driver, Gpu, Resources, System
from jaxkiln.model.table_rows import JetPack, Jetsons
from jaxkiln.model.versions import is_older, numbers

_SWAP_GIB = 16


def jetpack_of(system: System, known: Jetsons) -> JetPack | None:
    """The JetPack for the system's L4T version. None if it has none, or one not in our table."""
    l4t = numbers(system.l4t or "")
    rows = (row for row in known.jetpacks if l4t[:1] == numbers(row.l4t)[:1])
    return max(
        (r for r in rows if numbers(r.l4t) <= l4t), key=lambda r: numbers(r.l4t), default=None
    )


def driver_of(system: System, known: Jetsons, reported: Driver) -> Driver:
    """Identify the GPU from the Jetson module, since nvidia-smi is missing or reports little."""
    module = next((row for row in known.modules if row.soc == system.soc), None)
    return (
        Driver(gpus=(Gpu(system.model or module.name, module.capability, None),))
        if module
        else reported
    )


def check_build(
    jetpack: JetPack, checkout: Checkout, cuda: Cuda, *, prebuilt: bool
) -> Iterator[Finding]:
    """Check the build's JAX and CUDA versions against what the JetPack supports."""
    name = f"JetPack {jetpack.version}"
    if prebuilt and not jetpack.sbsa:
        problem = "The published aarch64 wheels are for ARM servers, and fail on a Jetson's GPU."
        yield Finding("no-kernel-image", "error", problem, "")
    if jetpack.newest_cuda and is_older(jetpack.newest_cuda, cuda.version):
        problem = f"{name} runs CUDA up to {jetpack.newest_cuda}, not {cuda.series}."
        yield Finding("jetpack-cuda-mismatch", "error", problem, "upgrade JetPack.")
    elif cuda.series != jetpack.cuda:
        notice = f"{name} comes with CUDA {jetpack.cuda}, and this build is for {cuda.series}."
        remedy = f"install NVIDIA's CUDA {cuda.series} upgrade package for Jetson."
        yield Finding("jetpack-cuda-mismatch", "warning", notice, remedy)
    elif checkout.project == "jax" and is_older(
        jetpack.newest_jaxlib or "", checkout.jaxlib_version
    ):
        notice = f"{checkout.title} asks for a newer CUDA or cuDNN than {name} has."
        yield Finding("jetpack-too-old", "warning", notice, "upgrade JetPack.")


def describe(system: System, jetpack: JetPack | None) -> Finding:
    """A note that names the Jetson, its JetPack, and the newest JAX for its CUDA and cuDNN."""
    name = system.model or "Jetson"
    if jetpack is None:
        notice = f"This is a {name}, with L4T {system.l4t or 'of an unknown version'}."
        return Finding("jetson", "note", notice, "set --cuda and --cudnn to JetPack's versions.")
    notice = (
        f"This is a {name} with JetPack {jetpack.version}: CUDA {jetpack.cuda}, "
        f"cuDNN {jetpack.cudnn} and its own driver."
    )
    newest = f"the newest JAX that supports those is {jetpack.newest_jax}."
    return Finding(
        "jetson", "note", notice, newest if jetpack.newest_jax else "any current JAX will do."
    )


def check_memory(resources: Resources, checkout: Checkout | None) -> Iterator[Finding]:
    """Warn if memory and swap are small, and suggest cross-compiling where JAX supports it."""
    if resources.swap_gib + resources.memory_gib < 1.5 * _SWAP_GIB:
        zram_gib = resources.zram_gib
        zram = f"; {zram_gib:.0f} GiB of zram also uses that memory" if zram_gib else ""
        yield Finding(
            "jetson-swap",
            "warning",
            f"The CPU and the GPU share {resources.memory_gib:.0f} GiB, with "
            f"{resources.swap_gib:.0f} GiB of swap on disk{zram}.",
            f"add a swap file of {_SWAP_GIB} GiB, on an SSD if you can; `systemctl disable "
            "nvzramconfig`; and stop the desktop with `systemctl isolate multi-user.target`.",
        )
    if checkout and checkout.features & {Feature.CROSS_AARCH64, Feature.CROSS_ARM64}:
        notice = "This JAX can cross-compile its CPU wheels on an x86-64 Linux host."
        yield Finding(
            "cross-compile", "note", notice, "there, run `build --cpu --target=linux-aarch64`."
        )
