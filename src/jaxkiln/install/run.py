"""install: the steps for an order."""

from functools import partial
from pathlib import Path

from jaxkiln.config import paths, tables
from jaxkiln.host import toolkits
from jaxkiln.host.receipts import Ledger, Receipt
from jaxkiln.install import redist
from jaxkiln.install.driver import check_driver_order, driver_steps
from jaxkiln.install.fetch import Fetcher, target_system
from jaxkiln.install.local_repositories import Packaged
from jaxkiln.install.procedure import (
    Procedure,
    check_cudnn,
    missing_manager,
    open_target,
    require_nvcc,
)
from jaxkiln.install.releases import InstallRequest, Item, distro_of
from jaxkiln.install.target import Step
from jaxkiln.model.findings import Finding, refusal
from jaxkiln.util.errors import InputError
from jaxkiln.util.files import require_space

_UNPACKED_PER_BYTE = 3  # an estimate


def plan_install(order: InstallRequest, *, dry_run: bool) -> tuple[Procedure, Fetcher]:
    """Nothing is changed or downloaded until the procedure is carried out."""
    in_folder = order.request.installers.method == "redist"
    chroot = None if in_folder or order.root == Path("/") else order.root
    if chroot and not (chroot / "etc").is_dir() and not dry_run:
        remedy = (
            "give --root a chroot, or add --method=redist to assemble a toolkit in that folder."
        )
        raise InputError("bad-setting", f"{chroot} is not the root of a system.", remedy=remedy)
    system = target_system(chroot)
    fetcher = Fetcher.for_order(order, system)
    if error := refusal(*check_driver_order(order, fetcher, system)):
        raise error
    procedure = Procedure(open_target(chroot, "install"), fetcher.findings)
    if in_folder:
        for item in fetcher.items:
            _assemble(procedure, fetcher, item, order.root or paths.home().toolkits)
        return procedure, fetcher

    if error := missing_manager(fetcher.platform.method, procedure.target):
        if not dry_run:
            raise error
        procedure.findings.append(Finding.of(error))
    own, asked = distro_of(system.os_release, tables.installers()), fetcher.platform.distro
    if own and own != asked:
        notice = f"These installers are for {asked}, and the system is {own}."
        procedure.findings.append(Finding("distro-differs", "warning", notice, "drop --distro."))
    packaged = Packaged(procedure, fetcher, system)
    # The toolkit comes first: installing it can replace a driver.
    packaged.plan(needs_cuda_repository=order.driver is not None and "/" not in order.driver)
    if order.driver is not None:
        driver_steps(order.driver, packaged, system)
    return procedure, fetcher


def _assemble(procedure: Procedure, fetcher: Fetcher, item: Item, parent: Path) -> None:
    variant = f"-cuda{item.cuda_major}" if item.product == "cudnn" else ""
    folder = procedure.folders[item.product] = parent / f"{item.product}-{item.version}{variant}"
    redist.check_place(folder)
    ledger = Ledger(
        Receipt(
            product=item.product,
            version=item.version,
            cuda_major=item.cuda_major,
            method="redist",
            root=str(parent),
            folder=str(folder),
        )
    )

    def check() -> None:
        if item.product == "cuda":
            toolkit = toolkits.inspect_cuda(folder)
            require_nvcc(item, folder, toolkit.nvcc if toolkit else None)
        else:
            procedure.findings += check_cudnn(item, toolkits.inspect_cudnn(folder))
        ledger.complete()

    procedure.checks.append(Step(f"Check {item.title} in {folder}", check))
    if not redist.is_whole(folder):
        procedure.licences.append(item.product)
        act = partial(_unpack, procedure, fetcher, item, ledger, folder)
        procedure.steps.append(Step(f"Fetch {item.title} and unpack it into {folder}", act))


def _unpack(
    procedure: Procedure, fetcher: Fetcher, item: Item, ledger: Ledger, folder: Path
) -> None:
    archives = fetcher.fetch(item)
    size = _UNPACKED_PER_BYTE * sum(archive.stat().st_size for archive in archives)
    require_space(
        folder, size, item.title, "free some space, or choose another folder with --root."
    )
    ledger.add()
    redist.assemble(archives, folder)
    procedure.changed.append(str(folder))
