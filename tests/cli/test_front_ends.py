import os
import pty
import re
import shutil
import subprocess
import sys

import pytest

from tests.miniature import git
from tests.support.project import REPOSITORY


def test_invokes_own_dry_flag_builds_nothing(project):
    assert "commands" in project.invoke("--dry", "build")
    project.refused(2, "usage", "--dry", "pin")


def test_a_home_that_cannot_be_made(mini):
    mini.env["JAXKILN_HOME"] = str(mini.root / "tasks.py/below")
    assert "tasks.py" in mini.refused(3, "file-error", "patch")


def test_listing_the_tasks_loads_nothing_heavy(project):
    done = project.execute(sys.executable, "-X", "importtime", "-m", "invoke", "--list")
    assert {"build", "pin", "verify", "test", "patch.new", "patch.refresh"} < {*done.stdout.split()}
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "jaxkiln.cli.tasks" in loaded
    assert loaded.isdisjoint({"msgspec", "requests", "rich", "jaxkiln.build"})


@pytest.mark.parametrize("no_color", ["", "1"])
def test_a_terminal_gets_a_bar(no_color):
    code = (
        "from jaxkiln.cli.progress import *; from jaxkiln.bazel.watch import Progress\n"
        "with build_display() as show: show(Progress(2, 3, 1500, 11449, 60, 3700, False))"
    )
    ours, theirs = pty.openpty()
    env = os.environ | {"TERM": "xterm", "COLUMNS": "120", "NO_COLOR": no_color}
    subprocess.run([sys.executable, "-c", code], stderr=theirs, env=env, check=True)
    drawn = os.read(ours, 1 << 16).decode()
    os.close(ours)
    os.close(theirs)
    assert "wheel 2 of 3: 1,500 / 11,449 actions" in drawn and "about 1:01:40 left" in drawn
    assert bool(re.search(r"\x1b\[(\d+;)*[39]\d(;\d+)*m", drawn)) != bool(no_color)


def copy_of_repository(folder):
    for name in git(REPOSITORY, "ls-files", "-co", "--exclude-standard").splitlines():
        if (REPOSITORY / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(REPOSITORY / name, folder / name)
    return folder
