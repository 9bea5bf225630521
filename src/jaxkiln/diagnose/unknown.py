"""Finding the first line that looks like an error, for failures that no rule matches."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from itertools import filterfalse, islice, takewhile

from jaxkiln.diagnose.matching import MARGIN, Block, matches_line
from jaxkiln.diagnose.reading import quoted
from jaxkiln.diagnose.rules import Phrases, Rule

_CONTEXT = 3
_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_GLOG = ".{cc|h|py}:*] "


class Kind(Enum):
    """Kinds of error line, from the most informative to the least."""

    COMPILE = auto()  # a compiler or linker rejects the source
    STATED = auto()  # a program says what went wrong
    RELAYED = auto()  # a program says only that another one failed
    LOGGED = auto()  # a log entry at the level "error", after which the program continues


_RELAYED = re.compile(
    r"failed:? \((?:Exit|Killed|Aborted|Segm)|failed: error executing|error executing command"
    r"|during the fetch of repository|: fetching \w+ rule |Build did NOT complete|Build failed\."
    r"|CalledProcessError|failed with (?:return|exit) (?:code|status)|non-zero (?:exit|code)"
    r"|Non-zero return code|returned \d+ exit status|subprocess-exited-with-error"
    r"|completed with exit code"
    r"|did not complete successfully|\*\*\* .{0,200}Error \d|^FAILED\b|failed to build$"
)
_STATED = re.compile(
    r"(?:^|: |\] )(?:fatal error|error|ERROR|Error|FATAL|fatal|Error in \w+) ?(?:[A-Z]+\d+)?:(?!\d)"
    r"|^(?:E +)?(?:[\w.]{0,200}(?:Error|Exception)|KeyboardInterrupt)(?::|$)|^E: |^\u00d7 "
    r"|^(?:nvcc|ptxas|nvlink|fatbinary)\b.{0,300}(?:fatal|error) +:|^(?:LLVM ERROR|Fatal Python)"
    r"|^F\d{4} |^F \S+:\d+\] |^terminate called|internal compiler error|: command not found$"
    r"|^build-runfiles error:"
    r"|^Exception in thread|error while loading shared libraries|symbol lookup error"
    r"|^[\w.]{0,200}(?:UnfilteredStackTrace|StackTraceBeforeTransformation): "
    r"|(?:^|\d )(?:Segmentation fault|Illegal instruction|Bus error|Aborted|Killed)"
    r"(?:$|  |: \d| \(core)"
)
# For each kind: phrases that find candidate lines quickly, and the regex that confirms one.
_FORMS = {
    Kind.COMPILE: (
        Phrases.of(": {|fatal }error", "undefined {reference to|symbol}", "unresolved external"),
        re.compile(
            r"[\w+](?::\d{1,7}){1,2}: (?:fatal )?error:"
            r"|\w\(\d{1,7}(?:,\d{1,5})?\) ?: (?:fatal )?error\b"
            r"|: undefined reference to |error: undefined symbol|error LNK20(?:01|19)"
        ),
    ),
    Kind.STATED: (
        Phrases.of(
            "error{:| :|  | in | c| lnk| while}",
            "{Assertion|Memory|NotImplemented}Error",
            "{exception:|exception in|fatal:|fatal |keyboardinterrupt|terminate called}",
            "{segmentation fault|illegal instruction|bus error|aborted|killed|command not found}",
            "e: {sub-process|unable|could|failed|the |invalid|package|malformed|there }",
            "e: {unsupported|write|read |type |problem|internal|some |command line|cannot|can't}",
            "{no solution found|failed to }",
            _GLOG,
        ),
        _STATED,
    ),
    Kind.RELAYED: (Phrases.of("{error |error:|failed|non-zero|exit code|exit status}"), _RELAYED),
    Kind.LOGGED: (
        Phrases.of(_GLOG, "error:"),
        re.compile(r"^E\d{4} |^E \S+:\d+\] |^ERROR:\S"),
    ),
}
# Bazel's status lines, which mark the end of an action's output.
_STATUS = re.compile(
    r"INFO: |Loading:|Analyzing:|\[[\d,]+ / |Target //|Starting local Bazel|FAILED:|ERROR: Build "
)
# The command of a failed action, with its environment: long, and may contain secrets.
_COMMAND = re.compile(r"\s*(?:$|Use --|[$#] |\(cd |exec env |cd /d |SET \w+=|\w+=.* \\$)")


@dataclass(frozen=True)
class Error:
    line: int
    folded: bytes
    evidence: str


class ErrorFinder:
    """Collects the first error of each kind in one section of a log."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self.found: dict[Kind, Error] = {}
        self._harmless = [rule for rule in rules if rule.severity != "error"]
        self._transient = [rule for rule in rules if rule.retry]

    def read(self, block: Block, lines: range) -> None:
        for kind, (cues, _) in _FORMS.items():
            if kind not in self.found:
                number = block.first(cues, lines, partial(self._is_error, kind, block, set()))
                if number is not None:
                    self.found[kind] = Error(number, block.folded(number), _context(block, number))
            if kind in self.found:
                return  # a less informative error would not be shown

    def _is_error(self, kind: Kind, block: Block, not_errors: set[bytes], number: int) -> bool:
        """Whether the line is an error of this kind.

        `not_errors` caches rejected lines with their digits zeroed, so that a message that recurs
        with other times and numbers is checked only once.
        """
        folded = block.folded(number)
        if (message := folded.translate(_ZEROS)) in not_errors:
            return False
        # MSVC reports a lack of memory in the form of a compile error.
        exempt_rules = self._transient if kind is Kind.COMPILE else self._harmless
        if _has_form(kind, block.printed(number).strip()) and not any(
            matches_line(rule, folded) for rule in exempt_rules
        ):
            return not block.is_echo(number)
        not_errors.add(message)
        return False


def _has_form(kind: Kind, line: str) -> bool:
    weaker = (Kind.RELAYED, Kind.LOGGED) if kind is Kind.STATED else ()
    return bool(_FORMS[kind][1].search(line)) and not any(_has_form(k, line) for k in weaker)


def last_lines(block: Block) -> str:
    """The block's last few lines as evidence, without echoed commands."""
    lines = _without_commands(block, block.around(block.own_lines.stop, MARGIN, 0))
    return "\n".join(map(quoted, list(lines)[-_CONTEXT:]))


def _context(block: Block, number: int) -> str:
    lines = block.around(number, MARGIN, MARGIN)
    before = _neighbours(block, range(number - 1, lines.start - 1, -1))
    after = _neighbours(block, range(number + 1, lines.stop))
    return "\n".join([*reversed(before), quoted(block.printed(number), "error: "), *after])


def _neighbours(block: Block, outward: range) -> list[str]:
    lines = takewhile(lambda line: not _STATUS.match(line), _without_commands(block, outward))
    return [quoted(line) for line in islice(lines, _CONTEXT)]


def _without_commands(block: Block, lines: range) -> Iterator[str]:
    return filterfalse(_COMMAND.match, map(block.printed, lines))
