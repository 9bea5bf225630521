"""purge: removing what the receipts list, and nothing else."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from jaxkiln.config import tables
from jaxkiln.host.receipts import Ledger, Receipt, read_receipts
from jaxkiln.install import redist
from jaxkiln.install.packages import removable
from jaxkiln.install.procedure import Procedure, manager_for, open_target
from jaxkiln.install.releases import InstallRequest
from jaxkiln.install.target import Manager, Step
from jaxkiln.model.findings import Finding
from jaxkiln.model.versions import find_release, starts_with
from jaxkiln.util.errors import StepError


def plan_purge(install_request: InstallRequest) -> Procedure:
    procedure = Procedure(open_target(install_request.root, "purge"), [])
    chosen, target = (
        [r for r in read_receipts() if _is_selected(r, install_request)],
        procedure.target,
    )
    for receipt in (r for r in chosen if r.folder):
        act = partial(_remove_folder, procedure, receipt)
        procedure.steps.append(Step(f"Delete the files unpacked into {receipt.folder}", act))
    for receipt in (r for r in chosen if r.method == "runfile"):
        act, argv = partial(_uninstall, procedure, receipt), ("nvidia-uninstall", "--silent")
        procedure.steps.append(Step("Remove the driver", act, target.shown(*argv), as_root=True))
    for method in ("deb", "rpm"):
        if receipts := [receipt for receipt in chosen if receipt.method == method]:
            manager = manager_for(method, target)
            recorded, installed = _packages(receipts), manager.installed()
            names = removable(recorded, installed) if installed else recorded
            act = partial(_remove_packages, procedure, manager, receipts)
            shown = target.shown(*manager.remove_argv, *names) if names else ()
            procedure.steps.append(Step("Remove the packages", act, shown, as_root=True))
            files = [name for r in receipts for name in r.files if target.path(name).exists()]
            act = partial(_remove_files, procedure, receipts)
            shown = target.shown("rm", "-f", *files) if files else ()
            procedure.steps.append(Step("Remove the keys and sources", act, shown, as_root=True))
    return procedure


def _is_selected(receipt: Receipt, install_request: InstallRequest) -> bool:
    """True if the request covers the receipt.

    With no version and no --driver, it covers everything installed in that root.
    """
    request = install_request.request
    is_here = receipt.root == str(install_request.root or "/") or (
        install_request.root is None and receipt.folder
    )
    if not is_here or request.installers.method not in (None, receipt.method):
        return False
    if receipt.product == "driver":
        return install_request.driver is not None or not install_request.named
    if not install_request.named:
        return install_request.driver is None
    typed = request.gpu.cuda if receipt.product == "cuda" else request.gpu.cudnn
    if receipt.product not in install_request.named or typed is None:
        return False
    release = find_release(getattr(tables.nvidia(), receipt.product), typed)
    return starts_with(receipt.version, typed) or bool(
        release and release.version == receipt.version
    )


def _packages(receipts: Sequence[Receipt]) -> list[str]:
    return sorted({name for receipt in receipts for name in receipt.packages})


def _remove_folder(procedure: Procedure, receipt: Receipt) -> None:
    folder = Path(receipt.folder or "")
    if redist.remove_unpacked(folder):
        procedure.changed.append(str(folder))
    else:
        notice = f"{folder} stays, because it holds files that jaxkiln did not put there."
        procedure.findings.append(Finding("files-kept", "note", notice, ""))
    Ledger(receipt).forget()


def _uninstall(procedure: Procedure, receipt: Receipt) -> None:
    if procedure.target.has_program("nvidia-uninstall"):
        procedure.target.run("nvidia-uninstall", "--silent")
        procedure.changed.append(receipt.version)
    _remove_files(procedure, [receipt])


def _remove_packages(procedure: Procedure, manager: Manager, receipts: Sequence[Receipt]) -> None:
    recorded, installed = _packages(receipts), manager.installed()
    if not installed and procedure.target.has_program(program := manager.remove_argv[0]):
        # Treating this as an empty system would drop the receipts without removing anything.
        problem = f"{program} cannot list the installed packages."
        raise StepError("purge-failed", problem, remedy="repair its database, then purge again.")
    to_remove = removable(recorded, installed)
    for receipt in receipts:
        Ledger(receipt).add()  # mark it incomplete, in case the purge is interrupted
    if to_remove:
        manager.remove(to_remove)
        procedure.changed += to_remove
    kept = [name for name in recorded if name in installed and name not in to_remove]
    for receipt in receipts:
        still_here = [name for name in receipt.packages if name in kept]
        Ledger(receipt).keep_only(packages=still_here, files=receipt.files)
    if kept:
        notice = f"These stay, since other packages need them: {', '.join(kept)}."
        remedy = "remove the packages that need them, then run `purge` again."
        procedure.findings.append(Finding("packages-kept", "warning", notice, remedy))


def _remove_files(procedure: Procedure, receipts: Sequence[Receipt]) -> None:
    for ledger in map(Ledger, receipts):
        if files := [name for name in ledger.receipt.files if procedure.target.path(name).exists()]:
            procedure.target.run("rm", "-f", *files)
            procedure.changed += files
        if ledger.receipt.packages:
            ledger.keep_only(packages=ledger.receipt.packages, files=())
        else:
            ledger.forget()
