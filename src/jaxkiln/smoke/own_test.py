"""A user's test command, run by the shell in a set's venv. `verify` and `bisect` share it."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path

from jaxkiln.model.common import Command
from jaxkiln.smoke.checks import bytecode_folder, seal_bytecode
from jaxkiln.smoke.venv import interpreter
from jaxkiln.util import process
from jaxkiln.util.errors import InputError

WHEELS_VARIABLE = "JAXKILN_WHEELS"
_NOT_STARTED = (126, 127)


def run(
    command: str, venv: Path, variables: Mapping[str, str], log_file: Path, timeout: int | None
) -> tuple[int | None, str]:
    """The exit code, None after a timeout, and the same in words. The caller locks the venv."""
    python = interpreter(venv)
    env = {
        "PATH": os.pathsep.join([str(python.parent), *os.get_exec_path()]),
        "VIRTUAL_ENV": str(venv),
        "PYTHONPYCACHEPREFIX": str(bytecode_folder()),
        **variables,
    }
    if Path("jax/__init__.py").exists():  # or that would be tested in place of the wheels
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
    return code, f"no end in {timeout} s" if code is None else process.describe_exit(code)
