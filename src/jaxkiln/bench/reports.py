"""The files that a benchmark or a comparison leaves in the reports folder."""

import html
import logging
from base64 import b64encode
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from jaxkiln.bench import results
from jaxkiln.bench.results import BenchRun, add_to_history, read_history
from jaxkiln.bench.run import BenchResult
from jaxkiln.bench.summary import Summary, as_markdown, as_text, printable, summarise
from jaxkiln.model.patch import suspect_patches
from jaxkiln.util.errors import StepError
from jaxkiln.util.files import write_atomically
from jaxkiln.util.secrets import to_json

log = logging.getLogger(__name__)

COMPARISON_FORMAT = 1
_CONTENT_SECURITY_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


@dataclass(frozen=True)
class WrittenReports:
    """The reports that were written: their JSON data, text, Markdown and files."""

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
    """Delete the last run's reports, so that a killed run does not leave an old pass behind."""
    for file in files.values():
        file.unlink(missing_ok=True)


def write_and_record(measured: BenchResult, folder: Path, history: Path) -> WrittenReports:
    """Write the reports, with the trend of the runs in `history`, and add the new run there."""
    backend = measured.new.backend
    past = read_history(history, backend)
    clear(files := bench_files_in(folder, backend))
    written = write(measured, files, past)
    add_to_history(history, measured.new)
    return written


def regression_error(measured: BenchResult) -> StepError | None:
    """The error that names the slower workloads, or None if there are none."""
    rows = measured.comparison.rows if measured.comparison else ()
    slower = [
        f"{printable(row.name)} takes {row.change.ratio:.2f} times as long"
        for row in rows
        if row.change and row.verdict == "regression"
    ]
    if not slower:
        return None
    remedy = "find the commit with `bisect --benchmark=NAME`." + suspect_patches(
        measured.new.subject.patches
    )
    return StepError("regression", f"The new set is slower: {'; '.join(slower)}.", remedy=remedy)


def write(
    measured: BenchResult, files: dict[str, Path], past: Sequence[BenchRun]
) -> WrittenReports:
    """Write the reports. The raw results come first, so that a failing plot cannot lose them."""
    if measured.base is None:
        files = {kind: file for kind, file in files.items() if kind not in ("base", "comparison")}
    for kind, run in (("base", measured.base), ("new", measured.new)):
        if run and kind in files:
            results.write_run(files[kind], run)

    summary, data = summarise(measured), _data(measured, files)
    for warning in summary.warnings:
        log.warning("%s", printable(warning))
    if "comparison" in files:
        write_atomically(files["comparison"], to_json(data) + "\n")
    write_atomically(files["markdown"], as_markdown(summary))
    write_atomically(files["html"], as_html(measured, summary, past))
    if measured.error:  # it is shown beside these texts, and quotes the first failure
        first = (measured.new if measured.new.failures else measured.base or measured.new).failures
        quoted = tuple(f"{timing.name}: " for timing in first[:1])
        summary = replace(
            summary, notes=tuple(n for n in summary.notes if not n.startswith(quoted))
        )
    text = f"{as_text(summary)}\nReport: {files['html']}"
    return WrittenReports(data, text, as_markdown(summary), files)


def as_html(measured: BenchResult, summary: Summary, past: Sequence[BenchRun]) -> str:
    from jaxkiln.bench import plots  # matplotlib is slow to import

    new, base, comparison = measured.new, measured.base, measured.comparison
    style = Path(__file__).with_name("page.css").read_text(encoding="utf-8")
    title = f"{summary.title}: {summary.verdict}"
    notes = "".join(_tag("li", note) for note in summary.notes)
    parts = [
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_CONTENT_SECURITY_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        _tag("title", title),
        f"<style>\n{style}</style>",
        f"<h1>{_text(summary.title)} {_verdict(summary.verdict)}</h1>",
        _tag("p", summary.headline, "headline"),
        *(_tag("p", warning, "warning") for warning in summary.warnings),
        _definitions(summary.facts),
        _table(summary),
        f"<ul>{notes}</ul>" if notes else "",
        _tag("p", summary.legend, "aside"),
        _plot("Ratios", plots.ratios(comparison) if comparison else None),
        _plot("Spread between processes", plots.processes(new, base)),
        _trend(new, [*past, base] if base and base.session != new.session else past),
        "<h2>Wheels</h2>",
        _definitions(
            (run_name, f"{file}, sha256 {sha256[:16]}")
            for run_name, run in (("new", new), ("base", base))
            for file, sha256 in (run.subject.wheels.items() if run else ())
        ),
        "</html>\n",
    ]
    return "\n".join(filter(None, parts))


def _data(measured: BenchResult, files: dict[str, Path]) -> dict[str, object]:
    """The JSON report: a single run as it is stored, or a comparison without the raw times."""
    new, base, comparison = measured.new, measured.base, measured.comparison
    regressed = comparison is not None and comparison.verdict == "regression"
    ending = {
        "passed": not (measured.error or regressed),
        "log": str(measured.log) if measured.log else None,
        "reports": {kind: str(file) for kind, file in files.items()},
    }
    if not (base and comparison):
        return results.run_data(new) | ending

    def of_both(name: str, field: str) -> dict[str, object]:
        timings = {"base": base.by_name.get(name), "new": new.by_name.get(name)}
        return {f"{side}_{field}": t and getattr(t, field) for side, t in timings.items()}

    workloads = [
        {
            "name": row.name,
            "verdict": row.verdict,
            **(asdict(row.change) if row.change else dict.fromkeys(("ratio", "low", "high"))),
            "control": asdict(row.control) if row.control else None,
            **of_both(row.name, "seconds"),
            **of_both(row.name, "timed"),
            **of_both(row.name, "latency"),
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


def _trend(new: BenchRun, past: Sequence[BenchRun]) -> str:
    """The trend section, from runs on the same hardware that were timed the same way.

    Others would look like changes. The host's name is ignored, since a CI runner's name changes
    each time.
    """
    from jaxkiln.bench import plots  # matplotlib is slow to import

    def hardware(run: BenchRun) -> object:
        return run.backend, run.host.cpu, run.host.cores, run.host.gpu

    every = {(run.session, run.role): run for run in (*past, new)}.values()
    runs = sorted((r for r in every if hardware(r) == hardware(new)), key=lambda run: run.started)
    earlier = [run for run in runs if run is not new]
    timings = [timing for timing in new.workloads if any(run.like(timing) for run in earlier)]
    runs = [run for run in runs if run is new or any(map(run.like, timings))]
    others = sum(hardware(run) != hardware(new) for run in every)
    left_out = f" Runs left out because of other hardware: {others}." if others else ""
    past_ways = {(t.name, t.timed) for run in earlier for t in run.workloads if t.seconds}
    ways = {t.name: t.timed for t in new.workloads if t.seconds}
    if unlike := sorted(name for name, timed in past_ways if ways.get(name, timed) != timed):
        left_out += (
            " Earlier times are left out where calls were queued in one run and waited for in "
            f"the other: {', '.join(unlike)}."
        )
    if not timings:
        none = "The history has no other run of these workloads on this hardware."
        return "<h2>Trend</h2>\n" + _tag("p", none + left_out, "aside")
    caption = (
        f"The time of one call in {len(runs)} runs, oldest first, with the range of each run's "
        "processes. The new run is circled. The machine's load also affects these times."
    )
    return _plot("Trend", plots.trend(runs, timings, new)) + _tag("p", caption + left_out, "aside")


def _table(summary: Summary) -> str:
    header = "".join(_tag("th", cell) for cell in summary.header)
    rows = "\n".join(
        f"<tr>{''.join(_tag('td', cell) for cell in cells)}<td>{_verdict(verdict)}</td></tr>"
        for *cells, verdict in summary.rows
    )
    return f'<div class="wide"><table>\n<tr>{header}</tr>\n{rows}\n</table></div>'


def _plot(heading: str, svg: bytes | None) -> str:
    """Embed the plot as an <img>, in which a browser runs no script."""
    if svg is None:
        return ""
    source = f"data:image/svg+xml;base64,{b64encode(svg).decode()}"
    return f'<h2>{heading}</h2>\n<div class="wide"><img alt="{heading}" src="{source}"></div>\n'


def _definitions(pairs: Iterable[tuple[str, str]]) -> str:
    return f"<dl>{''.join(_tag('dt', name) + _tag('dd', value) for name, value in pairs)}</dl>"


def _verdict(word: str) -> str:
    return _tag("span", word, f"verdict {word.replace(' ', '-')}")


def _tag(name: str, text: str, kind: str = "") -> str:
    attribute = f' class="{_text(kind)}"' if kind else ""
    return f"<{name}{attribute}>{_text(text)}</{name}>"


def _text(text: str) -> str:
    return html.escape(printable(text))
