"""Installing CUDA and cuDNN from their local repositories."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from jaxkiln.compat.host_rules import cudnn_serves
from jaxkiln.host import toolkits
from jaxkiln.host.receipts import Ledger, Receipt, read_receipts
from jaxkiln.install import packages, procedure
from jaxkiln.install.apt import Apt
from jaxkiln.install.fetch import Fetcher
from jaxkiln.install.procedure import Procedure, manager_for
from jaxkiln.install.releases import Item
from jaxkiln.install.target import Repository, Step
from jaxkiln.model.findings import Finding
from jaxkiln.model.machine import System
from jaxkiln.model.versions import series_of
from jaxkiln.util.errors import StepError
from jaxkiln.util.files import require_space

_SPACE_PER_BYTE = 4  # an estimate: a copy of the file, its repository, and the packages unpacked


class PackageInstaller:
    """Plans and runs the steps that install with apt or dnf."""

    def __init__(self, procedure: Procedure, fetcher: Fetcher, system: System) -> None:
        self.procedure, self.fetcher, self._system = procedure, fetcher, system
        self.target = procedure.target
        self.manager = manager_for(fetcher.platform.method, self.target)
        self.installed = self.manager.installed()
        self.receipts = [r for r in read_receipts() if r.root == str(self.target.root)]
        self.our_packages = {name for receipt in self.receipts for name in receipt.packages}
        self.repositories: dict[str, Repository] = {}
        self._files: dict[str, Path] = {}
        self._downloads: list[Step] = []

    def plan(self, *, needs_cuda_repository: bool) -> None:
        """Add the steps to the procedure. All downloads come before any change to the system."""
        changes = []
        for item in self.fetcher.items:
            ledger = Ledger(
                Receipt(
                    product=item.product,
                    version=item.version,
                    cuda_major=item.cuda_major,
                    method=self.fetcher.platform.method,
                    root=str(self.target.root),
                )
            )
            is_done = self._is_fully_installed(ledger.receipt) or self._is_preinstalled(item)
            if not is_done or (needs_cuda_repository and item.product == "cuda"):
                changes += self._repository_steps(item, ledger)
            if not is_done:
                self.procedure.licences.append(item.product)
                argv = self.target.shown(
                    *self.manager.install_argv, packages.main_packages(item)[0]
                )
                act = partial(self._install, item, ledger)
                changes.append(Step(f"Install {item.title}", act, argv, as_root=True))
            check = partial(self._check, item, ledger)
            needs_root = self.target.is_chroot and item.product == "cuda"
            self.procedure.checks.append(Step(f"Check {item.title}", check, as_root=needs_root))
            if item.product == "cuda":
                self.procedure.folders["cuda"] = toolkits.usual_place(item.series)
        self.procedure.steps += [*self._downloads, *changes]

    def choose_package(self, product: str, alternatives: Sequence[str]) -> dict[str, str | None]:
        """The first of `alternatives` that the product's repository has, with its version."""
        repository = self.repositories[product]
        for name in alternatives:
            if name in repository.versions:
                return {name: repository.versions[name]}
        raise StepError(
            "package-not-found",
            f"{repository.name} has no package {' or '.join(alternatives)}.",
            remedy="check the versions, and that the mirror serves NVIDIA's own file.",
        )

    def add(self, wanted: Mapping[str, str | None], ledger: Ledger | None, *, driver: bool) -> None:
        """Install the packages, after recording the new ones in `ledger`.

        Unless `driver` is set, refuse an install that would change the driver.
        """
        preview = self.manager.preview(wanted)
        drivers = [name for name in (*preview.new, *preview.replaced) if packages.is_driver(name)]
        if drivers and not driver:
            raise StepError(
                "would-change-driver",
                f"Installing {next(iter(wanted))} would install or replace {', '.join(drivers)}.",
                remedy="use --method=redist, which leaves the system alone.",
            )
        if not_ours := [name for name in preview.replaced if name not in self.our_packages]:
            notice = f"These installed packages will change version: {', '.join(not_ours)}."
            remedy = "`purge` will leave them."
            self.procedure.findings.append(Finding("packages-replaced", "warning", notice, remedy))
        if ledger:
            ledger.add(packages=preview.new)
            self.our_packages |= set(preview.new)
        self.manager.install(wanted)
        self.procedure.changed += [*preview.new, *preview.replaced]
        now = self.manager.installed()
        if unready := [
            name for name in wanted if name in self.repository_packages and not _is_ready(name, now)
        ]:
            raise procedure.verification_error(
                f"The package manager reported success, but {unready[0]} is not installed."
            )

    @property
    def repository_packages(self) -> set[str]:
        return {name for repository in self.repositories.values() for name in repository.versions}

    def _is_fully_installed(self, receipt: Receipt) -> bool:
        return receipt.complete and all(
            _is_ready(name, self.installed) for name in receipt.packages
        )

    def _is_preinstalled(self, item: Item) -> bool:
        """True if someone else installed the item. `install` and `purge` then leave it alone."""
        if any(self._replaces(item, receipt) for receipt in self.receipts):
            return False
        if item.product == "cudnn":
            names = [
                name for name in packages.main_packages(item) if _is_ready(name, self.installed)
            ]
            found = any(cudnn_serves(item.version, self.installed[n].version) for n in names)
        else:  # a toolkit from a .run file and a package of the same X.Y would conflict
            nvcc = self.target.path(str(toolkits.usual_place(item.series))) / "bin/nvcc"
            from_runfile = nvcc.exists() and not any("cuda-nvcc" in n for n in self.installed)
            found = from_runfile or _is_ready(packages.main_packages(item)[0], self.installed)
        if found:
            notice = (
                f"{item.title}, or a compatible one, is present but was not installed by jaxkiln."
            )
            remedy = "it stays as it is, and `purge` will leave it."
            self.procedure.findings.append(Finding("already-installed", "note", notice, remedy))
        return found

    def _replaces(self, item: Item, receipt: Receipt) -> bool:
        """True if the item replaces the receipt's. A system has one toolkit per X.Y, one cuDNN."""
        if receipt.product != item.product or receipt.folder:
            return False
        return item.product == "cudnn" or series_of(receipt.version) == item.series

    def _repository_steps(self, item: Item, ledger: Ledger) -> list[Step]:
        name, manager = self.fetcher.planned(item)[0].name, self.manager
        self._downloads.append(Step(f"Fetch {name}", partial(self._fetch, item)))
        repository = Repository(name, lambda: self._files[item.product], ledger)
        self.repositories[item.product] = repository
        first: list[Step] = []
        if isinstance(manager, Apt) and item.product == "cuda":
            if self.fetcher.platform.distro.startswith("debian"):
                codename = self._system.os_release.get("VERSION_CODENAME", "stable")
                first = manager.contrib_step(ledger, codename)
            elif first := manager.pin_step(ledger, lambda: self._files["pin"]):
                self._downloads.append(Step("Fetch the pin file", self._fetch_pin))
        return [*first, *manager.repository_steps(repository)]

    def _fetch(self, item: Item) -> None:
        self._files[item.product] = self.fetcher.fetch(item)[0]
        size = _SPACE_PER_BYTE * sum(file.stat().st_size for file in self._files.values())
        remedy = "free some space there, or use --method=redist on another disk."
        require_space(self.target.path("/usr/local"), size, "The installation", remedy)

    def _fetch_pin(self) -> None:
        self._files["pin"] = self.fetcher.pin_file()

    def _install(self, item: Item, ledger: Ledger) -> None:
        versions = self.repositories[item.product].versions
        wanted = self.choose_package(item.product, packages.main_packages(item))
        wanted |= {name: versions[name] for name in packages.pinned_with(item) if name in versions}
        for old in self.receipts:
            if self._replaces(item, old) and old.identity != ledger.receipt.identity:
                ledger.add(packages=old.packages, files=old.files)
                Ledger(old).forget()
        self.add(wanted, ledger, driver=False)
        now = self.manager.installed()
        kept = [name for name in ledger.receipt.packages if name in now]
        ledger.keep_only(packages=kept, files=ledger.receipt.files)

    def _check(self, item: Item, ledger: Ledger) -> None:
        if item.product == "cuda":
            folder = toolkits.usual_place(item.series)
            banner = self.target.ask(str(folder / "bin/nvcc"), "--version").text
            procedure.require_nvcc(
                item, self.target.path(str(folder)), toolkits.nvcc_version(banner)
            )
        else:
            found = toolkits.inspect_cudnn(self.target.path("/usr"))
            self.procedure.findings += procedure.check_cudnn(item, found)
        if ledger.receipt.packages or ledger.receipt.files:
            ledger.complete()


def _is_ready(name: str, installed: Mapping[str, packages.Package]) -> bool:
    return name in installed and installed[name].ready
