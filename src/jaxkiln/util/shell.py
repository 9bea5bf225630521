"""Commands as text that can be read, and pasted into a POSIX shell."""

import shlex
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from jaxkiln.util.command import Command

_WIDTH = 80
_CONTINUATION = "    "


class Step(NamedTuple):
    """A numbered step of a script. It has no commands if jaxkiln does the work itself."""

    title: str
    commands: Sequence[Command] = ()
    is_main: bool = False  # give each of its options a line


def script(steps: Sequence[Step]) -> str:
    """The steps as a script. A variable that several commands share is exported once, first."""
    shared = _shared_variables(steps)
    blocks = []
    if shared:
        lines = []
        for numbers in dict.fromkeys(shared.values()):
            lines.append(f"# Environment of {_steps_in_words(numbers)}")
            first, *others = (_assignment(*v) for v, users in shared.items() if users == numbers)
            lines.append(wrapped([f"export {first}", *others]))
        blocks.append(lines)
    folder = None
    for number, step in enumerate(steps, 1):
        lines = [f"# {number}. {step.title}"]
        for command in step.commands:
            if command.cwd != folder:
                folder = command.cwd
                lines.append(f"cd {quote(str(folder))}")
            own = [_assignment(*each) for each in command.env.items() if each not in shared]
            lines.append(wrapped([*own, *map(quote, command.argv)], spread=step.is_main))
        blocks.append(lines)
    return "\n\n".join("\n".join(lines) for lines in blocks)


def wrapped(words: Iterable[str], *, indent: str = "", spread: bool = False) -> str:
    """Join quoted words into continued lines. With `spread`, each option starts a line."""
    first, *others = words
    lines = [indent + first]
    for word in others:
        if len(f"{lines[-1]} {word} \\") > _WIDTH or (spread and word.lstrip("'").startswith("--")):
            lines.append(indent + _CONTINUATION + word)
        else:
            lines[-1] += f" {word}"
    return " \\\n".join(lines)


def quote(word: str) -> str:
    """As shlex.quote, but a word with apostrophes gets double quotes if they are safe."""
    if "'" in word and not set(word) & set('"$`\\!'):
        return f'"{word}"'
    return shlex.quote(word)


def _assignment(name: str, value: str) -> str:
    return f"{name}={quote(value)}"


def _shared_variables(steps: Sequence[Step]) -> dict[tuple[str, str], tuple[int, ...]]:
    """The variables that several commands get, always with one value, and their steps."""
    users: dict[tuple[str, str], list[int]] = {}
    for number, step in enumerate(steps, 1):
        for command in step.commands:
            for variable in command.env.items():
                users.setdefault(variable, []).append(number)
    values = Counter(name for name, _ in users)
    return {
        variable: tuple(dict.fromkeys(numbers))
        for variable, numbers in users.items()
        if len(numbers) > 1 and values[variable[0]] == 1
    }


def _steps_in_words(numbers: Sequence[int]) -> str:
    *others, last = numbers
    return f"steps {', '.join(map(str, others))} and {last}" if others else f"step {last}"
