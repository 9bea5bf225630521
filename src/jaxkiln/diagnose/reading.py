"""Turning any log (compressed, coloured, UTF-16, from CI) into plain lines, and quoting them."""

import gzip
import io
import logging
import re
import zlib
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import IO

from jaxkiln.util.secrets import without_credentials
from jaxkiln.util.text import decode_stream

_QUOTED_WIDTH = 600
_START_WIDTH = 200
_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?"
_PREFIX = re.compile(
    rf"""(?:
        (?: \[?(?:\d{{4}}-\d\d-\d\d[T ])?{_CLOCK}(?:Z|[+-]\d\d:?\d\d)?\]?:?  # a time
            (?:\ \d\d[OE]\+?)?                                               # GitLab's stream
          | -\ INFO\ -                                                       # JAX's build.py
          | :(?:info|debug):build                                            # MacPorts
          | I\d{{4}}\ {_CLOCK}\ +\d+\ \w+\.py:\d+\]                          # relayed by absl
            (?=\ +(?:[\w.]{{0,200}}Error:|[EFW]\d{{4}}\ |\d{{4}}-|File\ ))
          | \({_CLOCK}\)                                                     # Bazel
          | \#\d{{1,4}}(?:\ \d{{1,6}}\.\d{{1,3}})?                           # Docker
          | \d{{1,6}}\.\d{{1,3}}                                             # Docker's summary
          | \[\ {{0,6}}\d{{1,6}}(?:\.\d{{1,6}})?s?\]                         # seconds
          | \ {{0,2}}\| | \ {{0,12}}>                                        # Yocto, Nix
          | [\w.-]{{1,60}}>                                                  # Nix, MSBuild
          | (?:bazel|bazelisk|python3?|py)(?:\.exe)?\ :                      # PowerShell
        )(?:\ |$)
      | \#\#\[\w{{1,12}}\]                                                   # GitHub, Azure
      | [^\t]{{1,99}}\t[^\t]{{1,99}}\t(?=\ufeff?\d{{4}}-)                    # gh run view
      | \ufeff
    ){{1,4}}""",
    re.VERBOSE,
)
_ECHO = re.compile(
    r"\$ | +\d+ \| |\s*(?:-+> \d+ +)?(?:raise \w|warnings\.warn\(|fail\()|\s*(?:SUBCOMMAND|\+ echo)"
)
_COMPILER_REMARK = re.compile(r"[\d)]: (?:warning|note|remark)\b")
# A level at the start of a line, as absl, Python's logging, pip and Bazel write it.
_LEVEL = re.compile(
    r"\s*(?:\[\w{1,12}\]:? ?)?"
    r"(?:([IWE])(?:\d{4} | \S+:\d+\] )|(INFO|DEBUG|WARNING|W): ?|(E)RROR:\S)"
    r"|\S{1,300}:\d+: \w{0,30}(W)arning: "
)
_CARETS = re.compile(r"[ \t~]*+\^[ ~^]*+")
_USERINFO = re.compile(r"(://)[^/\s:@]{0,200}:[^\s@]{1,500}@(?<!/@)")
_SECRET_VALUE = re.compile(
    r"(_header=[\w-]{1,60}=(?:Bearer |Basic )?|[?&][\w-]{0,30}(?:token|signature|sig|key)=)"
    r"[^\s&'\"\],]+",
    re.IGNORECASE,
)
CHUNK_BYTES = 1 << 19
LONGEST_LINE = 1 << 14
_OVERLAP = 1 << 10
_GZIP = b"\x1f\x8b"
_TRUNCATED_NOTICE = b"\njaxkiln: the compressed log breaks off here\n"
# Colours and cursor movements, also as a pager or a web page shows them; titles and links.
_ESCAPES = re.compile(rb"\x1b(?:\[[0-9;:?]{0,40}[ -/]?[@-~]|[\]_][^\x07\x1b\n]{0,999}\x07?|\(B|\\)")
_VISIBLE_ESCAPES = (b"^[[", "\u241b[".encode(), "\ufffd[".encode())
# Unicode spaces from web pages and word processors: in UTF-8, and the no-break space in Latin-1.
_ODD_SPACES = re.compile(rb"\xc2\xa0|\xe2\x80[\x80-\x8a\xaf]|(?<![\x80-\xff])\xa0+")
_CONTROLS = bytes(set(range(32)) - set(b"\t\n\r\x07\x1b"))


def without_prefix(line: bytes) -> str:
    """The line without the timestamp or other prefix that a CI system or a wrapper added."""
    text = line.decode(errors="replace").rstrip()
    prefix = _PREFIX.match(text)
    return text[prefix.end() :] if prefix else text


def is_echo(line: str, following: str) -> bool:
    """Whether the line only shows a command, source code or a compiler's warning."""
    remark = _COMPILER_REMARK.search(line)
    if "error:" in line[: remark.start() if remark else None].lower():
        return bool(_ECHO.match(line))
    return bool(remark or _ECHO.match(line) or _CARETS.fullmatch(following))


def log_level(line: str) -> str:
    """D, I, W or E for a log entry after which its program goes on, and "" for any other line."""
    level = _LEVEL.match(line)
    return next(filter(None, level.groups()))[0] if level else ""


def without_secrets(text: str) -> str:
    text = without_credentials(text)
    if "@" in text and "://" in text:
        text = _USERINFO.sub(r"\1", text)
    return _SECRET_VALUE.sub(r"\1***", text) if "=" in text else text


def quoted(line: str, around: str = "") -> str:
    """The line as evidence, without secrets. A long one keeps its start and the text `around`."""
    line = "".join(c for c in without_secrets(line).expandtabs(4) if c.isprintable())
    if len(line) <= _QUOTED_WIDTH:
        return line
    width = _QUOTED_WIDTH - _START_WIDTH
    at = line.lower().rfind(around) if around else -1
    start = len(line) - width if at < 0 else min(at - width // 4, len(line) - width)
    if start <= _START_WIDTH:
        return f"{line[:_QUOTED_WIDTH]} ..."
    ellipsis = " ..." if start + width < len(line) else ""
    return f"{line[:_START_WIDTH]} ... {line[start : start + width]}{ellipsis}"


def read_lines(stream: IO[bytes]) -> Iterator[bytes]:
    """Yield runs of complete, LF-ended lines. A very long line is split into overlapping pieces."""
    rest = b""
    for chunk in _decoded(stream):
        text = rest + chunk.translate(None, _CONTROLS)
        # A CR at the very end may be the first half of a CRLF.
        end = max(text.rfind(b"\n"), text.rfind(b"\r", 0, -1)) + 1
        text, rest = text[:end], text[end:]
        if len(rest) > LONGEST_LINE:
            *pieces, rest = _split_long_line(_without_escapes(rest))
            text += b"".join(piece + b"\n" for piece in pieces)
        if text:
            yield _cleaned(text)
    if rest:
        yield _cleaned(rest + b"\n")


def _decoded(stream: IO[bytes]) -> Iterator[bytes]:
    head = stream.read(len(_GZIP))
    chunks: Iterator[bytes] = chain([head], iter(partial(stream.read, CHUNK_BYTES), b""))
    if head != _GZIP:
        yield from _as_utf8(_rebatched(chunks))
        return
    archive = _GzipReader(chunks)
    yield from _as_utf8(_rebatched(archive.contents()))
    if archive.damaged:
        yield _TRUNCATED_NOTICE


class _GzipReader(io.RawIOBase):
    """Decompresses gzip data from an iterator of chunks, since a pipe cannot be rewound."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._current = io.BytesIO()
        self.damaged = False

    def read(self, size: int = -1) -> bytes:
        if not (data := self._current.read(size)):
            self._current = io.BytesIO(next(self._chunks, b""))
            data = self._current.read(size)
        return data

    def contents(self) -> Iterator[bytes]:
        try:
            with gzip.GzipFile(fileobj=self, mode="rb") as unpacked:
                yield from iter(unpacked.read1, b"")
        except (EOFError, zlib.error, gzip.BadGzipFile):
            self.damaged = True


def _rebatched(chunks: Iterable[bytes]) -> Iterator[bytes]:
    batch = bytearray()
    for chunk in chunks:
        batch += chunk
        if len(batch) >= CHUNK_BYTES:
            yield bytes(batch)
            batch.clear()
    yield bytes(batch)


def _as_utf8(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Convert UTF-16 to UTF-8. Other bytes stay as they are: the rules need only their ASCII."""
    try:
        for text in decode_stream(chunks, errors="surrogateescape"):
            yield text.encode(errors="surrogateescape")
    except UnicodeError:
        logging.getLogger(__name__).warning("The log's UTF-16 breaks off; the rest was not read.")


def _cleaned(text: bytes) -> bytes:
    if b"\r" in text:
        text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if not text.isascii():
        text = _ODD_SPACES.sub(b" ", text)
    lines = _without_escapes(text).split(b"\n")
    if max(map(len, lines)) > LONGEST_LINE:
        lines = [piece for line in lines for piece in _split_long_line(line)]
    return b"\n".join(lines)


def _without_escapes(text: bytes) -> bytes:
    for shown in _VISIBLE_ESCAPES:
        if shown[:1] in text:
            text = text.replace(shown, b"\x1b[")
    return _ESCAPES.sub(b"", text) if b"\x1b" in text else text


def _split_long_line(line: bytes) -> list[bytes]:
    if len(line) <= LONGEST_LINE:
        return [line]
    # Remove secrets first: a cut could separate a password from the text that identifies it.
    line = without_secrets(line.decode("latin-1")).encode("latin-1")
    starts = range(0, max(len(line) - _OVERLAP, 1), LONGEST_LINE - _OVERLAP)
    return [line[start : start + LONGEST_LINE] for start in starts]
