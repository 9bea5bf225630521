"""verify: the smoke test of a wheel set, in a fresh venv."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from jaxkiln.base import paths
from jaxkiln.base.errors import KilnError
from jaxkiln.base.files import locked
from jaxkiln.base.manifest import Wheel
from jaxkiln.steps import diagnose
from jaxkiln.steps.smoke.checks import Check, run_checks
from jaxkiln.workflows.fresh_venv import VenvRequest, check_set, install_set
from jaxkiln.workflows.wheel_set import describe_set

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SmokeRequest(VenvRequest):
    timeout: int = 600


@dataclass(frozen=True)
class Verdict:
    """The set passed if, and only if, there is no error."""

    request: SmokeRequest
    checks: tuple[Check, ...]
    wheels: tuple[Wheel, ...] = ()
    log: Path | None = None
    error: KilnError | None = None
    details: Mapping[str, object] = field(default_factory=dict)  # further fields of the report

    @property
    def devices(self) -> str:
        return ", ".join(sorted({check.device for check in self.checks if check.device}))


def verify(request: SmokeRequest) -> Verdict:
    """A failure to get as far as the checks is a failed check too, so reports always show it."""
    verdict = Verdict(request, ())
    try:
        manifest = describe_set(request.wheels)
        verdict = replace(verdict, wheels=manifest.wheels)
        check_set(request, manifest)
        log_file = paths.stamped("logs", f"{request.backend}_smoke.log")
        with locked(request.venv):
            python = install_set(request, manifest, log_file)
            start = log_file.stat().st_size
            log.info("Running the checks on the %s", request.backend.upper())
            checks = run_checks(python, manifest, request.backend, log_file, request.timeout)
    except KilnError as error:
        return replace(
            verdict, checks=(Check("setup", "failed", message=error.message),), error=error
        )
    failure = _failure(request, checks, log_file, start)
    return replace(verdict, checks=checks, log=log_file, error=failure)


def _failure(
    request: SmokeRequest, checks: tuple[Check, ...], log_file: Path, start: int
) -> KilnError | None:
    bad = [check for check in checks if check.status not in ("passed", "not-run")]
    if not bad:
        return None
    first = next((check for check in bad if check.status != "failed"), bad[0])
    cause, remedy = "smoke-failed", "read the traceback in the log, and look at your patches first."
    if first.status == "crashed":
        cause, remedy = "smoke-crashed", "the log ends with the Python stack at the crash."
    elif first.status == "hung":
        cause, remedy = "smoke-hung", "if this machine is only slow, raise --timeout."
    elif request.backend == "gpu" and "is on the cpu" in first.message:
        cause = "cpu-fallback"
        remedy = "no GPU could be used; check that /dev/nvidia0 or /dev/kfd is there, and the log."
    summary = f"The check {first.name} {'failed: ' * (first.status == 'failed')}{first.message}"
    # A plugin that cannot start logs an error even when only the CPU is asked for.
    use_rules = request.backend == "gpu" and first.status == "failed"
    return diagnose.explain(
        log_file,
        start=start,
        summary=summary,
        cause=cause,
        remedy=remedy,
        guess=False,
        use_rules=use_rules,
    )
