"""A benchmark's report as one HTML file, which has no script and loads nothing."""

import html
from base64 import b64encode
from collections.abc import Iterable, Sequence
from pathlib import Path

from jaxkiln.bench import plots
from jaxkiln.bench.results import BenchRun
from jaxkiln.bench.run import Measured
from jaxkiln.bench.summary import Summary, printable

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def as_html(measured: Measured, summary: Summary, past: Sequence[BenchRun]) -> str:
    new, base, comparison = measured.new, measured.base, measured.comparison
    style = Path(__file__).with_name("page.css").read_text(encoding="utf-8")
    title = f"{summary.title}: {summary.verdict}"
    parts = [
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        _tag("title", title),
        f"<style>\n{style}</style>",
        f"<h1>{_text(summary.title)} {_verdict(summary.verdict)}</h1>",
        _tag("p", summary.headline, "headline"),
        *(_tag("p", warning, "warning") for warning in summary.warnings),
        _definitions(summary.facts),
        _table(summary),
        f"<ul>{''.join(_tag('li', note) for note in summary.notes)}</ul>" * bool(summary.notes),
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


def _trend(new: BenchRun, past: Sequence[BenchRun]) -> str:
    """Times from other hardware would read as changes. A CI runner's name changes each time."""

    def hardware(run: BenchRun) -> object:
        return run.backend, run.host.cpu, run.host.cores, run.host.gpu

    every = {(run.session, run.role): run for run in (*past, new)}.values()
    runs = sorted((r for r in every if hardware(r) == hardware(new)), key=lambda run: run.started)
    earlier = {t.name for run in runs if run is not new for t in run.workloads if t.seconds}
    names = [timing.name for timing in new.workloads if timing.name in earlier]
    runs = [run for run in runs if run is new or not run.by_name.keys().isdisjoint(names)]
    others = sum(hardware(run) != hardware(new) for run in every)
    left_out = f" Left out for their other hardware: {others}." if others else ""
    if not names:
        none = "The history has no other run of these workloads on this hardware."
        return "<h2>Trend</h2>\n" + _tag("p", none + left_out, "aside")
    caption = (
        f"The time of one call in {len(runs)} runs, oldest first, with the range of each run's "
        "processes. The new run is ringed. The machine's load moves these lines too."
    )
    return _plot("Trend", plots.trend(runs, names, new)) + _tag("p", caption + left_out, "aside")


def _table(summary: Summary) -> str:
    header = "".join(_tag("th", cell) for cell in summary.header)
    rows = "\n".join(
        f"<tr>{''.join(_tag('td', cell) for cell in cells)}<td>{_verdict(verdict)}</td></tr>"
        for *cells, verdict in summary.rows
    )
    return f'<div class="wide"><table>\n<tr>{header}</tr>\n{rows}\n</table></div>'


def _plot(heading: str, svg: bytes | None) -> str:
    """As an image, in which a browser runs nothing."""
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
