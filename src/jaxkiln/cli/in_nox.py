"""Running a task from a Nox session. The task makes its own venv, so the session needs none."""

import logging
import os

import nox

from jaxkiln.cli.program import run
from jaxkiln.cli.runner import fail
from jaxkiln.cli.tasks import namespace
from jaxkiln.cli.usage import UsageExit, run_before_hooks
from jaxkiln.util.errors import InputError

# Nox sets the root logger to DEBUG, which shows every library's debug lines. Keep that level for
# Nox's own lines only. A noxfile imports this module, so this holds for all of its sessions.
logging.getLogger("nox").setLevel(logging.getLogger("nox").getEffectiveLevel())
logging.getLogger().setLevel(logging.WARNING)


def run_task(session: nox.Session, task: str, *, backend: str) -> None:
    """Run `verify` or `bench` on that backend, with the flags that follow Nox's `--`."""
    named = {word.partition("=")[0] for word in session.posargs}
    if "--backend" in named:
        run_before_hooks(namespace, [task, *session.posargs, f"--backend={backend}"])
        problem = f"{session.name} always runs on the {backend.upper()}."
        refusal = InputError("usage", problem, remedy="drop --backend.")
        raise UsageExit(fail(refusal, as_json="--json" in named))
    words = [task, f"--backend={backend}", *session.posargs]
    if task == "verify" and "--venv" not in named and not os.environ.get("JAXKILN_VENV"):
        words.insert(1, f"--venv={session.cache_dir.resolve().with_name(session.name)}")
    # In this process, because Nox would leave a child running when it gets SIGTERM.
    if (code := run(words, session=session.name)) == 130:
        raise KeyboardInterrupt
    if code:
        session.error(f"{task} ended with exit code {code}")
    if named & {"--help", "-h"}:
        session.skip("only the help was shown")
