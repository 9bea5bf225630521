"""Runs tasks in forks of a process that has imported jaxkiln, which spares each half a second.

Each is still a process of its own, with its own folder, variables, streams and exit code.
tests/cli/test_real_process.py covers what a fork cannot show.
"""

import gc
import importlib
import json
import os
import pkgutil
import signal
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NoReturn


def run_task(arguments, cwd, env):
    with tempfile.TemporaryDirectory() as folder:
        streams = [Path(folder, name) for name in ("out", "err")]
        request = [list(map(str, arguments)), str(cwd), env, list(map(str, streams))]
        server = _server()
        try:
            print(json.dumps(request), file=server.stdin, flush=True)
            code = int(server.stdout.readline())
        except BaseException:  # such as the test's timeout; its answer must not reach the next test
            os.killpg(server.pid, signal.SIGKILL)
            _server.cache_clear()
            raise
        return subprocess.CompletedProcess(arguments, code, *(f.read_text() for f in streams))


@cache
def preload() -> None:
    import jaxkiln
    from jaxkiln.config import tables
    from jaxkiln.diagnose.rules import load_rules

    names = (module.name for module in pkgutil.walk_packages(jaxkiln.__path__, "jaxkiln."))
    for name in ("filelock", "requests", *names):
        if not name.endswith(("__main__", ".plots", ".sessions")):
            importlib.import_module(name)
    for table in (
        *(tables.releases, tables.nvidia, tables.hermetic_lists, tables.platforms, tables.support),
        *(tables.packages, tables.manylinux, tables.jetsons, load_rules),
    ):
        table()
    gc.freeze()


def become_task(
    arguments: Sequence[str],
    cwd: str | Path,
    env: Mapping[str, str],
    streams: Sequence[str | Path],
    around: Callable[[Callable[[], int]], int] = lambda run: run(),
) -> NoReturn:
    """In a forked child: run the task with stdout and stderr in `streams`, and exit."""
    from jaxkiln.cli import program

    code = 1
    try:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        for number, file in enumerate(streams, 1):
            os.dup2(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_APPEND), number)
        os.chdir(cwd)
        sys.argv = ["invoke", *arguments]
        os.environ.clear()
        os.environ.update(env)
        tempfile.tempdir = None
        code = around(lambda: program.run(arguments))
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(code)


@cache
def _server():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-P", __file__], **pipes, process_group=0)


if __name__ == "__main__":
    preload()
    for line in sys.stdin:
        if (child := os.fork()) == 0:
            become_task(*json.loads(line))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
