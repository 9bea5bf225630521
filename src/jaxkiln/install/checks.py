"""Whether what was installed is what was asked for."""

from pathlib import Path

from jaxkiln.compat.host_rules import cudnn_serves
from jaxkiln.install.releases import Item
from jaxkiln.model.common import Finding
from jaxkiln.model.machine import InstalledCudnn
from jaxkiln.model.versions import starts_with
from jaxkiln.util.errors import StepError


def failed(problem: str) -> StepError:
    return StepError("install-not-verified", problem, remedy="run `purge`, then `install` again.")


def require_nvcc(item: Item, folder: Path, version: str | None) -> None:
    if version is None:
        raise failed(f"{item.title} is in place, but {folder / 'bin/nvcc'} does not run.")
    if not starts_with(version, item.series):
        raise failed(f"{folder / 'bin/nvcc'} is version {version}, and not that of {item.title}.")


def check_cudnn(item: Item, found: InstalledCudnn | None) -> list[Finding]:
    if found is None or found.version is None or not found.has_headers:
        notice = f"{item.title} is in place, but no header was found that gives its version."
        remedy = "a build with --toolkit=local needs cuDNN's development files."
        return [Finding("cuda-files-not-found", "warning", notice, remedy)]
    if not cudnn_serves(item.version, found.version):
        raise failed(f"The cuDNN in {found.path} is {found.version}, and not {item.version}.")
    return []
