"""Text helpers: decoding, spelling suggestions, Markdown and aligned rows."""

import codecs
import difflib
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import cast

import webencodings

# Characters that start markup (including GitHub's maths), anywhere or at the start of a line.
_MARKUP = re.compile(r"[\\`*\[\]|~$#!]|(?<![^\W_])_|_(?![^\W_])|^[-+=]")
_LIST_NUMBER = re.compile(r"^(\d+)([.)])(?= |$)")
# GitHub links URLs, @names, #numbers and :emoji: even if escaped, so a word joiner breaks them up.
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


def nfc(name: str) -> str:
    """The name in Unicode's NFC form. macOS stores a letter and its accent separately."""
    return unicodedata.normalize("NFC", name)


def did_you_mean(word: str, known: Iterable[str], *, cutoff: float = 0.6) -> str:
    close = difflib.get_close_matches(word.lower(), list(known), n=1, cutoff=cutoff)
    return f" Did you mean {close[0]!r}?" if close else ""


def markdown_escape(text: str) -> str:
    """Escape `text` as one line, for a paragraph, a heading, a list or a table cell."""
    line = "".join(c if c.isprintable() else "\ufffd" for c in " ".join(text.split()))
    line = _LINK.sub("\0", line).translate(_ENTITIES)
    line = _LIST_NUMBER.sub(r"\1\\\2", _MARKUP.sub(r"\\\g<0>", line))
    return line.replace("\0", _WORD_JOINER)


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A Markdown table. The cells are plain text, and are escaped here."""
    lines = [
        map(markdown_escape, header),
        ["---"] * len(header),
        *(map(markdown_escape, row) for row in rows),
    ]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def labelled_rows(rows: Mapping[str, object]) -> str:
    """One aligned "name value" line for each row that has a value."""
    return "\n".join(f"{name:<10} {value}" for name, value in rows.items() if value)
