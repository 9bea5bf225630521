"""Installing the driver, which happens only with --driver."""

from functools import partial
from pathlib import Path

from jaxkiln.config import tables
from jaxkiln.host import gpu
from jaxkiln.host.health import check_driver_obstacles
from jaxkiln.host.receipts import Ledger, Receipt
from jaxkiln.install import packages
from jaxkiln.install.fetch import Fetcher
from jaxkiln.install.local_repositories import PackageInstaller
from jaxkiln.install.releases import FIRST_WITHOUT_DRIVER, InstallRequest, Item
from jaxkiln.install.target import Step
from jaxkiln.model.findings import Finding
from jaxkiln.model.machine import System
from jaxkiln.model.versions import numbers, release_or_same_series

_LAST_BRANCH_BEFORE_TURING = 580
_OR_RUNFILE = "or download the driver's .run file and pass --driver=FILE."


def check_driver_request(
    install_request: InstallRequest, fetcher: Fetcher, system: System
) -> tuple[list[Finding], list[Finding]]:
    """Check --driver. Return the problems of the request, and those of this host."""

    def refused(problem: str, remedy: str) -> list[Finding]:
        return [Finding("driver-not-installable", "error", problem, remedy)]

    if install_request.driver is None:
        return [], []
    if system.wsl or fetcher.platform.wsl:
        remedy = "drop --driver, and install NVIDIA's driver on Windows."
        return refused("A Linux driver in WSL would hide Windows' driver.", remedy), []
    if system.jetson:
        return refused("A Jetson's driver is part of JetPack.", "drop --driver."), []
    if fetcher.platform.method == "redist":
        remedy = "drop --driver, or drop --method=redist."
        return refused("--method=redist only unpacks files, and has no driver.", remedy), []
    if "/" in install_request.driver:
        return [], []
    if (cuda := _cuda_item(fetcher)) is None:
        return refused(
            "The driver's packages are in CUDA's repository.", f"add --cuda, {_OR_RUNFILE}"
        ), []
    if install_request.driver:
        return [], []
    if numbers(cuda.version) >= FIRST_WITHOUT_DRIVER:
        remedy = f"name a package from another repository with --driver=NAME, {_OR_RUNFILE}"
        return refused(f"The repository of {cuda.title} has no driver.", remedy), []
    if _branch(cuda) > _LAST_BRANCH_BEFORE_TURING and _is_before_turing(system):
        problem = f"{cuda.title} comes with driver {_branch(cuda)}, which has dropped this GPU."
        return [], refused(problem, f"choose CUDA 12.9 or older, {_OR_RUNFILE}")
    return [], []


def add_driver_steps(asked: str, installer: PackageInstaller, system: System) -> None:
    """Add the steps for --driver. `asked` is a package, a .run file, or "" to choose a package."""
    procedure, target, cuda = installer.procedure, installer.target, _cuda_item(installer.fetcher)
    is_runfile = "/" in asked
    names: tuple[str, ...] = (asked,)
    if cuda and not asked:
        names = packages.driver_packages(_branch(cuda), before_turing=_is_before_turing(system))
    ledger = Ledger(
        Receipt(
            product="driver",
            version=Path(asked).name if is_runfile else names[0],
            cuda_major=0,
            method="runfile" if is_runfile else installer.fetcher.platform.method,
            root=str(target.root),
        )
    )
    # Write no receipt if the user already had a driver, so that `purge` never removes it.
    is_preinstalled = not any(receipt.product == "driver" for receipt in installer.receipts) and (
        any(map(packages.is_driver, installer.installed)) or target.has_program("nvidia-smi")
    )
    if is_preinstalled:
        notice = "There is a driver already, so `purge` will leave this one in place."
        procedure.findings.append(Finding("already-installed", "note", notice, ""))
    if is_runfile and ledger.receipt.complete and target.has_program("nvidia-uninstall"):
        return
    record = None if is_preinstalled else ledger
    argv: tuple[str, ...]
    if is_runfile:
        act = partial(_install_runfile, installer, Path(asked), record)
        argv = ("sh", asked, "--silent")
    else:
        act = partial(_install_package, installer, names, record, is_named=bool(asked))
        argv = (*installer.manager.install_argv, names[0])
    procedure.licences.append("driver")
    procedure.steps.append(Step("Install the driver", act, target.shown(*argv), as_root=True))
    procedure.findings += check_driver_obstacles(system, driver_works=False)
    procedure.findings.append(
        Finding(
            "reboot-needed", "note", "A new driver loads at the next boot.", "then run `doctor`."
        )
    )


def _install_package(
    installer: PackageInstaller, names: tuple[str, ...], ledger: Ledger | None, *, is_named: bool
) -> None:
    from_anywhere: dict[str, str | None] = {names[0]: None}
    wanted = from_anywhere if is_named else installer.choose_package("cuda", names)
    package = next(iter(wanted))
    wanted |= dict.fromkeys(installer.manager.for_driver(package))
    installer.add(wanted, ledger, driver=True)
    if not any(
        packages.is_driver(name) for name in installer.manager.installed() if name != package
    ):
        notice = f"{package} is installed, but it brought no other package of the driver."
        remedy = f"if nvidia-smi fails after a reboot, pass --driver=nvidia-open, {_OR_RUNFILE}"
        installer.procedure.findings.append(Finding("driver-missing", "warning", notice, remedy))
    if ledger:
        ledger.complete()


def _install_runfile(installer: PackageInstaller, file: Path, ledger: Ledger | None) -> None:
    if ledger:
        ledger.add(files=installer.target.scratch_files(file))
    with installer.target.visible(file) as name:
        installer.target.run("sh", name, "--silent")
    installer.procedure.changed.append(file.name)
    if ledger:
        ledger.complete()


def _cuda_item(fetcher: Fetcher) -> Item | None:
    return next((item for item in fetcher.items if item.product == "cuda"), None)


def _branch(cuda: Item) -> int:
    release = release_or_same_series(tables.nvidia().cuda, cuda.version)
    return (release and release.branch) or 0


def _is_before_turing(system: System) -> bool:
    return packages.is_before_turing(system, gpu.read_driver())
