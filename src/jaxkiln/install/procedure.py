"""The steps of `install` and `purge`, which are shown, confirmed, run and checked."""

import logging
from dataclasses import dataclass, field
from pathlib import Path

from jaxkiln.compat.host_rules import cudnn_serves
from jaxkiln.config import paths
from jaxkiln.diagnose import examine
from jaxkiln.install.apt import Apt
from jaxkiln.install.dnf import Dnf
from jaxkiln.install.releases import Item
from jaxkiln.install.target import Manager, Step, Target
from jaxkiln.model.findings import Finding
from jaxkiln.model.machine import InstalledCudnn
from jaxkiln.model.versions import starts_with
from jaxkiln.util.errors import HostError, InputError, KilnError, StepError

log = logging.getLogger(__name__)


@dataclass
class Procedure:
    """The steps of one `install` or `purge`. They fill in `findings` and `changed` as they run."""

    target: Target
    findings: list[Finding]
    steps: list[Step] = field(default_factory=list)
    checks: list[Step] = field(default_factory=list)  # they change nothing, and so need no consent
    licences: list[str] = field(default_factory=list)
    folders: dict[str, Path] = field(default_factory=dict)
    changed: list[str] = field(default_factory=list)

    def carry_out(self) -> None:
        """Run the steps and then the checks, getting root first if any needs it."""
        steps = [*self.steps, *self.checks]
        if any(step.as_root for step in steps):
            self.target.require_root()
        for number, step in enumerate(steps, 1):
            log.info("[%d/%d] %s", number, len(steps), step.what)
            step.act()


def open_target(root: Path | None, task: str) -> Target:
    """The system at `root` (by default this one), with a new log file for the task."""
    log_file = paths.new_log(task)

    def explain(summary: str, start: int) -> KilnError:
        remedy = f"correct what the log reports, then run `{task}` again to resume."
        cause = f"{task}-failed"
        return examine.explain(log_file, summary=summary, cause=cause, remedy=remedy, start=start)

    return Target(root or Path("/"), log_file, explain)


def manager_for(method: str, target: Target) -> Manager:
    return Apt(target) if method == "deb" else Dnf(target)


def missing_manager_error(method: str, target: Target) -> KilnError | None:
    program = "apt-get" if method == "deb" else "dnf"
    if target.has_program(program):
        return None
    if target.is_chroot:
        problem = f"{target.root} is not the root of a system with {program}."
        remedy = (
            "give --root a chroot, or add --method=redist to assemble a toolkit in that folder."
        )
        return InputError("bad-setting", problem, remedy=remedy)
    remedy = "drop --distro and --method, or use --method=redist."
    return HostError("tool-missing", f"This system has no {program}.", remedy=remedy)


def verification_error(problem: str) -> StepError:
    return StepError("install-not-verified", problem, remedy="run `purge`, then `install` again.")


def require_nvcc(item: Item, folder: Path, version: str | None) -> None:
    if version is None:
        raise verification_error(
            f"{item.title} is in place, but {folder / 'bin/nvcc'} does not run."
        )
    if not starts_with(version, item.series):
        raise verification_error(
            f"{folder / 'bin/nvcc'} is version {version}, which does not match {item.title}."
        )


def check_cudnn(item: Item, found: InstalledCudnn | None) -> list[Finding]:
    if found is None or found.version is None or not found.has_headers:
        notice = f"{item.title} is in place, but no header was found that gives its version."
        remedy = "a build with --toolkit=local needs cuDNN's development files."
        return [Finding("cuda-files-not-found", "warning", notice, remedy)]
    if not cudnn_serves(item.version, found.version):
        raise verification_error(
            f"The cuDNN in {found.path} is {found.version}, and not {item.version}."
        )
    return []
