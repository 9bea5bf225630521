"""install: planning the steps that install CUDA, cuDNN and the driver."""

from functools import partial
from pathlib import Path

from jaxkiln.config import paths, tables
from jaxkiln.host import toolkits
from jaxkiln.host.receipts import Ledger, Receipt
from jaxkiln.install import redist
from jaxkiln.install.driver import add_driver_steps, check_driver_request
from jaxkiln.install.fetch import Fetcher, target_system
from jaxkiln.install.local_repositories import PackageInstaller
from jaxkiln.install.procedure import (
    Procedure,
    check_cudnn,
    missing_manager_error,
    open_target,
    require_nvcc,
)
from jaxkiln.install.releases import InstallRequest, Item, distro_of
from jaxkiln.install.target import Step
from jaxkiln.model.findings import Finding, combined_error
from jaxkiln.util.errors import InputError
from jaxkiln.util.files import require_space

_UNPACKED_PER_BYTE = 3  # an estimate


def plan_install(install_request: InstallRequest, *, dry_run: bool) -> tuple[Procedure, Fetcher]:
    """Plan the install. Nothing is changed or downloaded until the procedure is carried out."""
    in_folder = install_request.request.installers.method == "redist"
    chroot = None if in_folder or install_request.root == Path("/") else install_request.root
    if chroot and not (chroot / "etc").is_dir() and not dry_run:
        remedy = (
            "give --root a chroot, or add --method=redist to assemble a toolkit in that folder."
        )
        raise InputError("bad-setting", f"{chroot} is not the root of a system.", remedy=remedy)
    system = target_system(chroot)
    fetcher = Fetcher.for_request(install_request, system)
    if error := combined_error(*check_driver_request(install_request, fetcher, system)):
        raise error
    procedure = Procedure(open_target(chroot, "install"), fetcher.findings)
    if in_folder:
        for item in fetcher.items:
            _add_redist_steps(
                procedure, fetcher, item, install_request.root or paths.home().toolkits
            )
        return procedure, fetcher

    if error := missing_manager_error(fetcher.platform.method, procedure.target):
        if not dry_run:
            raise error
        procedure.findings.append(Finding.of(error))
    actual, asked = distro_of(system.os_release, tables.installers()), fetcher.platform.distro
    if actual and actual != asked:
        notice = f"These installers are for {asked}, and the system is {actual}."
        procedure.findings.append(Finding("distro-differs", "warning", notice, "drop --distro."))
    installer = PackageInstaller(procedure, fetcher, system)
    # The toolkit comes first: installing it can replace a driver.
    installer.plan(
        needs_cuda_repository=install_request.driver is not None
        and "/" not in install_request.driver
    )
    if install_request.driver is not None:
        add_driver_steps(install_request.driver, installer, system)
    return procedure, fetcher


def _add_redist_steps(procedure: Procedure, fetcher: Fetcher, item: Item, parent: Path) -> None:
    variant = f"-cuda{item.cuda_major}" if item.product == "cudnn" else ""
    folder = procedure.folders[item.product] = parent / f"{item.product}-{item.version}{variant}"
    redist.check_destination(folder)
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
    if not redist.is_complete(folder):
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
