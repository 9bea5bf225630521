"""Our help and our usage errors in place of Invoke's.

Under the `invoke` command the Program is not ours and has no hooks, but it loads our tasks before
it parses their flags. So its methods are wrapped. Only a bare `invoke --help` comes earlier.
"""

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from invoke.collection import Collection
from invoke.exceptions import ParseError
from invoke.program import Program

from jaxkiln.cli.runner import fail
from jaxkiln.cli.task import Task
from jaxkiln.util.errors import InputError


class UsageExit(SystemExit):
    """The exit after a command line that cannot be parsed."""


def front_end() -> str:
    """The command that the user typed, for a message that shows another."""
    started = Path(sys.argv[0])
    if "invoke" in (started.stem, started.parent.name) or started.stem == "inv":
        return "invoke"
    if started.stem != "jaxkiln" and Path(sys.prefix).with_name("kiln").is_file():
        return r".\kiln" if sys.platform == "win32" else "./kiln"
    return "jaxkiln"


def replace_invokes_messages() -> None:
    parse_tasks, list_flat = Program.parse_tasks, Program.list_flat
    print_task_help = Program.print_task_help

    def parse_only_what_is_needed(self: Program) -> None:
        tasks = self.collection
        if self.args.list.value and not (self.core.unparsed or self.args.help.value):
            self.collection = Collection()  # a bare --list needs no parser for hundreds of flags
        parse_tasks(self)
        self.collection = tasks

    def list_in_groups(self: Program) -> None:
        from jaxkiln.cli.help import task_list

        if self.list_root or self.list_depth:
            list_flat(self)
        else:
            print(task_list(front_end(), self.collection))

    def print_overview(self: Program) -> None:
        from jaxkiln.cli.help import overview

        print(overview(front_end(), self.collection, self.initial_context))

    def print_flags_in_groups(self: Program, name: str) -> None:
        from jaxkiln.cli.catalog import short_name
        from jaxkiln.cli.help import task_help

        if isinstance(task := self.collection[name], Task):
            print(task_help(front_end(), short_name(self.collection, name), task))
        else:
            print_task_help(self, name)

    methods: dict[str, Callable[..., None]] = {
        "parse_core": _refusing(Program.parse_core),
        "parse_tasks": _refusing(parse_only_what_is_needed),
        "parse_cleanup": _refusing(Program.parse_cleanup),  # which finds `--help NO-SUCH-TASK`
        "list_flat": list_in_groups,
        "print_help": print_overview,
        "print_task_help": print_flags_in_groups,
    }
    for name, method in methods.items():
        setattr(Program, name, method)


def _refusing(parse: Callable[..., None]) -> Callable[..., None]:
    """Invoke exits with 1 on an unknown task or flag, but 1 must mean that a step failed."""

    def parse_or_refuse(self: Program, *arguments: object) -> None:
        try:
            parse(self, *arguments)
        except ParseError as error:
            from jaxkiln.cli.mistyped import usage_error

            tasks = getattr(self, "collection", None) or Collection()
            run_before_hooks(tasks, self.argv[1:])
            session = getattr(self, "session", None)
            refusal = usage_error(error, tasks, self.initial_context, front_end(), session)
            raise UsageExit(fail(refusal, as_json="--json" in self.argv)) from None

    return parse_or_refuse


def run_before_hooks(tasks: Collection, words: Sequence[str]) -> None:
    """Retire the earlier results of each task on a refused command line."""
    import argparse

    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for flag in ("--profile", "--reports", "--backend", "--out"):
        parser.add_argument(flag, nargs="?")
    known, others = parser.parse_known_args(words)
    flags = {name: value for name, value in vars(known).items() if value}
    if "--dry-run" in others:
        flags["dry_run"] = True
    for name, task in tasks.tasks.items():
        if name in others and isinstance(task, Task) and task.before:
            with suppress(InputError, OSError):  # the usage error is the one to show
                task.before(flags)
