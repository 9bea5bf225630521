"""tasks.py and noxfile.py: ours, and those that `init` writes."""

import inspect
import json
import re
import runpy
import shutil
import sys
from pathlib import Path

import pytest

import jaxkiln.cli
from jaxkiln.cli.reference import pages
from jaxkiln.cli.tasks import namespace
from jaxkiln.config.settings import SETTINGS
from tests.support.project import BIN, REPOSITORY

KILN = (sys.executable, "-P", "-m", "jaxkiln")  # what ./kiln runs once it has set itself up
OWN_TASK = """
from invoke import task

@task
def plan(c, cuda="12.4.0"):
    namespace["build"](c, cuda=cuda, dry_run=True, json=True)

namespace.add_task(plan)
"""


@pytest.fixture(params=["ours", "from init"])
def repository(project, request):
    if request.param == "from init":
        for name in ("tasks.py", "noxfile.py"):
            (project.root / name).unlink()
        project.invoke("init")
    return project


def test_tasks_py_lists_every_task():
    listed = runpy.run_path(str(REPOSITORY / "tasks.py"))["namespace"]
    assert listed.task_names == namespace.task_names


def test_each_task_is_a_typed_function_and_each_setting_has_a_use():
    taken = set()
    for name in namespace.task_names:
        function = namespace[name].body
        assert inspect.signature(function).parameters.keys() < function.__annotations__.keys()
        taken |= namespace[name].settings.keys()
    assert taken == {name for name, row in SETTINGS.items() if row.form != "no flag"}


@pytest.mark.parametrize("name", ["tasks.md", "settings.md", "causes.md"])
def test_a_generated_page_is_current(name):
    file = REPOSITORY / "docs/reference" / name
    assert file.read_text("utf-8") == pages(REPOSITORY)[file], "run `./kiln nox -s reference`"


def test_the_generated_pages_explain_every_setting():
    text = "".join(pages(REPOSITORY).values())
    for row in SETTINGS.values():
        assert f"| `{row.name}` |" in text or re.search(rf"\| `{row.flag}[=`[]", text), row.name


@pytest.mark.parametrize("program", [KILN, (BIN / "invoke",)], ids=["kiln", "invoke"])
def test_a_users_own_task_runs_and_can_call_ours(repository, program):
    with (repository.root / "tasks.py").open("a") as file:
        file.write(OWN_TASK)
    done = repository.execute(*program, "plan", "--cuda=12.3.2")
    assert json.loads(done.stdout)["cuda"]["version"] == "12.3.2", done.stderr


def test_the_example_in_the_comment_is_a_task(repository):
    file = repository.root / "tasks.py"
    head, _, example = file.read_text().partition("run them:\n")
    file.write_text(head + "\n" + re.sub(r"(?m)^# ?", "", example))
    assert "--to" in repository.execute(*KILN, "--help", "upload").stdout


def test_another_projects_tasks_py_is_not_run(project):
    (project.root / "tasks.py").write_text("raise SystemExit('not ours')\n")
    assert "patch.new" in project.execute(*KILN, "--list").stdout


@pytest.mark.parametrize("line", ["import no_such_module", "def broken(:", "del namespace"])
def test_a_broken_tasks_py_is_named(project, line):
    with (project.root / "tasks.py").open("a") as file:
        file.write(f"{line}\n")
    done = project.execute(*KILN, "clean", "--json")
    error = json.loads(done.stdout)["error"]
    assert (done.returncode, error["cause"]) == (2, "bad-tasks-file")
    assert "tasks.py" in error["message"] and "Traceback" not in done.stderr


def test_the_four_sessions_are_there(repository):
    done = repository.execute(BIN / "nox", "--list")
    assert {"cpu_smoke", "gpu_smoke", "cpu_bench", "gpu_bench"} <= {*done.stdout.split()}


@pytest.mark.parametrize("program", ["nox", "invoke"])
def test_a_missing_import_in_jaxkiln_is_shown_and_does_not_start_the_launcher(repository, program):
    source = repository.folder / "broken/jaxkiln"
    shutil.copytree(Path(jaxkiln.cli.__file__).parents[1], source)
    (source / "cli/usage.py").write_text("import no_such_module\n")
    (repository.root / "kiln").write_text("print('the launcher was started')\n")
    repository.env["PYTHONPATH"] = str(source.parent)
    done = repository.execute(BIN / program, "--list")
    assert done.returncode and "no_such_module" in done.stderr and "launcher" not in done.stdout


@pytest.mark.parametrize("task", ["verify", "bench"])
def test_an_unknown_project_is_refused(project, task):
    assert "banana" in project.refused(2, "bad-setting", task, "--project=banana")
