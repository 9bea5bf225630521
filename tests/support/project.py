"""A user's copy of the repository, driven through the real commands."""

import json
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import psutil
import uv

from jaxkiln.index.settings import read_settings
from tests import rig
from tests.support import fork_server

REPOSITORY = Path(__file__).parents[2]
BIN = Path(sys.executable).parent
TYPENAME = "0001-solver-kernels-typename.patch"


class Project:
    def __init__(self, folder):
        self.folder = folder
        self.prefix = []  # what each task is started through
        self.root = folder / "project"
        self.home = folder / "home"
        self.dist = self.root / "dist"
        self.patches = self.root / "patches"
        # Not configs/data/: each task would read a copy as the user's own tables, and merge it.
        for name in ("configs", "patches"):
            shutil.copytree(
                REPOSITORY / name, self.root / name, ignore=shutil.ignore_patterns("data")
            )
        # Whatever patches a user of this repository has added are not the tests' business.
        for file in list(self.patches.rglob("*")):
            if file.is_file() and file.name not in (TYPENAME, "README.md"):
                file.unlink()
        for name in ("tasks.py", "noxfile.py"):
            shutil.copy(REPOSITORY / name, self.root)

        system = [Path(shutil.which("git")).parent, "/usr/bin", "/bin"]
        self.env = {
            **{k: v for k, v in os.environ.items() if not k.startswith(("JAXKILN_", "CC", "CUDA"))},
            "PATH": os.pathsep.join(map(str, [*rig.SEARCH_PATH, *system])),
            "JAXKILN_HOME": str(self.home),
            "JAXKILN_BAZEL_MIRROR": (folder / "no-mirror").as_uri(),
            # No test may reach GitHub, even by mistake.
            "GIT_CONFIG_COUNT": "1",
            "GIT_CONFIG_KEY_0": f"url.{(folder / 'no-github').as_uri()}/.insteadOf",
            "GIT_CONFIG_VALUE_0": "https://github.com/",
            "NO_PROXY": "127.0.0.1,localhost," + os.environ.get("NO_PROXY", ""),
        }

    def execute(self, *argv, **options):
        defaults = {"cwd": self.root, "env": self.env, "capture_output": True, "text": True}
        return subprocess.run(list(map(str, argv)), **defaults | options)

    def command(self, *args):
        return [*self.prefix, BIN / "invoke", *args]

    def start(self, *args):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(self.command(*args), cwd=self.root, env=self.env, **pipes)

    def run_task(self, *args):
        if self.prefix or not hasattr(os, "fork"):
            return self.execute(*self.command(*args))
        return fork_server.run_task(args, self.root, self.env)

    def invoke(self, *args, code=0):
        """The task's JSON. What it said on stderr is left in `self.said`."""
        done = self.run_task(*args, "--json")
        self.said = done.stderr
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode == code, done.stderr
        return json.loads(done.stdout)

    def refused(self, code, cause, *args):
        """The message of the error that the task must end with."""
        error = self.invoke(*args, code=code)["error"]
        assert error["cause"] == cause, error
        assert error["remedy"] in self.said and len(error["remedy"]) > 10
        assert self.said.count(error["message"]) <= 1, self.said
        return error["message"]

    def leftovers(self):
        """Processes that still work for this project."""
        processes = psutil.process_iter(["cmdline"])
        return [p for p in processes if str(self.home) in " ".join(p.info["cmdline"] or ())]

    def states(self, *args):
        return {patch["name"]: patch["state"] for patch in self.invoke("patch", *args)["patches"]}

    def tree(self, *args):
        return Path(self.invoke("patch", *args)["tree"])

    def add_patch(self, name, text):
        file = self.patches / name
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
        return file

    def only_on_path(self, **programs):
        """Make PATH a folder with git, and with a shell script for each keyword."""
        folder = self.folder / "only"
        folder.mkdir()
        (folder / "git").symlink_to(shutil.which("git"))
        for name, body in programs.items():
            write_script(folder / name.replace("_", "-"), body)
        self.env["PATH"] = str(folder)
        return folder

    def uv(self, *args):
        env = self.env | read_settings().uv_environment()
        done = self.execute(uv.find_uv_bin(), *args, env=env)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def make_venv(self, folder, *packages):
        """With uv, because Debian's Python has no ensurepip. Returns the venv's bin folder."""
        self.uv("venv", f"--python={sys.executable}", folder)
        self.uv("pip", "install", f"--python={folder}", *packages)
        return folder / "bin"

    def pip_install(self, venv, *args):
        """With real pip, from another folder than the set's. Returns the venv's Python."""
        python = venv / "bin/python"
        if not python.exists():
            # The tests' own pip has its bytecode, and a new copy would have to compile it.
            self.uv("venv", f"--python={sys.executable}", venv)
            (venv / "borrowed").mkdir()
            (venv / "borrowed/pip").symlink_to(Path(find_spec("pip").origin).parent)
            (next(venv.glob("lib/*/site-packages")) / "pip.pth").write_text("../../../borrowed\n")
        done = self.execute(python, "-m", "pip", "install", "--no-compile", *args, cwd=self.folder)
        assert done.returncode == 0, done.stderr
        return python

    def evaluate(self, python, expression, *options):
        code = f"import jax, json; print(json.dumps({expression}))"
        done = self.execute(python, *options, "-Ic", code)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)


def write_script(file, body):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(f"#!/bin/sh\n{body}\n")
    file.chmod(0o755)
    return file


def origins(result):
    return [wheel["origin"] for wheel in result["wheels"][1:]]


def findings(result):
    return {finding["cause"]: finding for finding in result["findings"]}


def new_file(path, *lines):
    added = "".join(f"+{line}\n" for line in lines)
    return f"--- /dev/null\n+++ b/{path}\n@@ -0,0 +1,{len(lines)} @@\n{added}"


def edit(path, old, new, *, above="", below="", line=5):
    """A one-line change, with one line of context on each side if those are given."""
    body = f" {above}\n" * bool(above) + f"-{old}\n+{new}\n" + f" {below}\n" * bool(below)
    count = 1 + bool(above) + bool(below)
    return f"--- a/{path}\n+++ b/{path}\n@@ -{line},{count} +{line},{count} @@\n{body}"


def replace_in(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def snapshot(folder):
    """Every file's content, mode and time of last change."""
    files = (file for file in folder.rglob("*") if file.is_file())
    return {f: (f.read_bytes(), f.stat().st_mode, f.stat().st_mtime_ns) for f in files}


FOUR = edit("jax/constants.py", "FOUR = 4", "FOUR = 44", above="THREE = 3", below="FIVE = 5")
XLA_LEVEL = edit(
    "xla/level.cc",
    "  return 2;",
    "  return 3;",
    above='extern "C" int xla_level() {',
    below="}",
    line=2,
)
