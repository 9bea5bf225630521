"""Results as text for a person, and the plan as JSON."""

import logging
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path

from jaxkiln.config.formats import REQUIREMENTS
from jaxkiln.config.locks import Lock
from jaxkiln.model.findings import Finding, finding_text
from jaxkiln.model.manifest import Manifest
from jaxkiln.model.plan import Plan
from jaxkiln.smoke.checks import Check
from jaxkiln.util.command import Command
from jaxkiln.util.text import labelled_rows

log = logging.getLogger(__name__)


def lock(pinned: Lock) -> str:
    rows = {
        "version": f"{pinned.version} at {pinned.commit or 'a commit that is on no record'}",
        "xla": pinned.xla and f"{pinned.xla.repository} at {pinned.xla.commit}",
        "archive": pinned.archive and f"{pinned.archive.file}, sha256 {pinned.archive.sha256}",
    }
    return labelled_rows(rows)


def plan_data(planned: Plan) -> dict[str, object]:
    jobs = planned.toolchain.jobs if planned.toolchain else None
    return {
        "commit": planned.commit,
        "version": planned.checkout.version,
        "era": planned.checkout.era,
        "project": planned.checkout.project,
        "platform": planned.platform,
        "python": planned.python.version,
        "cuda": planned.cuda and asdict(planned.cuda),
        "rocm": planned.rocm and asdict(planned.rocm),
        "bazel": planned.checkout.bazel if jobs else None,
        "native_key": planned.native_key,
        "native_base": planned.base and asdict(planned.base),
        "jobs": jobs.count if jobs else 0,
        "jobs_reason": jobs.reason if jobs else None,
        "compile_first": [path for _, path in planned.compile.first] if planned.compile else [],
        "patches": [asdict(patch) for patch in planned.patches],
        "wheels": [asdict(wheel) for wheel in planned.wheels],
        "commands": [asdict(command) for command in planned.commands],
        "findings": [asdict(finding) for finding in planned.findings],
    }


def plan(planned: Plan) -> str:
    commands = "\n".join(map(_command, planned.commands))
    parts = (_summary(planned), commands, "\n".join(map(finding_text, planned.findings)))
    return "\n\n".join(filter(None, parts))


def announce(planned: Plan) -> None:
    log.info("%s", _summary(planned))
    announce_findings(planned.findings)


def announce_findings(findings: Iterable[Finding]) -> None:
    for finding in findings:
        log.info("%s", finding_text(finding))


def announce_actions(actions: Mapping[str, int]) -> None:
    if actions:
        log.info("Actions: %s", ", ".join(f"{count:,} {kind}" for kind, count in actions.items()))


def announce_checks(checks: Iterable[Check]) -> None:
    for check in checks:
        detail = check.message.partition("\n")[0] or check.device or ""
        log.info(
            "%s", f"{check.status:<8} {check.name:<13} {check.seconds:5.2f} s  {detail}".rstrip()
        )


def wheel_set(manifest: Manifest, out: Path) -> str:
    lines = []
    for wheel in manifest.wheels:
        lines.append(f"{wheel.origin:<9} {out / wheel.file}")
        lines += [f"{'':<9}   replaced {member}" for member in wheel.replaced]
    backend = " --backend=gpu" if manifest.cuda or manifest.rocm else ""
    where = "" if out == Path.cwd() / "dist" else f" --wheels={shlex.quote(str(out))}"
    lines.append(f"Not tested yet: the task `verify{backend}{where}` does that.")
    lines.append(f"To install: pip install -r {shlex.quote(str(out / REQUIREMENTS))}")
    return "\n".join(lines)


def _summary(planned: Plan) -> str:
    cuda, tools = planned.cuda, planned.toolchain
    compiler, steps = tools and tools.compiler, planned.compile
    rows: dict[str, object] = {
        planned.checkout.project: planned.checkout.version
        + (f" at {planned.commit}" if planned.commit else ""),
        "native": _origin(planned),
        "python": planned.python.version,
        "cuda": cuda and cuda.version + (f", {cuda.toolkit}" if cuda.toolkit else ""),
        "cudnn": cuda and cuda.cudnn,
        "compute": cuda and ",".join(cuda.compute),
        "rocm": planned.rocm and " ".join([planned.rocm.version, *planned.rocm.targets]),
        "bazel": steps and tools and f"{planned.checkout.bazel}, {tools.bazel}",
        "compiler": compiler and f"{compiler.family} {compiler.version}, {compiler.path}",
        "jobs": steps and tools and f"{tools.jobs.count}, {tools.jobs.reason}",
        "first": steps and ", ".join(path for _, path in steps.first),
    }
    return labelled_rows(rows)


def _origin(planned: Plan) -> str:
    origin, base = planned.native_wheels[0].origin, planned.base
    if origin == "built":
        return f"from source, {planned.checkout.era} era"
    if origin == "cached":
        return "cached, from the store"
    if base is None:
        return origin
    if base.key:
        return f"{origin}, on the stored set k{base.key[:10]}"
    return f"{origin}, {'on ' if origin == 'partial' else ''}the published {base.release}"


def _command(command: Command) -> str:
    variables = [f"{name}={shlex.quote(value)}" for name, value in command.env.items()]
    line = " ".join([*variables, shlex.join(command.argv)])
    return f"cd {shlex.quote(str(command.cwd))} && {line}"
