"""Finding the lines that look like errors, whether or not a rule matches them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial

from jaxkiln.diagnose.matching import CONTEXT, MARGIN, Block, Quotes, matches_line
from jaxkiln.diagnose.reading import quoted
from jaxkiln.diagnose.rules import Phrases, Rule

_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_GLOG = ".{cc|h|py}:*] "


class Kind(Enum):
    """Kinds of error line, from the most informative to the least."""

    COMPILE = auto()  # a compiler or linker rejects the source
    STATED = auto()  # a program says what went wrong
    RELAYED = auto()  # a program says only that another one failed
    LOGGED = auto()  # a log entry at the level "error", after which the program continues
    HINTED = auto()  # a line in no known form, with words of failure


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
    r"|^build-runfiles error:|: F \S+:\d+\] |^\[\w{1,12}\]: [\w.]{0,200}Error: |^CMake Error"
    r"|^(?![IW]\d{4} |[IW] |INFO|WARN|DEBUG).{0,80}?\b[A-Z]\w{1,60}Error: |^dyld(?:\[\d+\])?: "
    r"|^(?:\(\d\) )?(?:INTERNAL|UNKNOWN|INVALID_ARGUMENT|FAILED_PRECONDITION|NOT_FOUND): "
    r"|^[\w.]{0,200}(?:NotFound|Timeout|Failure|Exit|Abort)\w{0,30}: "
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
            "{no solution found|failed to |notfound|timeout: |failure: |exit: |cmake error}",
            "{dyld|internal: |unknown: |invalid_argument: |failed_precondition: |not_found: }",
            _GLOG,
        ),
        _STATED,
    ),
    Kind.RELAYED: (Phrases.of("{error |error:|failed|non-zero|exit code|exit status}"), _RELAYED),
    Kind.LOGGED: (
        Phrases.of(_GLOG, "error:"),
        re.compile(r"^E\d{4} |^E \S+:\d+\] |^ERROR:\S"),
    ),
    Kind.HINTED: (
        Phrases.of("{error|fail|unable to|cannot |could not |not found|traceback (}"),
        re.compile(
            r"(?:^|[\s\[])(?:ERROR|FAILURE)(?:[\s\]!]|$)|(?<!\b0) (?:failed|not found)(?:[.:!]|$)"
            r"|(?:^|[:\]] )(?i:failed \w+|unable to|cannot|could not) "
            r"|^Traceback \(most recent call last\)"
        ),
    ),
}
_EXCEPTION_CUES = Phrases.of("{error|exception}: ")
(_RAISE_CUE,) = Phrases.of("raise *error(").patterns
_RAISE = re.compile(r"\s*(?:-+> \d+ +)?raise \w")
(_FRAME_CUE,) = Phrases.of("File *, line ").patterns
_ANY_EXCEPTION = re.compile(r"(?:\w{1,60}\.){0,9}[A-Z][a-z]+[A-Z]\w{0,60}(?<!Warning)(?:: |$)")
_LINES_OF_A_FRAME = 8
_LAST_WORD = re.compile(r"(?:ERROR|error): ")
_EXCEPTION = re.compile(r"\s*(?:E +|\[\w{1,12}\]: )?[\w.]{1,200}(?:Error|Exception): ")


@dataclass(frozen=True)
class Error:
    line: int
    text: str
    folded: bytes
    quotes: Quotes
    context: Quotes
    raising_file: str


class ErrorFinder:
    """Collects the first error of each kind in one section of a log, and its last exception."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self.found: dict[Kind, Error] = {}
        self.last_exception: Error | None = None
        self.last_stated: Error | None = None  # pip and others end with their conclusion
        self.last_raise: Error | None = None  # all that a cut-off traceback has of its message
        self._harmless = [rule for rule in rules if rule.severity != "error"]
        self._transient = [rule for rule in rules if rule.retry]

    def read(self, block: Block, lines: range) -> None:
        for kind, (cues, _) in _FORMS.items():
            if kind not in self.found:
                number = block.first(cues, lines, partial(self._is_error, kind, block, set()))
                if number is not None:
                    self.found[kind] = _error(block, number)
        cued = {n for cue in _EXCEPTION_CUES.patterns for n in block.lines_with(cue, lines)}
        for number in sorted(cued, reverse=True):
            if _EXCEPTION.match(block.printed(number)) and not block.is_echo(number):
                self.last_exception = _error(block, number)
                break
        is_stated = partial(self._is_error, Kind.STATED, block, set())
        for number in sorted(cued, reverse=True):
            if _LAST_WORD.match(block.printed(number)) and is_stated(number):
                self.last_stated = _error(block, number)
                break
        raises = (n for n in block.lines_with(_RAISE_CUE, lines) if _RAISE.match(block.printed(n)))
        if (number := max(raises, default=None)) is not None:
            self.last_raise = _error(block, number)
        self._read_tracebacks(block, lines)

    def _read_tracebacks(self, block: Block, lines: range) -> None:
        """Find exceptions by their place after a frame, whatever their names end in."""
        ends = []
        for frame in block.lines_with(_FRAME_CUE, lines):
            following = block.around(frame + 1, 0, _LINES_OF_A_FRAME)
            end = next((n for n in following if block.printed(n)[:1].strip()), None)
            if end is not None and _ANY_EXCEPTION.match(block.printed(end)):
                ends.append(end)
        if not ends:
            return
        if Kind.STATED not in self.found or ends[0] < self.found[Kind.STATED].line:
            self.found[Kind.STATED] = _error(block, ends[0])
        if not self.last_exception or self.last_exception.line < ends[-1]:
            self.last_exception = _error(block, ends[-1])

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


def is_relayed(error: Error) -> bool:
    return _has_form(Kind.RELAYED, error.text)


def _has_form(kind: Kind, line: str) -> bool:
    weaker = (Kind.RELAYED, Kind.LOGGED) if kind is Kind.STATED else ()
    return bool(_FORMS[kind][1].search(line)) and not any(_has_form(k, line) for k in weaker)


def last_lines(block: Block) -> str:
    """The block's last few lines as evidence, without echoed commands."""
    lines = block.without_commands(block.around(block.own_lines.stop, MARGIN, 0))
    return "\n".join(quoted(block.printed(number)) for number in list(lines)[-CONTEXT:])


def _error(block: Block, number: int) -> Error:
    text = block.printed(number)
    quotes, context = {number: quoted(text, "error: ")}, block.context(number)
    return Error(number, text, block.folded(number), quotes, context, block.raising_file(number))
