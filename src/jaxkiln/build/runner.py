"""Running a build's commands, with their output going to its log."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, TypeVar

from jaxkiln.bazel.leftovers import marked
from jaxkiln.config.request import Request
from jaxkiln.index.settings import index_settings
from jaxkiln.model.patch import PatchResult
from jaxkiln.util import process
from jaxkiln.util.command import Command
from jaxkiln.util.errors import InterruptError, StepError
from jaxkiln.util.files import remove

if TYPE_CHECKING:
    from jaxkiln.diagnose.examine import Diagnosis

_T = TypeVar("_T")


class CommandFailedError(Exception):
    """A command failed. Its output begins at byte `start` of the log."""

    def __init__(
        self, what: str, code: int, log_file: Path, start: int, patches: Sequence[PatchResult] = ()
    ) -> None:
        super().__init__(f"{what} failed with {process.describe_exit(code)}.")
        self.log_file, self.start, self.patches = log_file, start, patches

    def diagnosis(self) -> "Diagnosis":
        # Slow to import, and a successful build does not need it.
        from jaxkiln.diagnose import examine

        return examine.examine(self.log_file, self.start)

    def explained(self) -> StepError:
        return explain_log(self.log_file, self.start, str(self), self.patches)


def explain_log(
    log_file: Path, start: int, summary: str, patches: Sequence[PatchResult] = ()
) -> StepError:
    """Diagnose the log from byte `start` on, and return the error to show the user."""
    from jaxkiln.diagnose import examine

    remedy = "correct what the log reports, then build again; finished work is kept."
    return examine.explain(
        log_file, start=start, summary=summary, cause="build-failed", remedy=remedy, patches=patches
    )


@dataclass(frozen=True)
class Runner:
    request: Request
    work: Path
    log_file: Path
    secrets: Sequence[str] = ()
    cancelled: Event = field(default_factory=Event)  # for a runner in another thread
    patches: Sequence[PatchResult] = ()  # to say which of them changes a file that fails

    def run(
        self,
        command: Command,
        what: str,
        on_line: Callable[[str], None] | None = None,
        on_tick: Callable[[], None] | None = None,
    ) -> None:
        """Run and log the command, or raise CommandFailedError. `what` names it in messages."""
        start = self.log_file.stat().st_size if self.log_file.exists() else 0
        if bundle := self.request.bundle:  # for the pip that Bazel's Python rules run
            offline = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": bundle.wheelhouse.as_uri()}
            command = replace(
                command, env={**command.env, **offline, "RULES_PYTHON_PIP_ISOLATED": "0"}
            )

        def tick() -> None:
            if self.cancelled.is_set():
                raise InterruptError
            if on_tick:
                on_tick()

        result = process.run_logged(
            marked(command, self.work),
            self.log_file,
            on_line=on_line,
            on_tick=tick,
            secrets=self.secrets,
        )
        if result.code:
            raise CommandFailedError(what, result.code, self.log_file, start, self.patches)

    @contextmanager
    def in_background(self, work: Callable[["Runner"], _T], name: str) -> Iterator[Future[_T]]:
        """Run `work` in a thread while the block runs.

        It writes a separate log, which is appended to the main log at the end, so that a diagnosis
        never reads mixed output.
        """
        other = replace(self, log_file=self.log_file.with_suffix(f".{name}.log"), cancelled=Event())
        with ThreadPoolExecutor(1) as thread:
            future = thread.submit(work, other)
            try:
                yield future
                future.result()
            finally:
                other.cancelled.set()
        if other.log_file.exists():
            with other.log_file.open("rb") as part, self.log_file.open("ab") as main:
                shutil.copyfileobj(part, main)
            other.log_file.unlink()

    def make_venv(self, folder: Path, commands: Sequence[Command], what: str) -> None:
        """Create or update a reusable venv, starting over if an earlier attempt was interrupted.

        uv and pip would treat a half-installed package as complete.
        """
        if not commands:
            return
        if (marker := folder / "unfinished").exists():
            remove(folder)
        folder.mkdir(parents=True, exist_ok=True)
        marker.touch()
        self.run_uv(commands, what)
        marker.unlink()

    def run_uv(self, commands: Sequence[Command], what: str) -> None:
        """Run installer commands with the package index's settings. A failure is diagnosed."""
        # Added only here, because the index's address may hold a password and plans are printed.
        env = index_settings(self.request).uv_environment()
        try:
            for command in commands:
                self.run(replace(command, env={**env, **command.env}), what)
        except CommandFailedError as failure:
            raise failure.explained() from None
