"""What a benchmark's report says, as text for a terminal and as Markdown."""

import textwrap
from dataclasses import dataclass

from jaxkiln.bench.comparison import FEWEST_PROCESSES, Comparison, Interval, Row, RowVerdict
from jaxkiln.bench.results import BenchRun, Timing
from jaxkiln.bench.run import BenchResult
from jaxkiln.util import text

_LONGEST_NOTE = 300
_HEADLINE_WORDS: dict[RowVerdict, str] = {
    "regression": "slower",
    "improvement": "faster",
    "no-change": "unchanged",
    "inconclusive": "inconclusive",
    "failed": "failed",
    "missing": "missing from the new run",
    "added": "missing from the base run",
}


@dataclass(frozen=True)
class Summary:
    """The content of a report. A row starts with a workload's name, and ends with its verdict."""

    title: str
    verdict: str
    headline: str
    facts: tuple[tuple[str, str], ...]
    header: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]
    warnings: tuple[str, ...]
    notes: tuple[str, ...]
    legend: str


def summarise(measured: BenchResult) -> Summary:
    """Build the report's content for a single run or a comparison."""
    if measured.base and measured.comparison:
        return _summarise_comparison(measured, measured.base, measured.comparison)
    run = measured.new
    few = [t.name for t in run.workloads if t.seconds and len(t.processes) < FEWEST_PROCESSES]
    too_few = (
        f"{len(few)} of the workloads ran in fewer than {FEWEST_PROCESSES} processes, which is too "
        "few for `compare`. Raise --budget."
    )
    count, passed = len(run.workloads), len(run.workloads) - len(run.failures)
    return Summary(
        title=f"{run.backend.upper()} benchmark",
        verdict="failed" if measured.error else "passed",
        headline=f"{passed} of {count} workloads gave the right value on the right device.",
        facts=(("wheels", _subject(run)), ("host", _host(run))),
        header=(
            "workload",
            "time",
            "rate",
            "latency",
            "fastest and slowest process",
            "n",
            "status",
        ),
        rows=tuple(map(_timing_row, run.workloads)),
        warnings=(too_few,) if few else (),
        notes=tuple(_note(t.name, f"{t.status}: {t.message}") for t in run.failures),
        legend=(
            "A time is that of one call, as the median over n processes. Where a latency is given, "
            "the time is from queued calls, and the latency is that of one call that is waited for."
        ),
    )


def as_text(summary: Summary) -> str:
    """The report for a terminal, without the warnings, which go to stderr."""
    rows = [list(map(printable, row)) for row in (summary.header, *summary.rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    aligns = ["<", *">" * (len(widths) - 2), "<"]
    table = (
        "  ".join(f"{c:{a}{w}}" for c, a, w in zip(row, aligns, widths, strict=True)).rstrip()
        for row in rows
    )
    parts = (
        "\n".join(f"{name:<9} {printable(value)}" for name, value in summary.facts),
        "\n".join(table),
        "\n".join(map(printable, summary.notes)),
        textwrap.fill(summary.legend, 100),
        f"{summary.verdict.capitalize()}: {summary.headline}",
    )
    return "\n\n".join(filter(None, parts))


def as_markdown(summary: Summary) -> str:
    escape = text.markdown_escape
    parts = (
        f"### {summary.title}: {summary.verdict}",
        escape(summary.headline),
        *(f"> **Warning:** {escape(warning)}" for warning in summary.warnings),
        "\n".join(f"- **{name}:** {escape(value)}" for name, value in summary.facts),
        text.markdown_table(summary.header, summary.rows),
        "\n".join(f"- {escape(note)}" for note in summary.notes),
        escape(summary.legend),
    )
    return "\n\n".join(filter(None, parts)) + "\n"


def printable(text: str) -> str:
    """Put the text on one line, and replace control and other unprintable characters."""
    return "".join(c if c.isprintable() else "\ufffd" for c in " ".join(text.split()))


def duration(seconds: float | None) -> str:
    """Format a time with three digits and a unit, such as "1.25 ms"."""
    if seconds is None:
        return ""
    units = (("s", 1), ("ms", 1e-3), ("us", 1e-6))
    unit, size = next((u for u in units if seconds >= 0.9995 * u[1]), ("ns", 1e-9))
    return f"{_three_digits(seconds / size)} {unit}"


def _summarise_comparison(measured: BenchResult, base: BenchRun, comparison: Comparison) -> Summary:
    new, paired = measured.new, comparison.interleaved
    counts = ((len(comparison.named(verdict)), word) for verdict, word in _HEADLINE_WORDS.items())
    headline = ", ".join(f"{count} {word}" for count, word in counts if count) or "Nothing to judge"
    headline += "."
    if comparison.named("inconclusive"):
        way = "a larger --budget, or fewer workloads" if paired else "`bench --against`"
        headline += f" For a clearer answer, try {way}."
    hosts = [("host", _host(new))] if paired else [("new on", _host(new)), ("base on", _host(base))]
    how = (
        "It compares neighbouring turns, and so is steadier than the two times. The control is "
        "the base against itself."
        if paired
        else "The runs were recorded separately, so it compares their faster turns, and its "
        "interval is widened for drift."
    )

    def cells(row: Row) -> tuple[str, ...]:
        old, now = base.by_name.get(row.name), new.by_name.get(row.name)
        processes = min(len(t.processes) for t in (old, now) if t)
        if now and now.seconds:
            old = base.like(now)  # a time taken the other way would look like a change
        return (
            row.name,
            *(duration(timing.seconds if timing else None) for timing in (old, now)),
            _rate(now),
            f"{row.change.ratio:.2f}" if row.change else "",
            _bounds(row.change),
            *([f"{row.control.ratio:.2f}" if row.control else ""] if paired else []),
            str(processes),
            row.verdict.replace("-", " "),
        )

    control = ["control"] if paired else []
    return Summary(
        title=f"{new.backend.upper()} benchmark",
        verdict="failed" if measured.error else comparison.verdict.replace("-", " "),
        headline=headline,
        facts=(("new", _subject(new)), ("base", _subject(base)), *hosts),
        header=("workload", "base", "new", "rate", "ratio", "interval", *control, "n", "verdict"),
        rows=tuple(map(cells, comparison.rows)),
        warnings=comparison.warnings,
        notes=tuple(_note(row.name, row.note) for row in comparison.rows if row.note),
        legend=(
            f"A ratio is new time over base time, from n processes a side. {how} All intervals "
            f"hold together with {comparison.confidence:.0%} confidence. A change needs its whole "
            f"interval beyond {comparison.threshold:.0%}; no change needs it within "
            f"{comparison.margin:.0%}."
        ),
    )


def _timing_row(timing: Timing) -> tuple[str, ...]:
    medians = timing.medians if timing.seconds else []
    spread = f"{duration(min(medians))} to {duration(max(medians))}" if medians else ""
    status = "reference" if timing.reference and timing.seconds else timing.status
    latency = duration(timing.latency) if timing.timed == "queued" else ""
    figures = duration(timing.seconds), _rate(timing), latency, spread, str(len(medians))
    return timing.name, *figures, status


def _rate(timing: Timing | None) -> str:
    if not timing or not (rate := timing.flops_per_second):
        return ""
    prefix, size = next((u for u in (("T", 1e12), ("G", 1e9)) if rate >= u[1]), ("M", 1e6))
    return f"{_three_digits(rate / size)} {prefix}FLOP/s"


def _three_digits(number: float) -> str:
    decimals = 2 if number < 9.995 else 1 if number < 99.95 else 0
    return f"{number:.{decimals}f}"


def _bounds(change: Interval | None) -> str:
    if not change or change.low is None or change.high is None:
        return ""
    return f"{change.low:.2f} to " + (f"{change.high:.2f}" if change.high < 100 else "over 100")


def _note(name: str, text: str) -> str:
    ellipsis = "..." if len(text) > _LONGEST_NOTE else ""
    return f"{name}: {text[:_LONGEST_NOTE]}{ellipsis}"


def _subject(run: BenchRun) -> str:
    subject = run.subject
    commit = f" at {subject.commit[:12]}" if subject.commit else ""
    patches = f"with {', '.join(subject.patches)}" if subject.patches else "unpatched"
    hashes = ", ".join(f"{file.partition('-')[0]} {h:.12}" for file, h in subject.wheels.items())
    return f"jax {subject.version}{commit}, {patches}, from {subject.origin} (sha256: {hashes})"


def _host(run: BenchRun) -> str:
    host = run.host
    parts = (host.name, host.gpu, f"{host.cores} cores of {host.cpu}", host.settings)
    return (
        f"{', '.join(filter(None, parts))}; {run.started:%Y-%m-%d %H:%M %Z} for "
        f"{run.seconds:.0f} s, with {run.load:.0%} of the cores taken by other work"
    )
