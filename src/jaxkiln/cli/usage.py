"""A command line that cannot be parsed: bad input, with exit code 2 like any other."""

import sys
from collections.abc import Sequence
from contextlib import suppress

from invoke.collection import Collection
from invoke.exceptions import ParseError
from invoke.program import Program

from jaxkiln.cli.runner import fail
from jaxkiln.cli.task import Task
from jaxkiln.util.errors import InputError


def give_usage_errors_their_exit_code() -> None:
    """Invoke exits with 1 on an unknown task or flag, and 1 must mean that a step failed.

    Under the `invoke` command the Program is not ours and has no hook for this, but it loads
    our tasks before it parses their flags. So its method is wrapped.
    """
    parse_tasks = Program.parse_tasks

    def parse_tasks_or_refuse(self: Program) -> None:
        tasks = self.collection
        if self.args.list.value and not (self.core.unparsed or self.args.help.value):
            self.collection = Collection()  # a bare --list needs no parser for hundreds of flags
        try:
            parse_tasks(self)
        except ParseError as error:
            run_before_hooks(tasks, self.core.unparsed)
            remedy = (
                f"`{self.binary} --list` shows the tasks, and `{self.binary} --help TASK` flags."
            )
            refusal = InputError("usage", str(error), remedy=remedy)
            sys.exit(fail(refusal, as_json="--json" in self.argv))
        self.collection = tasks

    Program.parse_tasks = parse_tasks_or_refuse  # type: ignore[method-assign]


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
