"""Text as people type and save it, and as tables and Markdown."""

import codecs
import difflib
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import cast

import webencodings

# What starts markup anywhere in a line, with GitHub's maths, and what does so only at its start.
_MARKUP = re.compile(r"[\\`*\[\]|~$#!]|(?<![^\W_])_|_(?![^\W_])|^[-+=]")
_LIST_NUMBER = re.compile(r"^(\d+)([.)])(?= |$)")
# GitHub makes links of addresses, @names, #numbers and :emoji: after it has undone any escapes.
_LINK = re.compile(r"(?<=[@#])(?=\w)|(?<=:)(?=//|[\w+-]+:)|(?<=www)(?=\.)", re.IGNORECASE)
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_WORD_JOINER = "&#8288;"  # invisible


def decode_stream(
    chunks: Iterable[bytes], *, encoding: str = "utf-8", errors: str = "strict"
) -> Iterator[str]:
    """Text in `encoding`, unless a BOM says that it is UTF-8 or UTF-16."""
    usual = webencodings.Encoding(encoding, codecs.lookup(encoding))
    return cast(Iterator[str], webencodings.iter_decode(chunks, usual, errors)[0])


def decoded(content: bytes, *, encoding: str = "utf-8", errors: str = "strict") -> str:
    return "".join(decode_stream([content], encoding=encoding, errors=errors))


def composed(name: str) -> str:
    """With each accent in its letter. macOS stores the two apart."""
    return unicodedata.normalize("NFC", name)


def did_you_mean(word: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(word.lower(), list(known), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def markdown_escape(text: str) -> str:
    """One line that shows as `text`, in a paragraph, a heading, a list or a table's cell."""
    line = "".join(c if c.isprintable() else "\ufffd" for c in " ".join(text.split()))
    line = _LINK.sub("\0", line).translate(_ENTITIES)
    line = _LIST_NUMBER.sub(r"\1\\\2", _MARKUP.sub(r"\\\g<0>", line))
    return line.replace("\0", _WORD_JOINER)


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Of plain text, which is escaped here."""
    lines = [
        map(markdown_escape, header),
        ["---"] * len(header),
        *(map(markdown_escape, row) for row in rows),
    ]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def labelled_rows(rows: Mapping[str, object]) -> str:
    return "\n".join(f"{name:<10} {value}" for name, value in rows.items() if value)
