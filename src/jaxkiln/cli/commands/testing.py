"""Testing a wheel set."""

from dataclasses import replace
from pathlib import Path

from jaxkiln.cli import options, render
from jaxkiln.cli.commands.storage import request_of
from jaxkiln.cli.runner import Flags, Outcome
from jaxkiln.config import paths, values
from jaxkiln.config.loading import UPSTREAMS, setting
from jaxkiln.model.request import Tests
from jaxkiln.util.errors import InputError, KilnError


def verify(flags: Flags) -> Outcome:
    from jaxkiln.cli import stale_reports
    from jaxkiln.smoke import reports
    from jaxkiln.smoke.proof import Proof, prove
    from jaxkiln.smoke.run import SmokeRequest, Verdict

    folder = stale_reports.clear_earlier("verify", flags)
    backend, tests = options.backend(flags), _tests(flags)
    bundle = request_of({"bundle": flags["bundle"]}).bundle if flags.get("bundle") else None
    name = f"{backend}_smoke"
    request = SmokeRequest(
        wheels=Path(),
        backend=backend,
        venv=options.path(flags, "venv") or paths.home() / "venvs" / name,
        python=options.python(flags),
        timeout=tests.timeout or SmokeRequest.timeout,
        system_cuda=options.system_cuda(flags),
        wheelhouse=bundle.wheelhouse if bundle else None,
    )
    try:
        request = replace(request, wheels=wheels_of_project(flags))
    except KilnError as error:
        proof = Proof(Verdict(request, ())).failed("setup", error)
    else:
        proof = prove(request, tests)
    files, verdict = reports.Reports(folder, name), proof.verdict
    data = files.write(proof)
    render.announce_checks(verdict.checks)
    if verdict.error:
        verdict.error.details.update(data)
        raise verdict.error
    written = ", ".join(str(file) for file in files.files if file.exists())
    return Outcome(data, f"{name} passed on {verdict.devices}. Reports: {written}")


def wheels_of_project(flags: Flags) -> Path:
    """The set's folder. With --project, the set must be of that project."""
    from jaxkiln.wheels.output_folder import describe_set

    named = setting("project", flags.get("project"), values.one_of(*UPSTREAMS))
    folder = options.wheels(flags)
    if named and (found := describe_set(folder).project) != named:
        problem = f"--project is {named}, but {folder} holds a set of {found}."
        raise InputError("bad-setting", problem, remedy="drop --project, or give other --wheels.")
    return folder


def _tests(flags: Flags) -> Tests:
    upstream = setting("upstream_tests", flags.get("upstream_tests"), values.suites)
    command = flags.get("test")  # as in `bisect`, never from a variable
    tests = Tests(
        upstream=upstream or (),
        command=None if command is None else setting("test", command, values.command),
        packages=setting("packages", flags.get("packages"), values.requirements) or (),
        source=setting("source", flags.get("source"), values.source),
        timeout=options.count(flags, "timeout"),
    )
    if flags.get("packages") and not tests:
        problem = "--packages is for tests beyond the smoke test, and none was asked for."
        raise InputError("usage", problem, remedy="add --test=COMMAND or --upstream-tests.")
    return tests
