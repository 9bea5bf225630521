"""The tasks that get a machine ready: doctor, versions, fetch, install and purge."""

from __future__ import annotations

import logging
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from invoke.context import Context

from jaxkiln.cli.runner import Outcome
from jaxkiln.cli.task import task
from jaxkiln.config.settings import BUILD_FLAGS, INSTALLER_FLAGS, Flags, reworded

if TYPE_CHECKING:
    from jaxkiln.install.procedure import Procedure

log = logging.getLogger(__name__)


@task((*BUILD_FLAGS, "host"))
def doctor(c: Context, *, flags: Flags) -> Outcome:
    """Check whether this machine can run a build.

    Example: jaxkiln doctor --cuda=12.4.0
    """
    from jaxkiln.config.loading import load_request
    from jaxkiln.doctor import examine

    report = examine.examine(load_request(flags))
    return Outcome(examine.data(report), examine.text(report), report.error)


@task(("profile", "project", "ref", "source", "native", "host"))
def versions(c: Context, *, flags: Flags, gpu: str | None) -> Outcome:
    """Recommend JAX, CUDA and cuDNN versions for a GPU.

    Example: jaxkiln versions --gpu=H100
    """
    from datetime import UTC, datetime

    from jaxkiln.config.loading import load_request, value_of
    from jaxkiln.doctor.versions import list_versions
    from jaxkiln.doctor.versions_report import data, text
    from jaxkiln.util.secrets import without_credentials

    given = [
        f"--{name}={without_credentials(str(value))}"
        for name in ("profile", "project", "source")
        if (value := flags.get(name))
    ]
    of_published = value_of("native", flags) == "prebuilt"
    listing = list_versions(load_request(flags), gpu, of_published=of_published, given=given)
    today = datetime.now(UTC).date()
    return Outcome(data(listing, today), text(listing, today))


@task(INSTALLER_FLAGS)
def fetch(c: Context, *, flags: Flags, arch: str | None, dry_run: bool) -> Outcome:
    """Download and verify NVIDIA's CUDA and cuDNN installers.

    Example: jaxkiln fetch --cuda=12.4.0 --distro=debian12
    """
    from jaxkiln.cli.progress import download_display, show_findings
    from jaxkiln.config.loading import load_request
    from jaxkiln.install import report
    from jaxkiln.install.fetch import Fetcher, target_system
    from jaxkiln.install.releases import InstallRequest

    asked = InstallRequest(load_request(flags), _named_products(flags), arch)
    fetcher = Fetcher.for_request(asked, target_system(None))
    if dry_run:
        urls = report.planned_urls(fetcher)
        files, text = [{"url": url} for url in urls], "\n".join(urls)
    else:
        with download_display() as fetcher.on_progress:
            for item in fetcher.items:
                fetcher.fetch(item)
        files, text = [asdict(file) for file in fetcher.files], report.fetched(fetcher)
    show_findings(fetcher.findings)
    return Outcome({"files": files, "findings": [asdict(f) for f in fetcher.findings]}, text)


@task((*INSTALLER_FLAGS, "bundle"))
def install(
    c: Context,
    *,
    flags: Flags,
    arch: str | None,
    root: Path | None,
    driver: str | None,
    yes: bool,
    dry_run: bool,
) -> Outcome:
    """Install CUDA and cuDNN, and optionally the driver.

    Example: jaxkiln install --cuda=12.4.0 --cudnn=9.5.1 --method=redist
    """
    from jaxkiln.bundle.request import request_or_bundle
    from jaxkiln.cli.progress import download_display
    from jaxkiln.host import receipts
    from jaxkiln.install import report
    from jaxkiln.install.releases import InstallRequest
    from jaxkiln.install.run import plan_install

    asked = InstallRequest(request_or_bundle(flags), _named_products(flags), arch, root, driver)
    with nullcontext() if dry_run else receipts.exclusive():
        procedure, fetcher = plan_install(asked, dry_run=dry_run)
        if dry_run:
            files = [{"url": url} for url in report.planned_urls(fetcher)]
            text = report.plan(procedure)
        else:
            with download_display() as fetcher.on_progress:
                _confirm_and_run(procedure, yes=yes)
            files = [asdict(file) for file in fetcher.files]
            text = report.installed(procedure, fetcher)
    data = {"folders": procedure.folders, "environment": report.shell_lines(procedure)}
    return Outcome({**data, "files": files, **report.data(procedure)}, text)


@task(
    (
        *INSTALLER_FLAGS,
        reworded("cuda", "Remove only this CUDA version."),
        reworded("cudnn", "Remove only this cuDNN version."),
    )
)
def purge(
    c: Context,
    *,
    flags: Flags,
    arch: str | None,
    root: Path | None,
    driver: str | None,
    yes: bool,
    dry_run: bool,
) -> Outcome:
    """Remove what `install` added.

    Example: jaxkiln purge --dry-run
    """
    from jaxkiln.config.loading import load_request
    from jaxkiln.host import receipts
    from jaxkiln.install import report
    from jaxkiln.install.purge import plan_purge
    from jaxkiln.install.releases import InstallRequest

    asked = InstallRequest(load_request(flags), _named_products(flags), arch, root, driver)
    with nullcontext() if dry_run else receipts.exclusive():
        procedure = plan_purge(asked)
        if not procedure.steps:
            text = "jaxkiln has installed no such thing there."
        elif dry_run:
            text = report.plan(procedure)
        else:
            _confirm_and_run(procedure, yes=yes)
            text = f"Removed: {', '.join(procedure.changed) or 'nothing'}."
    return Outcome(report.data(procedure), text)


def _named_products(flags: Flags) -> tuple[Literal["cuda", "cudnn"], ...]:
    """Those whose version a flag or a variable gives, and not only the profile."""
    from jaxkiln.config.loading import value_of

    products: tuple[Literal["cuda", "cudnn"], ...] = ("cuda", "cudnn")
    return tuple(product for product in products if value_of(product, flags))


def _confirm_and_run(procedure: Procedure, *, yes: bool) -> None:
    from jaxkiln.cli.confirm import confirm
    from jaxkiln.cli.progress import show_findings
    from jaxkiln.install import report

    log.info("%s", report.plan(procedure))
    in_plan = len(procedure.findings)
    if procedure.steps and not yes:
        confirm()
    procedure.carry_out()
    show_findings(procedure.findings[in_plan:])
