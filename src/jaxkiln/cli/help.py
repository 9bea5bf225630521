"""The text of --list and --help."""

import inspect
import shutil
import textwrap
from collections.abc import Iterable, Mapping

from invoke.collection import Collection
from invoke.parser.context import ParserContext

from jaxkiln.cli.catalog import flag_groups, summary_of, task_groups
from jaxkiln.cli.task import Task

_MAX_WIDTH, _MAX_INDENT = 100, 26
_OPTIONS = {
    "--help TASK": "Show a task's flags and an example.",
    "--list": "List the tasks.",
    "--version": "Print the version.",
    "--print-completion-script=SHELL": "Print tab completion for bash, zsh or fish.",
}


def task_list(program: str, collection: Collection) -> str:
    default = f"Default task: {collection.default}\n" if collection.default else ""
    return f"{_tasks(collection)}\n\n{default}`{program} --help TASK` shows a task's flags."


def overview(program: str, collection: Collection, core: ParserContext) -> str:
    shown = {option.replace("=", " ").split()[0] for option in _OPTIONS}
    others = [flag for flag in core.flags if flag.startswith("--") and flag not in shown]
    return "\n\n".join(
        [
            f"Usage: {program} TASK [FLAGS]",
            "Build matched JAX wheels from a commit and your patches, and test them.",
            _tasks(collection),
            _columns({"Options": _OPTIONS.items()}),
            _filled(f"Invoke's other options also work: {', '.join(sorted(others))}."),
        ]
    )


def task_help(program: str, name: str, task: Task) -> str:
    about, _, example = str(inspect.getdoc(task)).partition("\n\nExample: jaxkiln ")
    groups = flag_groups(name, task).items()
    parts = [
        f"Usage: {program} {name} [FLAGS]",
        *map(_filled, about.split("\n\n")),
        example and f"Example: {program} {example}",
        _columns({title: [(row.usage, row.description) for row in rows] for title, rows in groups}),
    ]
    if row := next((r for _, rows in groups for r in rows if r.has_variable), None):
        parts.append(_filled(f"Most flags have a variable, as {row.flag} has {row.variable}."))
    return "\n\n".join(filter(None, parts))


def _tasks(collection: Collection) -> str:
    return _columns(
        {
            title: [(", ".join([name, *t.aliases]), summary_of(t)) for name, t in group.items()]
            for title, group in task_groups(collection).items()
        }
    )


def _columns(groups: Mapping[str, Iterable[tuple[str, str]]]) -> str:
    """Headed lists of names and their texts. A long name gets a line to itself."""
    lists = {title: list(rows) for title, rows in groups.items()}
    lengths = (len(name) + 4 for rows in lists.values() for name, _ in rows)
    indent = " " * max((length for length in lengths if length <= _MAX_INDENT), default=_MAX_INDENT)
    blocks = []
    for title, rows in lists.items():
        lines = [f"{title}:"]
        for name, text in rows:
            left, right = f"  {name}  ", _filled(text, indent)
            joined = (
                f"{left.rstrip()}\n{right}"
                if len(left) > len(indent)
                else left + right[len(left) :]
            )
            lines.append(joined.rstrip())
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks)


def _filled(text: str, indent: str = "") -> str:
    width = min(max(shutil.get_terminal_size().columns, 2 * _MAX_INDENT), _MAX_WIDTH)
    return textwrap.fill(
        text,
        width,
        initial_indent=indent,
        subsequent_indent=indent,
        break_on_hyphens=False,
        break_long_words=False,
    )
