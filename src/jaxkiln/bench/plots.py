"""The report's plots, as SVG. Text in them is drawn as outlines, so none of it can be markup."""

import io
import math
import warnings
from collections.abc import Sequence

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from jaxkiln.bench.comparison import Comparison
from jaxkiln.bench.results import BenchRun, Timing
from jaxkiln.bench.summary import duration, printable

_WIDTH = 10.0  # inches
_NEW, _GREY, _BAND = "#1f5fa8", "#7a828c", "#e9edf1"
_COLOURS = {
    "regression": "#c62828",
    "improvement": "#1b7f3b",
    "no-change": _NEW,
    "inconclusive": "#a86400",
}
_RATIOS = (0.1, 0.2, 0.33, 0.5, 0.67, 0.8, 0.9, 1, 1.1, 1.25, 1.5, 2, 3, 5, 10)
_LONGEST_LABEL = 36
_STYLE = matplotlib.RcParams(
    {
        "axes.edgecolor": "#b8bfc7",
        "axes.spines.right": False,
        "axes.spines.top": False,
        "font.size": 9,
        "grid.color": _BAND,
        "legend.frameon": False,
        "svg.fonttype": "path",
        "text.parse_math": False,  # a workload's name may have a $ in it
        "text.usetex": False,
    }
)


@matplotlib.rc_context(_STYLE)
def ratios(comparison: Comparison) -> bytes | None:
    """Plot each workload's ratio and interval over the band that counts as no change."""
    rows = [(row, row.change) for row in comparison.rows if row.change]
    if not rows:
        return None
    figure, axes = _by_workload([row.name for row, _ in rows])
    edge = max(1.3, *(max(c.ratio, 1 / c.ratio) * 1.3 for _, c in rows))
    margin = 1 + comparison.margin
    axes.axvspan(1 / margin, margin, color=_BAND, label=f"within {comparison.margin:.0%}")
    axes.axvline(1, color=_GREY, linewidth=0.8)
    for place, (row, change) in enumerate(rows):
        colour = _COLOURS.get(row.verdict, _GREY)
        bounds = [change.low or 1 / edge, change.high or edge]
        axes.plot(bounds, [place] * 2, "-" if change.low else ":", color=colour, linewidth=1.8)
        axes.plot(change.ratio, place, "o", color=colour, label=row.verdict.replace("-", " "))
    if controls := {p + 0.3: row.control.ratio for p, (row, _) in enumerate(rows) if row.control}:
        axes.plot([*controls.values()], [*controls], "x", color=_GREY, ms=4, label="control")
    ticks = [r for r in _RATIOS if edge < 3 or r not in (0.9, 1.1)] if edge < 20 else []
    if ticks:
        axes.set_xticks(ticks, [f"{ratio:g}" for ratio in ticks])
    axes.set_xlim(1 / edge, edge)
    axes.set_xlabel("new time / base time: faster to the left, slower to the right")
    return _svg(figure, axes)


@matplotlib.rc_context(_STYLE)
def processes(new: BenchRun, base: BenchRun | None) -> bytes | None:
    """Plot each process's time relative to its workload's median, to show the noise."""
    timings = [(timing, seconds) for timing in new.workloads if (seconds := timing.seconds)]
    if not timings:
        return None
    figure, axes = _by_workload([timing.name for timing, _ in timings])
    axes.axvline(1, color=_GREY, linewidth=0.8)
    for place, (timing, seconds) in enumerate(timings):
        old = base.like(timing) if base else None
        for side, label, colour, shift in ((timing, "new", _NEW, -1), (old, "base", _GREY, 1)):
            if side and side.seconds:
                heights = [place + shift * 0.15 if base else place] * len(side.processes)
                shares = [median / seconds for median in side.medians]
                axes.plot(shares, heights, "o", color=colour, ms=4, alpha=0.7, label=label)
    low, high = axes.get_xlim()
    if high / low < 100:
        ticks = [r for r in _RATIOS if high / low < 9 or r not in (0.9, 1.1)]
        axes.set_xticks(ticks, [f"{ratio:g}" for ratio in ticks])
    axes.set_xlim(min(low, 0.88), max(high, 1.13))
    divisor = "the median of the new set" if base else "the median"
    axes.set_xlabel(f"one process's time / {divisor}")
    return _svg(figure, axes if base else None)


@matplotlib.rc_context(_STYLE)
def trend(runs: Sequence[BenchRun], timings: Sequence[Timing], current: BenchRun) -> bytes:
    """Plot a panel for each workload, with its median and its range of processes in each run."""
    columns = 3
    lines = math.ceil(len(timings) / columns)
    figure = Figure(figsize=(_WIDTH, 1.75 * lines + 0.1))
    # Measuring the labels of so many panels would take seconds, so the margins are fixed.
    inch = 1 / figure.get_figheight()
    figure.subplots_adjust(0.07, 0.3 * inch, 0.98, 1 - 0.3 * inch, wspace=0.3, hspace=0.6)
    one_day = runs[0].started.date() == runs[-1].started.date()
    dates = [f"{run.started:%H:%M}" if one_day else f"{run.started:%b %d}" for run in runs]
    ticks = sorted({round(step * (len(runs) - 1) / 3) for step in range(4)})
    for number, newest in enumerate(timings, 1):
        axes = figure.add_subplot(lines, columns, number)
        found = {x: t for x, run in enumerate(runs) if (t := run.like(newest))}
        places, medians = list(found), [timing.seconds or 0 for timing in found.values()]
        lows, highs = ([pick(t.medians) for t in found.values()] for pick in (min, max))
        axes.fill_between(places, lows, highs, color=_NEW, alpha=0.13, linewidth=0)
        axes.plot(places, medians, ".-", color=_NEW, linewidth=1.2)
        if (now := runs.index(current)) in found:
            axes.plot(now, medians[places.index(now)], "o", color="black", fillstyle="none", ms=8)
        axes.set_title(_label(newest.name), fontsize=9, loc="left")
        axes.set_xticks(ticks, [dates[tick] for tick in ticks])
        axes.set(xlim=(-0.3, len(runs) - 0.7), ylim=(0, max(highs) * 1.15))
        axes.yaxis.set_major_locator(MaxNLocator(3))
        axes.yaxis.set_major_formatter(FuncFormatter(lambda y, _: duration(y) if y else "0"))
        axes.tick_params(labelsize=8)
        axes.grid(axis="y")
    return _svg(figure, None)


def _by_workload(names: Sequence[str]) -> tuple[Figure, Axes]:
    """A figure with a row for each workload and a logarithmic x axis."""
    figure = Figure(figsize=(_WIDTH, 0.28 * len(names) + 1.1), layout="constrained")
    axes = figure.add_subplot(xscale="log", ylim=(len(names) - 0.4, -0.6))
    axes.set_yticks(range(len(names)), list(map(_label, names)))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{x:g}"))
    axes.xaxis.set_minor_locator(LogLocator(subs=[1]))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="y")
    return figure, axes


def _label(name: str) -> str:
    text = printable(name)
    return text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 3] + "..."


def _svg(figure: Figure, with_legend: Axes | None) -> bytes:
    if with_legend:
        handles, labels = with_legend.get_legend_handles_labels()
        once = dict(zip(labels, handles, strict=True))
        figure.legend(once.values(), once.keys(), loc="outside upper right", ncols=len(once))
    drawn = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the table has the name in full
        figure.savefig(drawn, format="svg")
    return drawn.getvalue()
