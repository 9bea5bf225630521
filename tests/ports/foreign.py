"""Running another platform's Python."""

import json
import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path, PureWindowsPath

from tests import rig
from tests.support.project import REPOSITORY

_DEADLINE_SECONDS = 600  # against a hang; nothing here comes near it


class Machine:
    """`python` is the argv of its Python, and `name(path)` its name for one of our files."""

    def __init__(self, python, folder, env):
        self.python, self.folder = python, folder
        self.env = env | {
            "PYTHONPATH": self.name(REPOSITORY / "src"),
            "JAXKILN_HOME": self.name(folder / "home"),
        }

    def name(self, path):
        return str(path)

    def start(self, *argv, cwd=None, **env):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(
            list(map(str, argv)),
            cwd=cwd or self.folder,
            env=self.env | env,
            encoding="cp1252",
            errors="replace",
            start_new_session=True,
            **pipes,
        )

    def run(self, *argv, code=0, **options):
        """What it printed on stdout."""
        return finish(self.start(*argv, **options), code)[0]

    def task(self, *args, code=0, **env):
        return json.loads(
            self.run(*self.python, "-m", "jaxkiln", *args, "--json", code=code, **env)
        )


class Wine:
    """A Windows of our own, in one folder, with the server that keeps it running."""

    def __init__(self, prefix):
        self.prefix = prefix
        ours = ("JAXKILN_", "PYTHON", "WINE", "CUDA", "BAZEL", "PIP_", "UV_", "XDG_", "DISPLAY")
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(ours)} | {
            "WINEPREFIX": str(prefix),
            "WINELOADER": str(rig.WINE),
            "WINESERVER": str(rig.WINESERVER),
            "WINEDEBUG": "-all",
            # Microsoft's C library, which comes with this Python. In Wine's, NumPy crashes, a lock
            # that is held sets no errno, and a file that grows is not read on.
            "WINEDLLOVERRIDES": "mscoree,mshtml,winemenubuilder.exe,winedbg.exe=;ucrtbase=n,b",
            "LD_LIBRARY_PATH": str(rig.WINE_LIBRARIES),
            "HOME": str(prefix),
            "LC_ALL": "C.UTF-8",
        }

    def __enter__(self):
        self._control(rig.WINESERVER, f"--persistent={_DEADLINE_SECONDS}")
        self._control(rig.WINE, "wineboot", "--init")
        return self

    def __exit__(self, *_):
        with suppress(subprocess.CalledProcessError):  # left idle, it has ended by itself
            self._control(rig.WINESERVER, "--kill")  # this prefix's server, and no other
        self._control(rig.WINESERVER, "--wait")
        shutil.rmtree(self.prefix)

    def _control(self, *argv):
        # No pipes, because the services that it starts would hold them open.
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        subprocess.run(argv, env=self.env, check=True, timeout=_DEADLINE_SECONDS, **quiet)


class Windows(Machine):
    """It works on drive C, because from Z a path such as /usr/local/cuda leads to the host's."""

    def __init__(self, wine, name):
        self.drive_c = wine.prefix / "drive_c"
        (folder := self.drive_c / name).mkdir()
        super().__init__((rig.WINE, rig.WINDOWS_PYTHON), folder, wine.env)

    def name(self, path):
        if path.is_relative_to(self.drive_c):
            return str(PureWindowsPath("C:/", path.relative_to(self.drive_c)))
        return str(PureWindowsPath("Z:", Path(path)))

    def evaluate(self, module, expression, **env):
        code = f"import json; from {module} import *; print(json.dumps({expression}, default=str))"
        return json.loads(self.run(*self.python, "-c", code, **env))

    def reg(self, *args):
        self.run(rig.WINE, "reg", *args, "/f")


def finish(child, code=0):
    """Its stdout and its stderr."""
    try:
        out, err = child.communicate(timeout=_DEADLINE_SECONDS)
    finally:
        child.kill()
    assert child.returncode == code and "Traceback" not in err, out + err
    return out, err
