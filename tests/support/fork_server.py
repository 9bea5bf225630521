"""Runs tasks in forks of a process that has imported jaxkiln, which spares each half a second.

Each is still a process of its own, with its own folder, variables, streams and exit code.
"""

import importlib
import json
import os
import pkgutil
import subprocess
import sys
import tempfile
import traceback
from functools import cache
from pathlib import Path


def run_task(arguments, cwd, env):
    with tempfile.TemporaryDirectory() as folder:
        streams = [Path(folder, name) for name in ("out", "err")]
        request = [list(map(str, arguments)), str(cwd), env, list(map(str, streams))]
        print(json.dumps(request), file=_server().stdin, flush=True)
        code = int(_server().stdout.readline())
        return subprocess.CompletedProcess(arguments, code, *(f.read_text() for f in streams))


@cache
def _server():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-P", __file__], **pipes)


def _serve():
    import filelock  # noqa: F401

    import jaxkiln
    from jaxkiln.config import tables

    for module in pkgutil.walk_packages(jaxkiln.__path__, "jaxkiln."):
        if not module.name.endswith(("__main__", ".plots")):
            importlib.import_module(module.name)
    for table in (tables.releases, tables.nvidia, tables.hermetic_lists, tables.platforms):
        table()
    for line in sys.stdin:
        if (child := os.fork()) == 0:
            _become_task(*json.loads(line))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


def _become_task(arguments, cwd, env, streams):
    from jaxkiln.cli import program

    code = 1
    try:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        for number, file in enumerate(streams, 1):
            os.dup2(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_APPEND), number)
        os.chdir(cwd)
        os.environ.clear()
        os.environ.update(env)
        code = program.run(arguments)
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(code)


if __name__ == "__main__":
    _serve()
