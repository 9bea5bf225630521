"""Markdown in which text from patches, logs and commits stays text."""

import re
from collections.abc import Iterable, Sequence

# What starts markup anywhere in a line, with GitHub's maths, and what does so only at its start.
_MARKUP = re.compile(r"[\\`*\[\]|~$#!]|(?<![^\W_])_|_(?![^\W_])|^[-+=]")
_LIST_NUMBER = re.compile(r"^(\d+)([.)])(?= |$)")
# GitHub makes links of addresses, @names, #numbers and :emoji: after it has undone any escapes.
_LINK = re.compile(r"(?<=[@#])(?=\w)|(?<=:)(?=//|[\w+-]+:)|(?<=www)(?=\.)", re.IGNORECASE)
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_WORD_JOINER = "&#8288;"  # invisible


def escape(text: str) -> str:
    """One line that shows as `text`, in a paragraph, a heading, a list or a table's cell."""
    line = "".join(c if c.isprintable() else "\ufffd" for c in " ".join(text.split()))
    line = _LINK.sub("\0", line).translate(_ENTITIES)
    line = _LIST_NUMBER.sub(r"\1\\\2", _MARKUP.sub(r"\\\g<0>", line))
    return line.replace("\0", _WORD_JOINER)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Of plain text, which is escaped here."""
    lines = [map(escape, header), ["---"] * len(header), *(map(escape, row) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
