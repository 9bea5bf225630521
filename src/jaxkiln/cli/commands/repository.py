"""The tasks about a repository: starting the user's, and testing jaxkiln's."""

import logging
import sys
from pathlib import Path

from jaxkiln.cli.runner import Flags, Outcome
from jaxkiln.config import paths
from jaxkiln.util import process
from jaxkiln.util.command import Command
from jaxkiln.util.errors import InputError, StepError

log = logging.getLogger(__name__)


def init(flags: Flags) -> Outcome:
    from jaxkiln.cli.init import start

    if Path.cwd() == paths.checkout():
        problem = "This is jaxkiln's own repository."
        raise InputError("usage", problem, remedy="run `init` in a new folder.")
    started = start(Path.cwd())
    if "file://" in started.requirement and "jaxkiln.txt" in started.written:
        log.warning("jaxkiln.txt names a path on this machine; for CI, put a git URL there.")
    lines = [f"wrote  {name}" for name in started.written]
    lines += [f"kept   {name}" for name in started.kept]
    lines.append("Next: drop a patch into patches/, and run `./kiln build --profile=quick`.")
    return Outcome({"written": started.written, "kept": started.kept}, "\n".join(lines))


def test(flags: Flags) -> Outcome:
    from jaxkiln.index.settings import read_settings

    if (checkout := paths.checkout()) is None:
        problem = "An installed jaxkiln does not have its tests."
        raise InputError("usage", problem, remedy="run `./kiln test` in a clone of jaxkiln.")
    only = ("--", "-k", str(flags["only"])) if flags.get("only") else ()
    argv = (sys.executable, "-m", "nox", "-s", "tests", *only)
    command = Command(argv, checkout, read_settings().uv_environment())
    if not process.run_attached(command, to_stderr=bool(flags.get("json"))).ok:
        remedy = "read the failures above; `test --only=NAME` runs one test again."
        raise StepError("tests-failed", "The tests did not pass.", remedy=remedy)
    return Outcome({"passed": True}, "The tests passed.")
