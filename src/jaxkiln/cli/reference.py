"""The generated pages of docs/reference/. `./kiln nox -s reference` writes them."""

import ast
import inspect
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from jaxkiln.cli.catalog import flag_groups, task_groups, title_of
from jaxkiln.cli.task import Task
from jaxkiln.cli.tasks import namespace
from jaxkiln.config.settings import GENERAL, OF_TASKS, PARTS, Effect, Setting
from jaxkiln.diagnose.rules import load_rules

_TASKS_INTRODUCTION = """\
# Tasks

<!-- Made from src/jaxkiln/cli/ and noxfile.py by `./kiln nox -s reference`. Edit those files. -->

Run a task as `./kiln TASK`, `invoke TASK` or `jaxkiln TASK`. `--list` lists the tasks, and
`--help TASK` explains all flags of one. A bare `invoke --help` shows only Invoke's own options.

Every task accepts `--json`. This page explains the flags that are particular to a task, and
[Settings](settings.md) explains the shared ones.
"""
_SESSIONS_INTRODUCTION = """\
## Nox sessions

Run a session as `nox -s NAME` or `./kiln nox -s NAME`, with its flags after `--`. The smoke
sessions accept the flags of [`verify`](#verify), and the benchmark sessions those of
[`bench`](#bench), except `--backend`. They exit with 1 if they fail, and with 2 for a mistyped
flag. A repository that `init` made has only those four sessions.
"""
_SETTINGS_INTRODUCTION = """\
# Settings

<!-- Made from src/jaxkiln/config/settings.py by `./kiln nox -s reference`. Edit that file. -->

These are the keys of a profile, and the flags that several tasks share. [Tasks](tasks.md) has the
other flags, and says which task accepts which.

The setting `cuda_path` is the flag `--cuda-path`, the variable `JAXKILN_CUDA_PATH`, and the key
`cuda_path` in a [profile](../how-to/build.md). A flag overrides its variable, which overrides the
profile. Relative paths start at the current folder. A setting that changes the wheels goes into the
[native key](builds.md).
"""
_CAUSES_INTRODUCTION = """\
# Causes

<!-- Made from configs/data/causes/ by `./kiln nox -s reference`. Edit those files. -->

[`diagnose`](../how-to/troubleshoot.md) reports these causes. Some have further remedies for
particular messages. A cause marked *general* says only what kind of failure it was, and is reported
when no specific cause is found. Rules and remedies are model-labelled.
"""


def pages(repository: Path) -> dict[Path, str]:
    """Each page's file, and the text that it should have."""
    texts = {
        "tasks.md": tasks_page(repository / "noxfile.py"),
        "settings.md": settings_page(),
        "causes.md": causes_page(),
    }
    return {repository / "docs/reference" / name: text for name, text in texts.items()}


def tasks_page(noxfile: Path) -> str:
    blocks, shared = [_TASKS_INTRODUCTION], _shared_settings()
    for title, group in task_groups(namespace).items():
        blocks.append(f"## {title}\n")
        for name, task in group.items():
            assert isinstance(task, Task)
            blocks += _task_section(name, task, shared)
    sessions = _table(("Session", "What it does"), _sessions(noxfile))
    return "\n".join([*blocks, _SESSIONS_INTRODUCTION, sessions])


def settings_page() -> str:
    columns = ("Setting", "Meaning", "Default", "Given by", "Changes the wheels")
    tables = (
        f"## {title}\n\n{_table(columns, map(_setting_cells, rows))}"
        for title, rows in _shared_settings().items()
    )
    return "\n".join([_SETTINGS_INTRODUCTION, *tables])


def causes_page() -> str:
    topics: dict[str, list[tuple[str, str]]] = {}
    for rule in {rule.cause: rule for rule in load_rules()}.values():  # variants come first
        mark = "" if rule.rank == "cause" else " (general)"
        remedy = re.sub(r"[<*]", r"\\\g<0>", rule.remedy[0].upper() + rule.remedy[1:])
        topics.setdefault(rule.topic, []).append((f"`{rule.cause}`{mark}", remedy))
    tables = (
        f"## {topic}\n\n{_table(('Cause', 'Remedy'), rows)}" for topic, rows in topics.items()
    )
    return "\n".join([_CAUSES_INTRODUCTION, *tables])


def _shared_settings() -> dict[str, Sequence[Setting]]:
    """The sections of settings.md."""
    tasks = (namespace[name] for name in namespace.task_names)
    uses = Counter(
        row for task in tasks if isinstance(task, Task) for row in task.settings.values()
    )
    return {
        "General": GENERAL,
        **{title_of(part): rows for part, rows in PARTS.items()},
        "Other shared flags": [r for r in OF_TASKS if r.in_profile or uses[r] > 1],
    }


def _task_section(name: str, task: Task, shared: dict[str, Sequence[Setting]]) -> Iterator[str]:
    about, _, example = str(inspect.getdoc(task)).partition("\n\nExample: jaxkiln ")
    yield f"### {name}\n\n{about}\n\nExample: `invoke {example}`\n"
    flags = [row for rows in flag_groups(name, task).values() for row in rows if row.name != "json"]
    explained = {row for rows in shared.values() for row in rows}
    if own := [row for row in flags if row not in explained]:
        cells = ((f"`{r.usage}`", r.description, _variable(r)) for r in own)
        yield _table(("Flag", "Meaning", "Variable"), cells)
    lines = []
    for title, rows in shared.items():
        if taken := [row for row in flags if row in rows]:
            is_all = all(row.name in task.settings for row in rows if row.form != "no flag")
            names = "all flags" if is_all else ", ".join(f"`{row.flag}`" for row in taken)
            anchor = re.sub(r"[^\w-]", "", title.lower().replace(" ", "-"))
            lines.append(f"- [{title}](settings.md#{anchor}): {names}\n")
    if lines:
        yield "".join(lines)


def _sessions(noxfile: Path) -> Iterator[tuple[str, str]]:
    """The file is read and not run, since running it would register its sessions again."""
    for node in ast.parse(noxfile.read_bytes()).body:
        if isinstance(node, ast.FunctionDef) and node.decorator_list:
            yield f"`{node.name}`", " ".join(str(ast.get_docstring(node)).split())


def _variable(row: Setting) -> str:
    return f"`{row.variable}`" if row.has_variable else ""


def _setting_cells(row: Setting) -> list[str]:
    ways = {"flag": row.form != "no flag", "variable": row.has_variable, "profile": row.in_profile}
    return [
        f"`{row.name}`",
        row.help,
        row.default_in_words,
        ", ".join(way for way, is_open in ways.items() if is_open),
        "" if row.effect is Effect.NONE else "yes",
    ]


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = (
        [cell.replace("|", r"\|") for cell in row] for row in (header, ["---"] * len(header), *rows)
    )
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)
