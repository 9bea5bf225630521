"""Inspecting a wheel set, and handing it to others."""

import logging
import shlex
from dataclasses import asdict, replace
from pathlib import Path

from jaxkiln.audit import report
from jaxkiln.cli import options, render
from jaxkiln.cli.runner import Flags, Outcome
from jaxkiln.config import paths, values
from jaxkiln.config.formats import read_manifest
from jaxkiln.config.loading import setting
from jaxkiln.util.errors import InputError, KilnError

log = logging.getLogger(__name__)

_FROM_REPORT = ("backend", "checks", "tests", "reports")


def audit(flags: Flags) -> Outcome:
    from jaxkiln.audit.run import audit_failure, audit_folder

    compute = setting("compute", flags.get("compute"), values.compute) or ()
    result = audit_folder(options.wheels(flags), compute)
    return Outcome(asdict(result), report.audit(result), audit_failure(result))


def publish(flags: Flags) -> Outcome:
    from jaxkiln.cli import stale_reports
    from jaxkiln.publish import run
    from jaxkiln.smoke import reports
    from jaxkiln.smoke.proof import Proof
    from jaxkiln.smoke.run import SmokeRequest, Verdict

    files = reports.Reports(stale_reports.clear_earlier("publish", flags), "publish")
    if (index := setting("index", flags.get("index"), _folder)) is None:
        raise InputError("usage", "publish needs the index's folder.", remedy="add --index=DIR.")
    wheels = options.wheels(flags)
    manifest = read_manifest(wheels)
    tests = replace(
        run.tests_for(manifest, setting("profile", flags.get("profile"), values.text)),
        source=setting("source", flags.get("source"), values.source),
        timeout=options.count(flags, "timeout"),
    )
    is_for_gpu = bool(manifest.cuda or manifest.rocm)
    request = SmokeRequest(
        wheels=wheels,
        backend=options.backend(flags, gpu_by_default=is_for_gpu),
        venv=paths.home() / "venvs" / "publish",
        python=options.python(flags),
        timeout=tests.timeout or SmokeRequest.timeout,
        system_cuda=options.system_cuda(flags),
    )
    if is_for_gpu and request.backend == "cpu":
        log.warning("This GPU set is tested on the CPU only.")
    proof = Proof(Verdict(request, (), manifest.wheels))

    def keep(found: Proof) -> None:
        nonlocal proof
        proof = found
        render.announce_checks(found.verdict.checks)

    try:
        done = run.publish(
            request,
            manifest,
            tests,
            index,
            on_audit=lambda audit: render.announce_findings(audit.findings),
            on_proof=keep,
        )
    except KilnError as error:
        report = files.write(proof if proof.verdict.error else proof.failed("publish", error))
        error.details.update({key: report[key] for key in _FROM_REPORT if key in report})
        raise
    report = files.write(proof)
    data = {
        "index": index,
        "set": done.entry.id,
        "requirements": done.requirements,
        "wheels": [asdict(wheel) for wheel in done.entry.wheels],
        "findings": [asdict(finding) for finding in done.audit.findings],
        **{key: report[key] for key in _FROM_REPORT if key in report},
    }
    install = ("pip", "install", "--extra-index-url", index.as_uri(), "-r", str(done.requirements))
    return Outcome(data, f"Published {done.entry.id} in {index}\nTo install: {shlex.join(install)}")


def _folder(value: object) -> Path:
    if "://" in (place := values.text(value)) and not place.startswith("file://"):
        raise ValueError("it must be a folder, which you can then serve or copy to a server")
    return Path(values.store(place))
