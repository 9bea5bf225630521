"""The order in which the help and the reference show the tasks and their flags."""

import inspect
from typing import Any

from invoke import tasks
from invoke.collection import Collection

from jaxkiln.cli.task import Task
from jaxkiln.config.settings import PARTS, Setting

# The tasks in the order of the job, each with its everyday flags.
JOB = {
    "Get the machine ready": {
        "doctor": "profile cuda cudnn ref",
        "versions": "gpu ref",
        "fetch": "cuda cudnn dry_run",
        "install": "cuda cudnn method driver dry_run yes",
        "purge": "cuda cudnn dry_run yes",
    },
    "Choose the source, and patch it": {
        "pin": "profile ref",
        "patch": "profile xla",
        "patch.new": "name profile",
        "patch.pick": "commit pr profile",
        "patch.refresh": "name profile",
        "patch.check": "profile",
    },
    "Build the wheels": {
        "build": "profile cuda cudnn compute cpu ref native python dry_run out",
    },
    "Test them": {
        "verify": "backend wheels upstream_tests test",
        "audit": "wheels compute",
        "bench": "backend wheels against only",
        "compare": "base new",
    },
    "Share them": {
        "publish": "index wheels",
        "bundle": "profile out",
    },
    "Follow upstream, and find what broke": {
        "upgrade": "ref profile dry_run continue abort",
        "tables.update": "dry_run",
        "nightly": "profile index skip accept",
        "bisect": "good bad test smoke benchmark profile native",
        "diagnose": "log",
    },
    "Housekeeping": {
        "clean": "older_than max_size dry_run",
        "init": "profile",
        "test": "only rig",
    },
}
EVERYDAY = {name: flags.split() for group in JOB.values() for name, flags in group.items()}
_SMALLEST_GROUP = 3

AnyTask = tasks.Task[Any]


def task_groups(collection: Collection) -> dict[str, dict[str, AnyTask]]:
    """The tasks under their headings. One of ours that JOB lacks goes under the last."""
    left = {short_name(collection, name): collection[name] for name in collection.task_names}
    own = {n: task for n, task in sorted(left.items()) if not _is_ours(task)}
    left = {name: task for name, task in left.items() if name not in own}
    groups = {title: {n: left.pop(n) for n in names if n in left} for title, names in JOB.items()}
    groups[[*JOB][-1]] |= left
    return {title: group for title, group in {**groups, "Your own tasks": own}.items() if group}


def short_name(collection: Collection, name: str) -> str:
    """`patch` for `patch.apply`, which is that collection's default task."""
    parent = name.rpartition(".")[0]
    return parent if parent and parent in collection.task_names.get(name, ()) else name


def flag_groups(name: str, task: Task) -> dict[str, list[Setting]]:
    """A task's flags under their headings: the everyday ones, its others, and the shared sets."""
    left = dict(task.settings)
    everyday = [left.pop(flag) for flag in EVERYDAY.get(name, ())]
    shared = {}
    for part, rows in PARTS.items():
        if len(names := [row.name for row in rows if row.name in left]) >= _SMALLEST_GROUP:
            shared[title_of(part)] = [left.pop(name) for name in names]
    others = "More flags" if everyday else "Flags"
    groups = {"Everyday flags": everyday, others: list(left.values()), **shared}
    return {title: rows for title, rows in groups.items() if rows}


def title_of(part: type) -> str:
    return str(inspect.getdoc(part)).partition(".")[0]


def summary_of(task: object) -> str:
    return (inspect.getdoc(task) or "").partition("\n")[0]


def _is_ours(task: AnyTask) -> bool:
    return task.body.__module__.startswith("jaxkiln.")
