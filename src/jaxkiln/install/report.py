"""What `fetch`, `install` and `purge` print, as text and as JSON."""

import shlex
from dataclasses import asdict

from jaxkiln.config import tables
from jaxkiln.install.fetch import Fetcher
from jaxkiln.install.procedure import Procedure
from jaxkiln.model.findings import finding_text
from jaxkiln.util.secrets import without_credentials
from jaxkiln.util.shell import quote, wrapped

_HOW_VERIFIED = {
    "sha256": "matches the published sha256",
    "md5": "matches the published MD5",
    "lock": "matches the sha256 in the lock",
    "structure": "no published checksum; its structure was checked",
}


def planned_urls(fetcher: Fetcher) -> list[str]:
    return [without_credentials(r.url) for item in fetcher.items for r in fetcher.planned(item)]


def fetched(fetcher: Fetcher) -> str:
    """The text that lists each fetched file and how it was verified."""
    return "\n".join(f"{file.path} ({_HOW_VERIFIED[file.verified]})" for file in fetcher.files)


def plan(procedure: Procedure) -> str:
    """The text shown before confirmation: the steps, findings and licences."""
    lines = []
    for number, step in enumerate((*procedure.steps, *procedure.checks), 1):
        lines.append(f"{number:>2}. {step.what}")
        if step.argv:
            lines.append(wrapped(map(quote, step.argv), indent=" " * 6))
    lines += map(finding_text, procedure.findings)
    if licences := _licences(procedure):
        lines.append("This software is under NVIDIA's licences (EULA). Continuing accepts them:")
        lines += [f"  {url}" for url in licences]
    return "\n".join(lines)


def installed(procedure: Procedure, fetcher: Fetcher) -> str:
    """The text shown after a successful install."""
    names = " and ".join(item.title for item in fetcher.items)
    lines = [f"{'Installed' if procedure.changed else 'Already installed'} and checked: {names}."]
    if exports := shell_lines(procedure):
        lines.append("jaxkiln finds it by itself. No shell file was changed; to use it yourself:")
        lines += [f"  {line}" for line in exports]
    return "\n".join(lines)


def shell_lines(procedure: Procedure) -> list[str]:
    """The exports that put an assembled toolkit on PATH and LD_LIBRARY_PATH."""
    folders = procedure.folders
    programs = [folders["cuda"] / "bin"] if "cuda" in folders else []
    libraries = [folder / "lib64" for folder in folders.values()]
    return [
        f"export {name}={shlex.quote(':'.join(map(str, parts)))}${{{name}:+:${name}}}"
        for name, parts in (("PATH", programs), ("LD_LIBRARY_PATH", libraries))
        if parts
    ]


def data(procedure: Procedure) -> dict[str, object]:
    """The procedure as JSON data."""
    steps, log_file = (*procedure.steps, *procedure.checks), procedure.target.log_file
    return {
        "steps": [{"what": s.what, "argv": s.argv, "as_root": s.as_root} for s in steps],
        "licences": _licences(procedure),
        "changed": procedure.changed,
        "log": log_file if log_file.exists() else None,
        "findings": [asdict(finding) for finding in procedure.findings],
    }


def _licences(procedure: Procedure) -> list[str]:
    return [tables.installers().licences[product] for product in procedure.licences]
