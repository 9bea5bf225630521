"""Each task runs once as a user starts it. The fork server has every module imported already, and
skips Python's shutdown, so it would hide a missing import or a hang at exit.
"""

import json
import shutil
import sys

import pytest

from jaxkiln.cli.tasks import namespace
from tests.miniature import git
from tests.miniature.kernels import publish, set_version
from tests.miniature.moving import add_workload, with_numerics, without_bazel
from tests.support.file_server import FileServer
from tests.support.nvidia import files
from tests.support.project import BIN, Project

pytestmark = pytest.mark.xdist_group("real-process")

TOOLKIT = ("--cuda=12.4.0", "--cudnn=9.5.1", "--method=redist")
RESULT = "reports/cpu_bench.json"
# The flags of each task, and a field that its JSON must have a value for.
CASES = {
    "audit": ((), "wheels"),
    "bench": ((), "workloads"),
    "bisect": (("--good=good", "--bad=main", "--test=python check.py"), "commit"),
    "build": (("--rebuild", "--out=other"), "wheels"),
    "bundle": (("--native=prebuilt",), "size"),
    "clean": (("--older-than=30d",), "total"),
    "compare": (("--base=monday.json", "--new=monday.json"), "verdict"),
    "diagnose": (("--log=build.log",), "findings"),
    "doctor": ((), "host"),
    "fetch": (TOOLKIT, "files"),
    "init": ((), "written"),
    "install": ((*TOOLKIT, "--yes"), "changed"),
    "nightly": (("--profile=default", "--skip=bench", "--out=night"), "good"),
    "patch.apply": ((), "tree"),
    "patch.check": (("--profile=default",), "profiles"),
    "patch.new": (("--name=new",), "files"),
    "patch.pick": (("--commit=side",), "files"),
    "patch.refresh": (("--name=first",), "result"),
    "pin": ((), "commit"),
    "publish": (("--index=simple",), "set"),
    "purge": (("--yes",), "changed"),
    "tables.update": (("--dry-run",), "findings"),  # the mirror lists no manifests
    "test": (("--only=urls",), "passed"),
    "upgrade": (("--ref=main",), "backup"),
    "verify": ((), "passed"),
    "versions": (("--ref=0.4.38",), "combinations"),
}


@pytest.fixture(scope="module")
def user(tmp_path_factory, upstream, tools):
    """A project with a built set, a patch, a benchmark result, a log and a commit to find."""
    folder = tmp_path_factory.mktemp("real-process")
    project, fork = Project(folder), upstream.copy(folder / "fork")
    git(fork.path, "checkout", "--quiet", "-B", "main", fork.commits["jax-v0.4.38"])
    without_bazel(fork)
    with_numerics(fork)
    set_version(fork, "90.0.0", "90.0.0")
    git(fork.path, "branch", "side", fork.commit({"jax/picked.py": "PICKED = 1\n"}))
    git(fork.path, "reset", "--quiet", "--hard", "HEAD~1")
    git(fork.path, "tag", "good")
    fork.commit({"jax/broken.py": ""})
    (project.root / "configs/default.toml").write_text(f'ref = "main"\nsource = "{fork.path}"\n')
    (project.root / "configs/default.lock").unlink()
    (project.root / "build.log").write_text("gcc: fatal error: Killed signal terminated program\n")
    (project.root / "check.py").write_text(
        "import importlib.util as u\nassert not u.find_spec('jax.broken')"
    )
    add_workload(project)
    project.env |= {"JAXKILN_ONLY": "tanh", "JAXKILN_BUDGET": "1"}
    project.env["PYTEST_ADDOPTS"] = "tests/util/test_logged_urls.py"
    (project.tree() / "jax/first.py").write_text("FIRST = 1\n")
    project.invoke("patch.new", "--name=first")
    project.invoke("build")
    publish(project.dist, folder / "published")
    project.env["PIP_FIND_LINKS"] = str(folder / "published")
    project.invoke("bench")
    shutil.copy(project.root / RESULT, project.root / "monday.json")
    with FileServer() as server:
        server.files |= files.toolkit_archives()
        project.env["JAXKILN_MIRROR"] = server.url
        yield project


@pytest.mark.parametrize("task", sorted(namespace.task_names))
def test_the_task_runs_and_ends(user, task):
    flags, field = CASES[task]
    if task == "patch.new":
        (user.tree() / "jax/new.py").write_text("NEW = 1\n")
    if task in ("install", "purge"):
        user.invoke(*(("purge",) if task == "install" else ("install", *TOOLKIT)), "--yes")
    # Both front ends take turns.
    program = [BIN / "invoke"] if len(task) % 2 else [sys.executable, "-P", "-m", "jaxkiln"]
    done = user.execute(*program, task, *flags, "--json", timeout=200)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    assert json.loads(done.stdout)[field]
