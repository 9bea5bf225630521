"""Explaining a command line that Invoke could not parse, with a suggestion."""

import re
from collections.abc import Iterable

from invoke.collection import Collection
from invoke.exceptions import ParseError
from invoke.parser.context import ParserContext

from jaxkiln.cli.catalog import short_name
from jaxkiln.cli.task import Task
from jaxkiln.config.settings import SETTINGS
from jaxkiln.util.errors import InputError
from jaxkiln.util.text import did_you_mean

# Invoke has the offending word only in its message.
_UNKNOWN = re.compile(r"No idea what ['\"](.*)['\"] is!", re.DOTALL)
_NO_VALUE = re.compile(r"Flag <Argument: ([\w-]+).*needed value")
_SESSION = re.compile(r"(cpu|gpu)[_-](smoke|bench)")


def usage_error(
    error: ParseError, tasks: Collection, core: ParserContext, program: str, session: str | None
) -> InputError:
    """`session` is the Nox session that runs the task, if one does."""
    context = error.context if error.context and error.context.name else None
    name = short_name(tasks, str(context.name)) if context else None
    remedy = f"`{program} --list` shows the tasks."
    if name:
        remedy = f"`{program} --help {name}` shows the flags."
    problem = str(error)
    if missing := _NO_VALUE.match(problem):
        flag = f"--{missing[1].replace('_', '-')}"
        problem = f"{flag} needs a value, as in {flag}=VALUE."
    elif unknown := _UNKNOWN.fullmatch(problem):
        word = unknown[1]
        if word.startswith("-"):
            problem = _unknown_flag(word, tasks, context or core, session or name)
        elif session:
            problem = f"{session} takes only flags, not {word!r}.{_as_flag(word, context)}"
        elif match := _SESSION.fullmatch(word):
            problem = f"{match[1]}_{match[2]} is a Nox session, not a task."
            task = "verify" if match[2] == "smoke" else "bench"
            remedy = f"`{program} {task} --backend={match[1]}` does the same."
        else:
            problem = _unknown_task(word, tasks, context, name)
    return InputError("usage", problem, remedy=remedy)


def _unknown_flag(flag: str, tasks: Collection, context: ParserContext, name: str | None) -> str:
    owners = [
        short_name(tasks, each)
        for each in sorted(tasks.task_names)
        if isinstance(task := tasks[each], Task)
        and flag in (r.flag for r in task.settings.values())
    ]
    if not name:
        if owners:
            return f"{flag} must come after the task's name."
        return f"There is no option {flag}.{_closest_flag(flag, context.flags)}"
    if owners:
        return f"{name} has no flag {flag}. It is a flag of {', '.join(owners)}."
    return f"{name} has no flag {flag}.{_closest_flag(flag, [*context.flags, '--help'])}"


def _unknown_task(
    word: str, tasks: Collection, context: ParserContext | None, task: str | None
) -> str:
    names = [short_name(tasks, name) for name in tasks.task_names]
    endings = [name for name in names if name.endswith(f".{word}")]  # as in `patch new`
    guess = f" Did you mean {endings[0]!r}?" if endings else did_you_mean(word, [*names, "--help"])
    if context is None:
        return f"There is no task {word!r}.{guess}"
    guess = (endings and guess) or _as_flag(word, context) or guess
    hint = guess or " A value goes after its flag, as in --flag=VALUE, and a switch takes none."
    return f"{word!r} is neither a task nor a flag of {task}.{hint}"


def _as_flag(word: str, context: ParserContext | None) -> str:
    """A suggestion for a flag that lacks its dashes, such as cuda=12.4."""
    name = word.partition("=")[0].replace("-", "_")
    flag = SETTINGS[name].flag if name in SETTINGS else None
    return f" Did you mean {flag!r}?" if context and flag in context.flags else ""


def _closest_flag(flag: str, known: Iterable[str]) -> str:
    """The dashes are left out of the comparison, or they would make all short flags alike."""
    names = [name[2:] for name in known if name.startswith("--")]
    word = flag.lstrip("-").replace("_", "-")
    starts = [name for name in names if word.startswith(f"{name}-")]  # as in --cuda-version
    guess = did_you_mean(word, names, cutoff=0.7) or did_you_mean(word, starts, cutoff=0)
    return guess.replace(" '", " '--", 1)
