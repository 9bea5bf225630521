"""Host checks for `doctor` that do not depend on any one build setting."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from jaxkiln.bazel.watch import LEAST_DISK_GIB
from jaxkiln.host.jobs import DISK_GIB, GIB_FOR_ONE_JOB
from jaxkiln.model.findings import Finding
from jaxkiln.model.machine import Driver, InstalledCuda, Resources, System


def check_gpu(system: System, driver: Driver) -> Iterator[Finding]:
    """Check the GPU and its driver. Nothing is an error, since building needs no GPU."""
    works = bool(driver.all_gpus)
    if system.wsl:
        remedy = "install the NVIDIA driver on Windows only; inside WSL, only the toolkit."
        yield Finding("wsl", "note", "This is WSL, which uses Windows' GPU driver.", remedy)
    yield from check_driver_obstacles(system, driver_works=works)
    if works or driver.trouble or system.jetson:
        return
    if system.pci_gpus and not system.wsl:
        notice = "There is an NVIDIA GPU on the PCI bus, but no nvidia-smi."
        remedy = "run `install --driver`; in a container, start it with `--gpus all`."
        yield Finding("driver-missing", "warning", notice, remedy)
    else:
        notice = "There is no nvidia-smi, and no NVIDIA GPU was found."
        remedy = "you can build here with --compute; testing the wheels needs a machine with a GPU."
        yield Finding("no-gpu", "warning", notice, remedy)


def check_driver_obstacles(system: System, *, driver_works: bool) -> Iterator[Finding]:
    """Report nouveau and Secure Boot, which can stop NVIDIA's driver from loading."""
    if system.nouveau:
        yield Finding(
            "nouveau-loaded",
            "warning",
            "The nouveau module is loaded, and blocks NVIDIA's driver from using the GPU.",
            "put `blacklist nouveau` into /etc/modprobe.d, rebuild the initramfs and reboot.",
        )
    if system.secure_boot:
        yield Finding(
            "secure-boot",
            "note" if driver_works else "warning",
            "Secure Boot is on: the kernel refuses a driver module whose key is not enrolled.",
            "after installing a driver, run `mokutil --import /var/lib/dkms/mok.pub` (on Ubuntu, "
            "/var/lib/shim-signed/mok/MOK.der), and confirm at the console when you reboot.",
        )


def check_toolkits(toolkits: Sequence[InstalledCuda]) -> Iterator[Finding]:
    for toolkit in (t for t in toolkits if not t.on_path):
        yield Finding(
            "toolkit-not-on-path",
            "note",
            f"CUDA {toolkit.series} in {toolkit.path} is not on PATH; jaxkiln still finds it.",
            f"for your own use: export PATH={toolkit.path / 'bin'}:$PATH",
        )


def check_resources(resources: Resources, home: str) -> Iterator[Finding]:
    """Check that memory, swap and disk are enough for a build from source."""
    free, swap = resources.available_gib, resources.swap_gib
    if free < GIB_FOR_ONE_JOB:
        where = "raise the container's limit" if resources.limit_gib else "close other programs"
        notice = f"{free:.1f} GiB of memory is available; one compiler and Bazel may need more."
        yield Finding("low-memory", "warning", notice, f"{where}, or add swap.")
    if not swap and free < 2 * GIB_FOR_ONE_JOB:
        notice = "There is no free swap, so a large compile is killed rather than slowed."
        yield Finding("no-swap", "note", notice, "add a swap file of 8 GiB or more.")
    for finding in check_disk(resources, home):
        is_full = resources.disk_free_gib < LEAST_DISK_GIB
        yield replace(finding, cause="disk-full", severity="error") if is_full else finding


def check_disk(resources: Resources, home: str) -> Iterator[Finding]:
    if (disk := resources.disk_free_gib) < DISK_GIB:
        notice = f"{disk:.1f} GiB is free for {home}; a first build can take {DISK_GIB} GiB."
        place = resources.roomier_disk or "a larger disk"
        remedy = f"free some space, or set JAXKILN_HOME to a folder on {place}."
        yield Finding("disk-low", "warning", notice, remedy)
