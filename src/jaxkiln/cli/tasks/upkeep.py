"""The other tasks: diagnose, bundle, clean, init, and jaxkiln's own tests."""

import logging
import sys
from dataclasses import asdict
from pathlib import Path
from typing import get_args

from invoke.context import Context

from jaxkiln.cli.runner import Outcome
from jaxkiln.cli.task import task
from jaxkiln.config.settings import BUILD_FLAGS, INIT_PROFILE, TEST_FILTER, Flags, reworded
from jaxkiln.util.errors import InputError, StepError

_log = logging.getLogger(__name__)


@task()
def diagnose(c: Context, *, log: str | None, patches: Path | None) -> Outcome:
    """Find the cause of a failure in a log, and suggest a fix.

    Example: jaxkiln diagnose --log=build.log
    """
    from jaxkiln.config import paths
    from jaxkiln.diagnose.examine import diagnose_log
    from jaxkiln.model.findings import finding_text
    from jaxkiln.model.kinds import MainProject
    from jaxkiln.patches.folder import load_series

    if log is None:
        remedy = "add --log=FILE, or --log=- for stdin."
        raise InputError("usage", "No log was named.", remedy=remedy)
    try:
        folder = patches or paths.find("patches")
        series = {p.path: p for main in get_args(MainProject) for p in load_series(folder, main)}
    except InputError as error:
        _log.warning("No patch can be named as a cause. %s", error.message)
        series = {}
    findings = diagnose_log(log, list(series.values()))
    data = {"findings": [asdict(finding) for finding in findings]}
    return Outcome(data, "\n".join(map(finding_text, findings)))


@task((*BUILD_FLAGS, reworded("out", "The file to write.", "jaxkiln-PROFILE.tar")))
def bundle(c: Context, *, flags: Flags, system_cuda: bool) -> Outcome:
    """Pack everything that a build needs, for an offline machine.

    Example: jaxkiln bundle --profile=quick --out=jax.tar
    """
    from jaxkiln.bundle.pack import make_bundle
    from jaxkiln.cli.progress import show_findings
    from jaxkiln.config.loading import load_request
    from jaxkiln.util.files import format_size

    request = load_request(flags)
    target = request.out if "out" in flags else Path.cwd()
    if target.is_dir():
        target /= f"jaxkiln-{request.profile}.tar"
    packed = make_bundle(request, target, with_nvidia=not system_cuda)
    show_findings(packed.findings)
    size, findings = target.stat().st_size, [asdict(finding) for finding in packed.findings]
    data = {"bundle": target, "size": size, "commit": packed.plan.commit, "findings": findings}
    return Outcome(
        data, f"{target} ({format_size(size)})\nOn the offline host: build --bundle=FILE"
    )


@task()
def clean(c: Context, *, older_than: float | None, max_size: int | None, dry_run: bool) -> Outcome:
    """Show the disk space in use, and delete old cached files.

    Example: jaxkiln clean --older-than=30d
    """
    from jaxkiln.store.clean import clean, usage_data, usage_text

    usage = clean(max_age=older_than, max_size=max_size, dry_run=dry_run)
    text = usage_text(usage, dry_run=dry_run)
    if older_than is None and max_size is None:
        text += "\nTo free space: --older-than=30d, or --max-size=50GB."
    return Outcome(usage_data(usage), text)


@task((INIT_PROFILE,))
def init(c: Context, *, profile: str | None) -> Outcome:
    """Start your own build repository in this folder.

    Example: jaxkiln init --profile=quick
    """
    from jaxkiln.cli.init import write_repository
    from jaxkiln.config import paths

    if Path.cwd() == paths.own_repository():
        problem = "This is jaxkiln's own repository."
        raise InputError("usage", problem, remedy="run `init` in a new folder.")
    files = write_repository(Path.cwd(), profile)
    if "file://" in files.requirement and "jaxkiln.txt" in files.written:
        _log.warning("jaxkiln.txt names a path on this machine; for CI, put a git URL there.")
    lines = [f"wrote  {name}" for name in files.written]
    lines += [f"kept   {name}" for name in files.kept]
    build = f"./kiln build --profile={files.profile}"
    lines.append(f"Next: drop a patch into patches/, and run `{build}`.")
    data = {"profile": files.profile, "written": files.written, "kept": files.kept}
    return Outcome(data, "\n".join(lines))


@task((TEST_FILTER,))
def test(c: Context, *, rig: bool, only: str | None, json: bool) -> Outcome:
    """Run jaxkiln's own tests.

    Example: jaxkiln test --only=patches
    """
    from jaxkiln.config import paths
    from jaxkiln.index.settings import read_settings
    from jaxkiln.util import process
    from jaxkiln.util.command import Command

    if (checkout := paths.own_repository()) is None:
        problem = "An installed jaxkiln does not have its tests."
        raise InputError("usage", problem, remedy="run `./kiln test` in a clone of jaxkiln.")
    session, selection = "rig_tests" if rig else "quick_tests", ("--", "-k", only) if only else ()
    argv = (sys.executable, "-m", "nox", "-s", session, *selection)
    command = Command(argv, checkout, read_settings().uv_environment())
    if not process.run_attached(command, to_stderr=json).ok:
        remedy = "read the output above; --only=NAME picks tests, and some run only with --rig."
        raise StepError("tests-failed", "The tests did not pass.", remedy=remedy)
    return Outcome({"passed": True}, "The tests passed.")
