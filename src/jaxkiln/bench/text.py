"""A benchmark's summary for a terminal, and as Markdown for a CI summary."""

import textwrap

from jaxkiln.bench.summary import Summary, printable
from jaxkiln.util import markdown


def as_text(summary: Summary) -> str:
    """Without the warnings, which go to stderr."""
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
    escape = markdown.escape
    parts = (
        f"### {summary.title}: {summary.verdict}",
        escape(summary.headline),
        *(f"> **Warning:** {escape(warning)}" for warning in summary.warnings),
        "\n".join(f"- **{name}:** {escape(value)}" for name, value in summary.facts),
        markdown.table(summary.header, summary.rows),
        "\n".join(f"- {escape(note)}" for note in summary.notes),
        escape(summary.legend),
    )
    return "\n\n".join(filter(None, parts)) + "\n"
