"""--list, --help, and mistyped command lines."""

import json
import re
import sys

import pytest

from jaxkiln.cli.catalog import EVERYDAY, JOB, task_groups
from jaxkiln.cli.help import task_help, task_list
from jaxkiln.cli.tasks import namespace
from tests.support.project import BIN

FRONT_ENDS = {
    "invoke": [BIN / "invoke"],
    "jaxkiln": [BIN / "jaxkiln"],
    "kiln": [sys.executable, "-P", "-m", "jaxkiln"],
}
OWN_TASK = '''
from invoke import task

@task(aliases=["up"])
def upload(c):
    """Copy the wheels to a server."""

namespace.add_task(upload)
'''
IMPORT_ONLY = "from jaxkiln.cli.tasks import namespace\n"  # as in the tasks.py that `init` writes


@pytest.mark.parametrize(
    ("front_end", "option", "tasks_py"),
    [("invoke", "--list", None), ("invoke", "--list", IMPORT_ONLY), ("kiln", "--help", None)],
)
def test_the_tasks_come_first_in_the_order_of_the_job(project, front_end, option, tasks_py):
    file = project.root / "tasks.py"
    file.write_text((tasks_py or file.read_text()) + OWN_TASK)
    text = project.execute(*FRONT_ENDS[front_end], option).stdout
    assert re.findall(r"(?m)^  (\w[\w.]*)", text) == [*EVERYDAY, "upload"]
    assert re.findall(r"(?m)^(\w.*):$", text)[: len(JOB) + 1] == [*JOB, "Your own tasks"]
    assert re.search(r"upload, up +Copy the wheels to a server", text)


def test_invokes_other_listings_still_work(project):
    assert json.loads(project.run_task("--list", "--list-format=json").stdout)["tasks"]
    assert "doctor" not in project.run_task("--list=patch").stdout


def test_each_summary_fits_on_one_line(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    assert not re.search(r"(?m)^   ", task_list("jaxkiln", namespace))


@pytest.mark.parametrize("name", [n for group in task_groups(namespace).values() for n in group])
def test_a_tasks_help_has_each_flag_once_and_the_everyday_ones_first(monkeypatch, name):
    monkeypatch.setenv("COLUMNS", "80")
    text, rows = task_help("./kiln", name, namespace[name]), namespace[name].settings
    flags = re.findall(r"(?m)^  (--[\w-]+)", text)
    assert sorted(flags) == sorted(row.flag for row in rows.values())
    assert flags[: len(EVERYDAY[name])] == [rows[each].flag for each in EVERYDAY[name]]
    assert f"Example: ./kiln {name}" in text and max(map(len, text.splitlines())) <= 80


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("biuld", "Did you mean 'build'?"),
        ("--help biuld", "Did you mean 'build'?"),
        ("patch.nwe", "Did you mean 'patch.new'?"),
        ("patch new", "Did you mean 'patch.new'?"),
        ("gpu_smoke", "invoke verify --backend=gpu"),
        ("--hlep", "Did you mean '--help'?"),
        ("--cuda=12 build", "--cuda must come after the task's name"),
        ("build --dry_run", "Did you mean '--dry-run'?"),
        ("build --cuda-version=12", "Did you mean '--cuda'?"),
        ("build cuda=12", "Did you mean '--cuda'?"),
        ("build quick", "A value goes after its flag"),
        ("build --against=pypi", "It is a flag of bench."),
        ("build --zzz", "no flag --zzz.\nTo fix: `invoke --help build`"),
        ("build --cuda-path", "--cuda-path needs a value"),
        ("--list-depth", "--list-depth needs a value"),
    ],
)
def test_a_mistyped_command_line_gets_a_suggestion(project, line, advice):
    done = project.run_task(*line.split())
    assert done.returncode == 2 and advice in done.stderr and not done.stdout


@pytest.mark.parametrize(
    ("argv", "advice"),
    [
        *(
            ([*argv, "build", "--cdua=12"], "Did you mean '--cuda'?")
            for argv in FRONT_ENDS.values()
        ),
        ([BIN / "nox", "-s", "gpu_smoke", "--", "--wheel=x"], "Did you mean '--wheels'?"),
        ([BIN / "nox", "-s", "cpu_bench", "--", "--backend=gpu"], "always runs on the CPU"),
    ],
    ids=[*FRONT_ENDS, "nox", "nox --backend"],
)
def test_every_front_end_exits_with_2_and_prints_json(project, argv, advice):
    project.env["INVOKE_RUN_WARN"] = "1"
    done = project.execute(*argv, "--json")
    error = json.loads(done.stdout)["error"]
    assert (done.returncode, error["cause"]) == (2, "usage")
    assert advice in error["message"] and done.stderr.count(advice) == 1
