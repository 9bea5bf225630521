"""The files that a benchmark or a comparison leaves in the reports folder."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from jaxkiln.bench import bench_files, text
from jaxkiln.bench.results import BenchRun
from jaxkiln.bench.run import Measured
from jaxkiln.bench.summary import printable, summarise
from jaxkiln.cli.runner import to_json
from jaxkiln.util.files import write_atomically

log = logging.getLogger(__name__)

COMPARISON_FORMAT = 1


@dataclass(frozen=True)
class Written:
    data: dict[str, object]
    text: str
    markdown: str
    files: dict[str, Path]


def bench_files_in(folder: Path, backend: str) -> dict[str, Path]:
    endings = {"new": "json", "base": "base.json", "comparison": "compare.json"}
    endings |= {"markdown": "md", "html": "html"}
    return {kind: folder / f"{backend}_bench.{ending}" for kind, ending in endings.items()}


def compare_files_in(folder: Path) -> dict[str, Path]:
    endings = {"comparison": "json", "markdown": "md", "html": "html"}
    return {kind: folder / f"compare.{ending}" for kind, ending in endings.items()}


def clear(files: dict[str, Path]) -> None:
    """A run that is killed must not leave the last run's pass behind."""
    for file in files.values():
        file.unlink(missing_ok=True)


def write(measured: Measured, files: dict[str, Path], past: Sequence[BenchRun]) -> Written:
    """The results first: minutes of sampling must not depend on a plot."""
    if measured.base is None:
        files = {kind: file for kind, file in files.items() if kind not in ("base", "comparison")}
    for kind, run in (("base", measured.base), ("new", measured.new)):
        if run and kind in files:
            bench_files.write_run(files[kind], run)

    summary, data = summarise(measured), _data(measured, files)
    for warning in summary.warnings:
        log.warning("%s", printable(warning))
    if "comparison" in files:
        write_atomically(files["comparison"], to_json(data) + "\n")
    write_atomically(files["markdown"], markdown := text.as_markdown(summary))

    from jaxkiln.bench.page import as_html  # matplotlib is slow to import

    write_atomically(files["html"], as_html(measured, summary, past))
    return Written(data, f"{text.as_text(summary)}\nReport: {files['html']}", markdown, files)


def _data(measured: Measured, files: dict[str, Path]) -> dict[str, object]:
    """A lone run is told as it is stored; a comparison leaves the single times to its runs."""
    new, base, comparison = measured.new, measured.base, measured.comparison
    regressed = comparison is not None and comparison.verdict == "regression"
    ending = {
        "passed": not (measured.error or regressed),
        "log": str(measured.log) if measured.log else None,
        "reports": {kind: str(file) for kind, file in files.items()},
    }
    if not (base and comparison):
        return bench_files.run_data(new) | ending

    def seconds(run: BenchRun, name: str) -> float | None:
        return run.by_name[name].seconds if name in run.by_name else None

    workloads = [
        {
            "name": row.name,
            "verdict": row.verdict,
            **(asdict(row.change) if row.change else dict.fromkeys(("ratio", "low", "high"))),
            "control": asdict(row.control) if row.control else None,
            "base_seconds": seconds(base, row.name),
            "new_seconds": seconds(new, row.name),
            "note": row.note,
        }
        for row in comparison.rows
    ]
    return {
        "format": COMPARISON_FORMAT,
        "backend": new.backend,
        **{key: value for key, value in asdict(comparison).items() if key != "rows"},
        "base": asdict(base.subject),
        "new": asdict(new.subject),
        "workloads": workloads,
        **ending,
    }
