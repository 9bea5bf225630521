"""The manual's generated pages, of settings and causes. `./kiln nox -s reference` writes them."""

import inspect
import re
from collections.abc import Iterable

from jaxkiln.cli.task import Task
from jaxkiln.cli.tasks import namespace
from jaxkiln.config.settings import GENERAL, OF_TASKS, PARTS, Effect, Setting
from jaxkiln.diagnose.rules import load_rules

_INTRODUCTION = """\
# Settings

<!-- Made from src/jaxkiln/config/settings.py by `./kiln nox -s reference`. Edit that file. -->

The setting `cuda_path` is the flag `--cuda-path`, the variable `JAXKILN_CUDA_PATH`, and the key
`cuda_path` in a [profile](../how-to/build.md). A flag overrides its variable, which overrides the
profile. Relative paths start at the current folder. A setting that changes the wheels goes into the
[native key](builds.md).
"""
_COLUMNS = ("Setting", "Meaning", "Default", "Given by", "Changes the wheels", "Tasks")
_CAUSES_INTRODUCTION = """\
# Causes

<!-- Made from configs/data/causes/ by `./kiln nox -s reference`. Edit those files. -->

[`diagnose`](../how-to/troubleshoot.md) reports these causes. Some have further remedies for
particular messages. A cause marked *general* says only what kind of failure it was, and is reported
when no specific cause is found. Rules and remedies are model-labelled.
"""


def causes_page() -> str:
    topics: dict[str, list[str]] = {}
    for rule in {rule.cause: rule for rule in load_rules()}.values():  # variants come first
        mark = "" if rule.rank == "cause" else " (general)"
        remedy = re.sub(r"[<*|]", r"\\\g<0>", rule.remedy[0].upper() + rule.remedy[1:])
        topics.setdefault(rule.topic, []).append(f"| `{rule.cause}`{mark} | {remedy} |\n")
    head = "| Cause | Remedy |\n| --- | --- |\n"
    tables = (f"## {topic}\n\n{head}{''.join(rows)}" for topic, rows in topics.items())
    return "\n".join([_CAUSES_INTRODUCTION, *tables])


def settings_page() -> str:
    sections: dict[str, Iterable[Setting]] = {"General": GENERAL}
    for part, rows in PARTS.items():
        sections[str(inspect.getdoc(part)).partition(".")[0]] = rows
    sections["Settings of single tasks"] = OF_TASKS
    tables = (f"## {title}\n\n{_table(rows)}\n" for title, rows in sections.items())
    return "\n".join([_INTRODUCTION, *tables])


def _table(rows: Iterable[Setting]) -> str:
    lines = [_COLUMNS, ["---"] * len(_COLUMNS), *map(_cells, rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _cells(row: Setting) -> list[str]:
    ways = {"flag": row.form != "no flag", "variable": row.has_variable, "profile": row.in_profile}
    tasks = [
        name.removesuffix(".apply")
        for name in sorted(namespace.task_names)
        if isinstance(task := namespace[name], Task) and task.settings.get(row.name) == row
    ]
    return [
        f"`{row.name}`",
        row.help,
        row.default_in_words,
        ", ".join(way for way, is_open in ways.items() if is_open),
        "" if row.effect is Effect.NONE else "yes",
        "all" if len(tasks) == len(namespace.task_names) else ", ".join(tasks),
    ]
