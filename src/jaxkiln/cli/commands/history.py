"""The tasks that follow upstream through time: nightly and bisect."""

import shlex
from collections.abc import Sequence
from dataclasses import asdict

from jaxkiln.cli import options, render
from jaxkiln.cli.progress import progress_display
from jaxkiln.cli.runner import Flags, Outcome
from jaxkiln.compat.platform_rules import gpu_kind
from jaxkiln.config import paths, values
from jaxkiln.config.loading import load_request, setting
from jaxkiln.model.kinds import TITLES
from jaxkiln.source.contents import Commit
from jaxkiln.util.errors import InputError, StepError
from jaxkiln.util.files import write_atomically
from jaxkiln.util.secrets import masked, to_json, without_credentials

_SUSPECTS_SHOWN = 20


def nightly(flags: Flags) -> Outcome:
    from jaxkiln.cli.commands.speed import write_reports
    from jaxkiln.cli.stale_reports import NIGHT_PAGE, NIGHT_RECORD, clear_earlier
    from jaxkiln.nightly.report import summary
    from jaxkiln.nightly.run import Nightly, NightRequest
    from jaxkiln.smoke.reports import Reports
    from jaxkiln.wheels.output_folder import note_attempt

    default, out = None, None
    try:
        profile = setting("profile", flags.get("profile"), values.text) or "nightly"
        build = load_request({**flags, "profile": profile})
        default, out = "gpu" if gpu_kind(build) else "cpu", build.out
    finally:
        reports = clear_earlier("nightly", flags, default)
        note_attempt(out or options.out(flags))
    request = NightRequest(
        build=build,
        backend=options.backend(flags, gpu_by_default=default == "gpu"),
        history=options.path(flags, "history") or paths.home() / "nightly" / build.profile,
        skip=setting("skip", flags.get("skip"), values.some_of("smoke", "tests", "bench")) or (),
        index=options.path(flags, "index"),
        accept=bool(flags.get("accept")),
        system_cuda=options.system_cuda(flags),
        timeout=options.count(flags, "timeout"),
        only=options.workloads(flags),
        budget=options.count(flags, "budget"),
    )
    record, page = reports / NIGHT_RECORD, reports / NIGHT_PAGE
    with progress_display() as show:
        run = Nightly(request, render.announce, show)
        run.run()

    if run.proof:
        Reports(reports, f"{request.backend}_smoke").write(run.proof)
    speeds = (
        write_reports(run.measured, reports, request.history / "benchmarks")
        if run.measured
        else None
    )
    data = {**asdict(run.night), "summary": page}
    text = summary(run.night, run.error, speeds.markdown if speeds else "")
    stored = to_json(asdict(run.night)) + "\n"
    write_atomically(page, text)
    write_atomically(record, stored)
    write_atomically(
        request.history / "nights" / f"{run.night.started.replace(':', '')[:17]}.json", stored
    )
    return Outcome(data, text.rstrip(), run.error)


def bisect(flags: Flags) -> Outcome:
    from jaxkiln.bisect.judge import EVERY_CHECK, Criterion
    from jaxkiln.bisect.search import bisect

    good, bad = (setting(end, flags.get(end), values.ref) for end in ("good", "bad"))
    tests = [name for name in ("test", "smoke", "benchmark") if flags.get(name)]
    if not (good and bad) or len(tests) != 1:
        raise InputError(
            "usage",
            "A bisection needs --good, --bad, and one of --test, --smoke and --benchmark.",
            remedy='write it as in: bisect --good=0.4.35 --bad=main --test="python check.py"',
        )
    request, smoke = load_request(flags), flags.get("smoke")
    workloads = (
        setting("benchmark", flags["benchmark"], values.names) if "benchmark" in tests else ()
    )
    criterion = Criterion(
        backend=options.backend(flags, gpu_by_default=bool(gpu_kind(request))),
        command=str(flags["test"]) if flags.get("test") else None,
        smoke=EVERY_CHECK if smoke is True else str(smoke) if smoke else None,
        benchmark=workloads or (),
        packages=setting("packages", flags.get("packages"), values.requirements) or (),
        python=request.python,
        system_cuda=options.system_cuda(flags),
        timeout=options.count(flags, "timeout"),
        budget=options.count(flags, "budget"),
    )
    with progress_display() as show:
        found = bisect(
            request, criterion, good, bad, restart=bool(flags.get("restart")), on_progress=show
        )

    render.announce_findings(found.findings)
    data: dict[str, object] = {
        "commit": found.jax[0].id if len(found.jax) == 1 else None,
        "xla_commit": found.xla[0].id if len(found.xla) == 1 else None,
        "candidates": [{"commit": c.id, "subject": c.subject} for c in found.jax],
        "xla_candidates": [{"commit": c.id, "subject": c.subject} for c in found.xla],
        "native_builds": found.native_builds,
        "native_change": None,
        "steps": [asdict(step) for step in found.steps],
        "findings": [asdict(finding) for finding in found.findings],
    }
    lines = [*_suspects(TITLES[request.project], found.jax), *_suspects("XLA", found.xla)]
    lines.append(f"Steps: {len(found.steps)}. Native builds: {found.native_builds}.")
    error = None
    if change := found.native_change:
        command = _from_source(flags, change.good, change.bad)
        data["native_change"] = {**asdict(change), "command": command}
        problem = (
            f"The fault comes with the change of the published native wheels from {change.good} "
            f"to {change.bad}, so no commit is blamed."
        )
        remedy = f"go on from source, which compiles them: {command}"
        error = StepError("bisect-needs-source", problem, remedy=remedy)
        lines.append(str(error))
    elif (count := max(len(found.jax), len(found.xla))) > 1:
        problem = f"Any of {count} commits may be the first bad one: the rest could not be tested."
        remedy = "see why they were skipped; a patch that lets them build settles it."
        error = StepError("bisect-undecided", problem, remedy=remedy)
        lines.append(str(error))
    return Outcome(data, "\n".join(lines), error)


def _from_source(flags: Flags, good: str, bad: str) -> str:
    """This run's command for a search between two releases, without its credentials."""
    words = ["invoke", "bisect"]
    changed = {"native": "source", "good": good, "bad": bad, "restart": None, "json": None}
    for name, given in {**flags, **changed}.items():
        flag = "--" + name.replace("_", "-")
        for value in given if isinstance(given, list) else [given]:
            if value is True:
                words.append(flag)
            elif value:
                words.append(f"{flag}={shlex.quote(masked(without_credentials(str(value))))}")
    return " ".join(words)


def _suspects(project: str, commits: Sequence[Commit]) -> list[str]:
    if len(commits) <= 1:
        return [f"The first bad commit of {project} is {c.id}: {c.subject}" for c in commits]
    more = ["  ..."] * (len(commits) > _SUSPECTS_SHOWN)
    listed = (f"  {commit.id} {commit.subject}" for commit in commits[:_SUSPECTS_SHOWN])
    return [f"The first bad commit of {project} is one of these:", *listed, *more]
