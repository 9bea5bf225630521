"""Benchmarks, and the comparison of their results."""

from pathlib import Path

from jaxkiln.bench import reports as report_files
from jaxkiln.bench import results
from jaxkiln.bench.reports import Written
from jaxkiln.bench.run import BenchRequest, Measured, benchmark, judged
from jaxkiln.bench.summary import printable
from jaxkiln.cli import options
from jaxkiln.cli.commands.testing import wheels_of_project
from jaxkiln.cli.runner import Flags, Outcome, fail
from jaxkiln.cli.stale_reports import clear_earlier
from jaxkiln.config import values
from jaxkiln.config.loading import setting
from jaxkiln.util.errors import InputError, KilnError, StepError
from jaxkiln.util.files import existing_parent


def bench(flags: Flags) -> Outcome:
    reports = clear_earlier("bench", flags)
    against = setting("against", flags.get("against"), values.text)
    request = BenchRequest(
        wheels=wheels_of_project(flags),
        backend=options.backend(flags),
        against="pypi" if (against or "").lower() == "pypi" else options.path(flags, "against"),
        only=options.workloads(flags),
        budget=options.count(flags, "budget"),
        python=options.python(flags),
        system_cuda=options.system_cuda(flags),
    )
    history = _folders(flags)[1]
    measured = benchmark(request)
    return _outcome(measured, write_reports(measured, reports, history), flags)


def compare(flags: Flags) -> Outcome:
    base_file, new_file = options.path(flags, "base"), options.path(flags, "new")
    if not (base_file and new_file):
        remedy = "add --base=FILE and --new=FILE; `bench` writes such files into reports/."
        raise InputError("usage", "compare needs two benchmark results.", remedy=remedy)
    reports, history = _folders(flags)
    files = report_files.compare_files_in(reports)
    if own := {base_file, new_file} & {*files.values()}:
        problem = f"{own.pop()} is where compare writes its own report."
        raise InputError("usage", problem, remedy="give a result of `bench`, or other --reports.")
    report_files.clear(files)
    base, new = results.read_run(base_file), results.read_run(new_file)
    measured = judged(new, base)
    past = results.read_history(history, new.backend)
    return _outcome(measured, report_files.write(measured, files, past), flags)


def write_reports(measured: Measured, reports: Path, history: Path | None) -> Written:
    """With `history`, the report shows the trend of the runs there, and the new run joins them."""
    backend = measured.new.backend
    past = results.read_history(history, backend) if history else []
    report_files.clear(files := report_files.bench_files_in(reports, backend))
    written = report_files.write(measured, files, past)
    if history:
        results.add_to_history(history, measured.new)
    return written


def _outcome(measured: Measured, written: Written, flags: Flags) -> Outcome:
    error = measured.error or _regression(measured)
    if error and not flags.get("json"):
        fail(error, as_json=False)  # the runner prints only the table
    return Outcome(written.data, written.text, error)


def _regression(measured: Measured) -> KilnError | None:
    rows = measured.comparison.rows if measured.comparison else ()
    slower = [
        f"{printable(row.name)} takes {row.change.ratio:.2f} times as long"
        for row in rows
        if row.change and row.verdict == "regression"
    ]
    if not slower:
        return None
    remedy = "look at your patches first; `bisect --benchmark=NAME` finds a commit of JAX's."
    return StepError("regression", f"The new set is slower: {'; '.join(slower)}.", remedy=remedy)


def _folders(flags: Flags) -> tuple[Path, Path]:
    """For the reports and the history. A mistake in them should not show after minutes."""
    folders = {
        "reports": options.reports(flags),
        "history": options.path(flags, "history") or results.default_history(),
    }
    for flag, folder in folders.items():
        if not (found := existing_parent(folder)).is_dir():
            problem = f"--{flag} is {folder}, but {found} is a file."
            raise InputError("bad-setting", problem, remedy=f"give --{flag} a folder.")
    return folders["reports"], folders["history"]
