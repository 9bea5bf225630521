"""The `@task` of jaxkiln's own tasks: Invoke's, with flags that come from the table of settings.

Each keyword parameter of the function is the setting of that name in config/settings.py. It gets
the parsed value of its flag or variable, or else the table's default. Invoke itself parses no
value, since it would read 12.10 as a number and crash on a bad one.
"""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, cast

from invoke import tasks
from invoke.context import Context
from invoke.parser.argument import Argument

from jaxkiln.cli.runner import Outcome, run_task
from jaxkiln.config.settings import SETTINGS, Flags, Setting
from jaxkiln.util.errors import InputError


class Task(tasks.Task[Callable[..., Any]]):
    """Its function returns an Outcome or raises a KilnError, and the runner reports either."""

    def __init__(
        self,
        body: Callable[..., Outcome],
        *,
        takes: Iterable[str | Setting],
        before: Callable[[Flags], None] | None,
        **options: Any,
    ) -> None:
        super().__init__(body, positional=(), **options)
        self.before = before
        _, *self._parameters = inspect.signature(body).parameters
        named = (name for name in self._parameters if name != "flags")
        rows = (SETTINGS[s] if isinstance(s, str) else s for s in (*named, *takes, "json"))
        self.settings: Mapping[str, Setting] = {row.name: row for row in rows}

    def get_arguments(self, ignore_unknown_help: bool | None = None) -> list[Argument]:
        return [_argument(row) for row in self.settings.values()]

    def __call__(self, context: Context, /, **given: object) -> None:  # type: ignore[override]
        self.times_called += 1
        flags = {name: value for name, value in given.items() if value not in (None, False, [])}
        run_task(lambda: self._run(context, flags), as_json="json" in flags)

    def _run(self, context: Context, flags: Flags) -> Outcome:
        from jaxkiln.config.loading import value_of

        if unknown := flags.keys() - self.settings.keys():  # in a call from a user's task
            problem = f"The task {self.name} has no setting {min(unknown)!r}."
            raise InputError("usage", problem, remedy=f"`--help {self.name}` lists its flags.")
        if context.config.run.dry:  # Invoke's own --dry would skip nothing of what we do
            if "dry_run" not in self.settings:
                raise InputError("usage", "This task has no dry run.", remedy="drop --dry.")
            flags = {**flags, "dry_run": True}
        if self.before:
            self.before(flags)
        arguments = {
            name: flags if name == "flags" else value_of(self.settings[name], flags)
            for name in self._parameters
        }
        return cast(Outcome, self.body(context, **arguments))


def task(
    takes: Iterable[str | Setting] = (),
    *,
    before: Callable[[Flags], None] | None = None,
    **options: Any,
) -> Callable[[Callable[..., Outcome]], Task]:
    """Make a task of a function.

    `takes` names further settings, which the function passes on to `load_request` in its `flags`.
    A Setting there replaces the table's for this task. `before` runs first of all, even if the
    command line cannot be parsed. `options` are Invoke's, such as `name`.
    """
    decorator = tasks.task(klass=Task, takes=takes, before=before, **options)
    return cast(Callable[[Callable[..., Outcome]], Task], decorator)


def _argument(row: Setting) -> Argument:
    return Argument(
        name=row.flag.removeprefix("--"),
        attr_name=row.name if "_" in row.name else None,
        kind={"switch": bool, "repeated": list}.get(row.form, str),
        default=False if row.form == "switch" else None,
        optional=row.form == "optional value",
        help=row.description,
    )
