"""Usage errors and closed pipes, under the same contract as the rest."""

import os
import sys

from invoke.exceptions import ParseError
from invoke.program import Program


def drop_output() -> None:
    """The reader has gone, as `head` does. Python would fail once more on its way out."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def give_usage_errors_their_exit_code() -> None:
    """Invoke exits with 1 on an unknown task or flag, and 1 must mean that a step failed.

    Under the `invoke` command the Program is not ours and has no hook for this, but it loads
    our tasks before it parses their flags. So its method is wrapped.
    """
    parse_tasks = Program.parse_tasks

    def parse_tasks_or_refuse(self: Program) -> None:
        try:
            parse_tasks(self)
        except ParseError as error:
            from jaxkiln.cli.runner import fail
            from jaxkiln.cli.stale_reports import clear_after_usage_error
            from jaxkiln.util.errors import InputError

            clear_after_usage_error(self.core.unparsed)
            remedy = (
                f"`{self.binary} --list` shows the tasks, and `{self.binary} --help TASK` flags."
            )
            refusal = InputError("usage", str(error), remedy=remedy)
            sys.exit(fail(refusal, as_json="--json" in self.argv))

    Program.parse_tasks = parse_tasks_or_refuse  # type: ignore[method-assign]
