"""Testing a wheel set."""

from jaxkiln.base import paths
from jaxkiln.cli import options, render
from jaxkiln.cli.commands.storage import request_of
from jaxkiln.cli.runner import Flags, Outcome


def verify(flags: Flags) -> Outcome:
    from jaxkiln.cli import reports
    from jaxkiln.workflows import verify

    backend = options.backend(flags)
    bundle = request_of({"bundle": flags["bundle"]}).bundle if flags.get("bundle") else None
    name = f"{backend}_smoke"
    request = verify.SmokeRequest(
        wheels=options.wheels(flags),
        backend=backend,
        venv=options.path(flags, "venv") or paths.home() / "venvs" / name,
        python=options.python(flags),
        timeout=options.count(flags, "timeout") or verify.SmokeRequest.timeout,
        system_cuda=options.system_cuda(flags),
        wheelhouse=bundle.wheelhouse if bundle else None,
    )
    files = reports.Reports(options.reports(flags), name)
    files.clear()
    verdict = verify.verify(request)
    data = files.write(verdict)
    render.announce_checks(verdict.checks)
    if verdict.error:
        verdict.error.details.update(data)
        raise verdict.error
    text = f"{name} passed on {verdict.devices}. Reports: {files.json}, {files.junit}"
    return Outcome(data, text)
