"""fetch, install and purge."""

import logging
import shlex
from contextlib import nullcontext
from dataclasses import asdict

from jaxkiln.cli import render
from jaxkiln.cli.commands.storage import request_of
from jaxkiln.cli.confirm import confirm
from jaxkiln.cli.runner import Flags, Outcome
from jaxkiln.cli.transfers import transfer_display
from jaxkiln.config import tables, values
from jaxkiln.config.loading import load_order, setting
from jaxkiln.host import receipts
from jaxkiln.install.fetch import Fetcher, target_system
from jaxkiln.install.procedure import Procedure
from jaxkiln.install.purge import plan_purge
from jaxkiln.install.run import plan_install
from jaxkiln.model import findings
from jaxkiln.util.secrets import without_credentials

log = logging.getLogger(__name__)

_PROOFS = {
    "sha256": "matches the published sha256",
    "md5": "matches the published MD5",
    "lock": "matches the sha256 in the lock",
    "structure": "no published checksum; its structure was checked",
}


def fetch(flags: Flags) -> Outcome:
    fetcher = Fetcher.for_order(load_order(flags), target_system(None))
    if flags.get("dry_run"):
        urls = _planned(fetcher)
        files, lines = [{"url": url} for url in urls], urls
    else:
        with transfer_display() as fetcher.on_progress:
            for item in fetcher.items:
                fetcher.fetch(item)
        files = [asdict(file) for file in fetcher.files]
        lines = [f"{file.path} ({_PROOFS[file.verified]})" for file in fetcher.files]
    render.announce_findings(fetcher.findings)
    findings = [asdict(finding) for finding in fetcher.findings]
    return Outcome({"files": files, "findings": findings}, "\n".join(lines))


def install(flags: Flags) -> Outcome:
    order, dry_run = load_order(flags, request_of(flags)), bool(flags.get("dry_run"))
    with nullcontext() if dry_run else receipts.exclusive():
        procedure, fetcher = plan_install(order, dry_run=dry_run)
        environment = _environment(procedure)
        data: dict[str, object] = {"folders": procedure.folders, "environment": environment}
        if dry_run:
            data["files"] = [{"url": url} for url in _planned(fetcher)]
            return Outcome(data | _data(procedure), _plan(procedure))
        with transfer_display() as fetcher.on_progress:
            _carry_out(procedure, flags)
    names = " and ".join(item.title for item in fetcher.items)
    lines = [f"{'Installed' if procedure.changed else 'Already installed'} and checked: {names}."]
    if environment:
        lines += ["jaxkiln finds it by itself. For your own use; no shell file was changed:"]
        lines += [f"  {line}" for line in environment]
    data["files"] = [asdict(file) for file in fetcher.files]
    return Outcome(data | _data(procedure), "\n".join(lines))


def purge(flags: Flags) -> Outcome:
    order, dry_run = load_order(flags), bool(flags.get("dry_run"))
    with nullcontext() if dry_run else receipts.exclusive():
        procedure = plan_purge(order)
        if not procedure.steps:
            return Outcome(_data(procedure), "jaxkiln has installed no such thing there.")
        if dry_run:
            return Outcome(_data(procedure), _plan(procedure))
        _carry_out(procedure, flags)
    return Outcome(_data(procedure), f"Removed: {', '.join(procedure.changed) or 'nothing'}.")


def _carry_out(procedure: Procedure, flags: Flags) -> None:
    shown = len(procedure.findings)
    log.info("%s", _plan(procedure))
    if procedure.steps and not setting("yes", flags.get("yes"), values.switch):
        confirm()
    procedure.carry_out()
    render.announce_findings(procedure.findings[shown:])


def _planned(fetcher: Fetcher) -> list[str]:
    return [without_credentials(r.url) for item in fetcher.items for r in fetcher.planned(item)]


def _plan(procedure: Procedure) -> str:
    lines = []
    for number, step in enumerate((*procedure.steps, *procedure.checks), 1):
        lines.append(f"{number:>2}. {step.what}")
        lines += [f"      {shlex.join(step.argv)}"] if step.argv else []
    lines += map(findings.finding_text, procedure.findings)
    if licences := _licences(procedure):
        lines.append("This software is under NVIDIA's licences (EULA). To go on is to accept them:")
        lines += [f"  {url}" for url in licences]
    return "\n".join(lines)


def _licences(procedure: Procedure) -> list[str]:
    return [tables.installers().licences[product] for product in procedure.licences]


def _data(procedure: Procedure) -> dict[str, object]:
    steps, log_file = (*procedure.steps, *procedure.checks), procedure.target.log_file
    return {
        "steps": [{"what": s.what, "argv": s.argv, "as_root": s.as_root} for s in steps],
        "licences": _licences(procedure),
        "changed": procedure.changed,
        "log": log_file if log_file.exists() else None,
        "findings": [asdict(finding) for finding in procedure.findings],
    }


def _environment(procedure: Procedure) -> list[str]:
    folders = procedure.folders
    programs = [folders["cuda"] / "bin"] if "cuda" in folders else []
    libraries = [folder / "lib64" for folder in folders.values()]
    return [
        f"export {name}={shlex.quote(':'.join(map(str, parts)))}${{{name}:+:${name}}}"
        for name, parts in (("PATH", programs), ("LD_LIBRARY_PATH", libraries))
        if parts
    ]
