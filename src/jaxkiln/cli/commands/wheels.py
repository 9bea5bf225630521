"""Building a wheel set."""

from dataclasses import asdict

from jaxkiln.cli import options, render
from jaxkiln.cli.commands.storage import request_of
from jaxkiln.cli.runner import Flags, Outcome
from jaxkiln.model.manifest import Manifest
from jaxkiln.model.request import Request
from jaxkiln.util.errors import InputError, KilnError
from jaxkiln.wheels.output_folder import note_attempt


def build(flags: Flags) -> Outcome:
    try:
        return _build_as_asked(flags)
    except KilnError as error:
        if not flags.get("dry_run") and "step" not in error.details:  # refused before it began
            note_attempt(options.out(flags))
        raise


def _build_as_asked(flags: Flags) -> Outcome:
    if not (file := options.path(flags, "from_manifest")):
        return _build(request_of(flags), dry_run=bool(flags.get("dry_run")))
    from jaxkiln.build import from_manifest

    original = from_manifest.read(file)
    with from_manifest.request_from(original, flags) as request:
        return _build(request, dry_run=bool(flags.get("dry_run")), original=original)


def _build(request: Request, *, dry_run: bool, original: Manifest | None = None) -> Outcome:
    if dry_run:
        from jaxkiln.build.dry_run import dry_run as plan_only

        plan = plan_only(request, original)
        return Outcome(render.plan_data(plan), render.plan(plan))
    if request.host:
        problem = "Another machine's build can be planned here, but not run."
        raise InputError("usage", problem, remedy="add --dry-run, or drop --host.")

    from jaxkiln.build import run
    from jaxkiln.cli.progress import progress_display

    with progress_display() as show:
        built = run.build(request, on_plan=render.announce, on_progress=show, original=original)
    render.announce_findings(built.findings[built.announced :])
    render.announce_actions(built.actions)
    data = {
        **asdict(built.manifest),
        "out": request.out,
        "log": built.log,
        "actions": built.actions,
    }
    data["findings"] = [asdict(finding) for finding in built.findings]
    text = render.wheel_set(built.manifest, request.out)
    if original:
        before = {wheel.sha256 for wheel in original.wheels}
        others = [wheel.name for wheel in built.manifest.wheels if wheel.sha256 not in before]
        data["identical"] = not others
        verdict = f"Other bytes than the manifest's: {', '.join(others)}." if others else ""
        text = f"{verdict or 'Each wheel has the hash that the manifest records.'}\n{text}"
    return Outcome(data, text)
