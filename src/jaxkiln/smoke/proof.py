"""Testing one exact wheel set: the smoke test, then JAX's tests, then the user's command."""

import logging
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from jaxkiln.config import paths
from jaxkiln.config.formats import MANIFEST, manifest_text
from jaxkiln.config.request import Tests
from jaxkiln.model.manifest import Manifest
from jaxkiln.model.patch import suspect_patches
from jaxkiln.smoke.checks import Check, bytecode_folder, seal_bytecode
from jaxkiln.smoke.install_set import install_set
from jaxkiln.smoke.run import SmokeRequest, Verdict, verify
from jaxkiln.smoke.venv import check_wheels, interpreter
from jaxkiln.util import process
from jaxkiln.util.command import Command
from jaxkiln.util.errors import InputError, KilnError, StepError
from jaxkiln.util.files import locked, scratch_folder
from jaxkiln.wheels.output_folder import describe_set

log = logging.getLogger(__name__)

WHEELS_VARIABLE = "JAXKILN_WHEELS"
_NOT_STARTED = (126, 127)  # the shell's exit codes for a command that it cannot run


@dataclass(frozen=True)
class Proof:
    """The result of all tests of a set. `counts` and `junit` cover JAX's tests, if they ran."""

    verdict: Verdict
    counts: dict[str, int] | None = None
    junit: bytes | None = None

    def failed(self, step: str, error: KilnError) -> "Proof":
        """A copy with one more failed check, named `step`."""
        checks = (*self.verdict.checks, Check(step, "failed", message=error.message))
        return replace(self, verdict=replace(self.verdict, checks=checks, error=error))


@contextmanager
def private_copy(folder: Path, manifest: Manifest) -> Iterator[Path]:
    """Yield a temporary copy of the set, which no build can replace during test and release."""
    check_wheels(folder, manifest)
    paths.home().root.mkdir(parents=True, exist_ok=True)
    with scratch_folder(paths.home().root) as copy:
        for wheel in manifest.wheels:
            shutil.copyfile(folder / wheel.file, copy / wheel.file)
        (copy / MANIFEST).write_text(manifest_text(manifest), "utf-8")
        yield copy


def run_all_tests(request: SmokeRequest, tests: Tests) -> Proof:
    """Run the smoke test, and then the requested `tests`."""
    return run_tests(verify(request, for_lock=True), tests)


def run_tests(smoke: Verdict, tests: Tests) -> Proof:
    """Run JAX's tests and the user's command, if requested, up to the first failure.

    Each of the two adds one check to the smoke test's verdict.
    """
    proof = Proof(smoke)
    for name, step, is_requested in (
        ("upstream_tests", _run_upstream_tests, tests.upstream),
        ("own_test", _run_user_command, tests.command),
    ):
        if is_requested:
            proof = _run_step(proof, name, step, tests)
    return proof


def run(
    command: str, venv: Path, variables: Mapping[str, str], log_file: Path, timeout: int | None
) -> tuple[int | None, str]:
    """Run a shell command in the venv. The caller must hold the venv's lock.

    Returns the exit code (None after a timeout) and a description of how the command ended.
    """
    python = interpreter(venv)
    env = {
        "PATH": os.pathsep.join([str(python.parent), *os.get_exec_path()]),
        "VIRTUAL_ENV": str(venv),
        "PYTHONPYCACHEPREFIX": str(bytecode_folder()),
        **variables,
    }
    if Path("jax/__init__.py").exists():  # do not import a JAX checkout instead of the wheels
        env["PYTHONSAFEPATH"] = "1"
    shell = ("cmd", "/c") if sys.platform == "win32" else ("/bin/sh", "-c")
    unset = ("PYTHONHOME", "PYTHONPATH", "PYTHONDONTWRITEBYTECODE", WHEELS_VARIABLE)
    started = Command((*shell, command), Path.cwd(), env, unset)
    code = process.run_logged(started, log_file, timeout=timeout).code
    seal_bytecode(python)
    if code in _NOT_STARTED:
        raise InputError(
            "bad-test-command",
            f"The shell could not start the test command (exit code {code}); see {log_file}.",
            remedy="correct --test. If it needs a tool such as pytest, add --packages=pytest.",
        )
    return code, f"timed out after {timeout} s" if code is None else process.describe_exit(code)


def _run_step(
    proof: Proof,
    name: str,
    step: Callable[[Proof, Manifest, Tests], tuple[Proof, str]],
    tests: Tests,
) -> Proof:
    start, before = time.monotonic(), proof.verdict
    if before.error:
        check = Check(name, "not-run", message="an earlier check failed")
    else:
        try:
            proof, message = step(proof, _unchanged_manifest(before), tests)
        except KilnError as error:
            proof, message = replace(proof, verdict=replace(before, error=error)), error.message
        seconds = round(time.monotonic() - start, 3)
        check = Check(name, "failed" if proof.verdict.error else "passed", seconds, message=message)
    return replace(proof, verdict=replace(proof.verdict, checks=(*before.checks, check)))


def _unchanged_manifest(verdict: Verdict) -> Manifest:
    """Return the set's manifest, or raise if the wheels have changed since the smoke test."""
    manifest = describe_set(folder := verdict.request.wheels)
    if manifest.wheels != verdict.wheels:
        raise StepError(
            "checksum-mismatch",
            f"The set in {folder} was replaced while it was being tested.",
            remedy="run this again when no build is writing to that folder.",
        )
    check_wheels(folder, manifest)
    return manifest


def _run_upstream_tests(proof: Proof, manifest: Manifest, tests: Tests) -> tuple[Proof, str]:
    from jaxkiln.smoke import pytest_run, upstream_tests  # slow, and no smoke test needs them

    run = upstream_tests.run(proof.verdict.request, manifest, tests)
    facts = {"commit": run.commit, **asdict(run.selection), "failures": run.failures}
    details = {**proof.verdict.details, "upstream_tests": facts | {"log": run.log}}
    verdict = replace(proof.verdict, error=run.error, details=details)
    summary = ", ".join(f"{count} {word}" for word, count in run.counts.items())
    return Proof(verdict, run.counts, pytest_run.junit([*run.results.values()])), summary


def _run_user_command(proof: Proof, manifest: Manifest, tests: Tests) -> tuple[Proof, str]:
    request, command = proof.verdict.request, tests.command or ""
    log_file = paths.new_log(f"{request.backend}_own_test")
    with locked(request.venv):
        install_set(request, manifest, log_file, tests.packages)
        log.info("Running your test command. Log: %s", log_file)
        variables = {WHEELS_VARIABLE: str(request.wheels)}
        code, ending = run(command, request.venv, variables, log_file, tests.timeout)
    if code != 0:
        raise StepError(
            "tests-failed",
            f"Your test command failed: {ending}.\nThe whole log: {log_file}",
            remedy=f"read the command's output in the log.{suspect_patches(manifest.patches)}",
        )
    return proof, ending
