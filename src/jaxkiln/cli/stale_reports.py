"""Deleting the reports of earlier runs, so that a run which is refused or killed leaves no pass."""

import argparse
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from jaxkiln.cli import options
from jaxkiln.cli.runner import Flags
from jaxkiln.config import values
from jaxkiln.config.loading import setting
from jaxkiln.smoke.reports import Reports
from jaxkiln.util.errors import InputError
from jaxkiln.util.files import existing_parent
from jaxkiln.wheels.output_folder import note_attempt

REPORTING_TASKS = ("verify", "bench", "nightly", "publish")
NIGHT_RECORD, NIGHT_PAGE = "nightly.json", "nightly.md"


def clear_earlier(task: str, flags: Flags, default_backend: str | None = "cpu") -> Path:
    """Delete the task's reports, and return their folder. It comes before all else in a run, so
    that one which is refused or killed leaves no earlier pass. If the backend is unknown, the
    reports of both go.
    """
    folder, backends = options.reports(flags), ["cpu", "gpu"]
    if not (found := existing_parent(folder)).is_dir():
        problem = f"--reports is {folder}, but {found} is a file."
        raise InputError("bad-setting", problem, remedy="give --reports a folder.")
    with suppress(InputError):
        named = setting("backend", flags.get("backend"), values.one_of(*backends))
        backends = [backend] if (backend := named or default_backend) else backends
    files = [*Reports(folder, task).files] if task == "publish" else []
    if task == "nightly":
        files += [folder / NIGHT_RECORD, folder / NIGHT_PAGE]
    for backend in backends:
        if task in ("verify", "nightly"):
            files += Reports(folder, f"{backend}_smoke").files
        if task in ("bench", "nightly"):
            from jaxkiln.bench.reports import bench_files_in  # `verify` starts sooner without

            files += bench_files_in(folder, backend).values()
    for file in files:
        file.unlink(missing_ok=True)
    return folder


def clear_after_usage_error(words: Sequence[str]) -> None:
    """The same for a command line that Invoke could not parse."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for flag in ("--reports", "--backend", "--out"):
        parser.add_argument(flag, nargs="?")
    flags, others = parser.parse_known_args(words)
    for task in {*others} & {*REPORTING_TASKS}:
        with suppress(InputError, OSError):  # the usage error is the one to show
            clear_earlier(task, vars(flags), None if task == "nightly" else "cpu")
    if {*others} & {"build", "nightly"} and "--dry-run" not in others:
        with suppress(InputError, OSError):
            note_attempt(options.out(vars(flags)))
