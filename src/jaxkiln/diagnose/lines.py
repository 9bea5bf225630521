"""One line of a log: what its program printed, and how it is quoted."""

import re

from jaxkiln.util.urls import without_credentials

_QUOTED_WIDTH = 600
_START_WIDTH = 200
_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?"
_PREFIX = re.compile(
    rf"""(?:
        (?: \[?(?:\d{{4}}-\d\d-\d\d[T ])?{_CLOCK}(?:Z|[+-]\d\d:?\d\d)?\]?:?  # a time
            (?:\ \d\d[OE]\+?)?                                               # GitLab's stream
          | \({_CLOCK}\)                                                     # Bazel
          | \#\d{{1,4}}(?:\ \d{{1,6}}\.\d{{1,3}})?                           # Docker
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
_CARETS = re.compile(r"[ \t~]*+\^[ ~^]*+")
_USERINFO = re.compile(r"(://)[^/\s:@]{0,200}:[^\s@]{1,500}@(?<!/@)")
_SECRET_VALUE = re.compile(
    r"(_header=[\w-]{1,60}=(?:Bearer |Basic )?|[?&][\w-]{0,30}(?:token|signature|sig|key)=)"
    r"[^\s&'\"\],]+",
    re.IGNORECASE,
)


def as_printed(line: bytes) -> str:
    """The line without what a CI system or a wrapper has put before it."""
    text = line.decode(errors="replace").rstrip()
    prefix = _PREFIX.match(text)
    return text[prefix.end() :] if prefix else text


def is_echo(line: str, following: str) -> bool:
    remark = _COMPILER_REMARK.search(line)
    if "error:" in line[: remark.start() if remark else None].lower():
        return bool(_ECHO.match(line))
    return bool(remark or _ECHO.match(line) or _CARETS.fullmatch(following))


def without_secrets(text: str) -> str:
    text = without_credentials(text)
    if "@" in text and "://" in text:
        text = _USERINFO.sub(r"\1", text)
    return _SECRET_VALUE.sub(r"\1***", text) if "=" in text else text


def quoted(line: str, around: str = "") -> str:
    """The line as evidence. A long one keeps its start, and the part that holds `around`."""
    line = "".join(c for c in without_secrets(line).expandtabs(4) if c.isprintable())
    if len(line) <= _QUOTED_WIDTH:
        return line
    width = _QUOTED_WIDTH - _START_WIDTH
    at = line.lower().rfind(around) if around else -1
    start = len(line) - width if at < 0 else min(at - width // 4, len(line) - width)
    if start <= _START_WIDTH:
        return f"{line[:_QUOTED_WIDTH]} ..."
    cut_short = start + width < len(line)
    return f"{line[:_START_WIDTH]} ... {line[start : start + width]}{' ...' * cut_short}"
