"""Splitting a unified diff into files and hunks, strictly enough to notice a damaged one.

git skips lines that look like prose, so it would apply only part of a hunk whose line count is
wrong.
"""

import codecs
import os
import re
from dataclasses import dataclass, replace

from jaxkiln.model.patch import FileChange, Hunk

GIT_PREFIXES = ("a/", "b/", "c/", "i/", "o/", "w/")  # the last four: diff.mnemonicPrefix
_HUNK = re.compile(rb"@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @@")
_GIT = b"diff --git "
_EXTENDED = re.compile(
    rb"(old mode|new mode|deleted file mode|new file mode|(?:copy|rename) (?:from|to)"
    rb"|(?:dis)?similarity index|index) (.*)"
)
_SEPARATORS = (b"-- ", b"--", b"---")  # in a mail, before the signature or the diffstat
_MAIL = re.compile(rb"From [0-9a-f]{40}")
_COMMIT = re.compile(rb"From |Subject: |commit [0-9a-f]{7}")
_IDS = re.compile(rb"([0-9a-f]{7,})\.\.([0-9a-f]{7,})")
_TIMESTAMP = re.compile(rb"\t.*| +\d{4}-\d\d-\d\d \d\d:\d\d:\d\d[\d.]*(?: [-+][\d:]+)?$")
_FILE_START = re.compile(rb"diff -|--- \S|Index: ")  # lines that start a file's diff


class MalformedError(ValueError):
    """A damaged diff. The message says what is wrong, and on which line."""


@dataclass(frozen=True)
class Diff:
    preamble: bytes
    text: bytes  # the file sections alone, without prose or mail signatures
    commits: tuple[tuple[FileChange, ...], ...]
    between: bytes  # the text between the sections, such as the messages of later commits


def parse_diff(content: bytes) -> Diff:
    if not content.strip():
        raise MalformedError("it is empty, so there is no diff in it")
    return _Parser(content.removesuffix(b"\n").split(b"\n")).parse()


class _Parser:
    def __init__(self, lines: list[bytes]) -> None:
        self.lines = lines
        self.at = 0

    def parse(self) -> Diff:
        first, commits, written = None, list[list[FileChange]](), dict[str, FileChange]()
        between, end = list[bytes](), 0
        while self.at < len(self.lines):
            start = self.at
            if self._peek().startswith(_GIT) or self._at_file_names():
                first = start if first is None else first
                prose = self.lines[end:start] if commits else []
                between += prose
                # Without an empty line, git would take these names for the file above.
                needs_gap = commits and not commits[-1][-1].hunks and self._at_file_names()
                gap = [b""] if needs_gap else []
                change = self._file()
                change = replace(change, text=_joined(gap + self.lines[start : (end := self.at)]))
                if not commits or any(map(_COMMIT.match, prose)) or _builds_on(change, written):
                    commits.append([])
                    written.clear()
                commits[-1].append(change)
                if change.new:
                    written[_unprefixed(change.new)] = change
            elif _HUNK.match(self._peek()):
                raise self._error("a hunk belongs to no file")
            else:
                self._refuse_omitted_binary()
                self.at += 1
        if first is None:
            raise MalformedError("there is no diff in it of the kind that `diff -u` makes")
        self._refuse_truncated_ending(self.lines[end:])
        text = b"".join(change.text for commit in commits for change in commit)
        return Diff(_joined(self.lines[:first]), text, tuple(map(tuple, commits)), _joined(between))

    def _refuse_truncated_ending(self, ending: list[bytes]) -> None:
        if any(_MAIL.match(line) for line in ending):
            raise self._error("the last commit is cut short before its diff")
        if ending and ending[-1] and (_GIT.startswith(ending[-1]) or _FILE_START.match(ending[-1])):
            raise self._error("a file's header is cut short")

    def _file(self) -> FileChange:
        if not self._peek().startswith(_GIT):
            old, new = self._file_names()
            hunks = self._hunks()
            if old and new:  # as in `diff -u x.py.orig x.py`: git takes one name for both
                new = old if new.startswith(old) else new
                # `diff -N` names both sides even of a file that it adds.
                if _adds_file(hunks):
                    return FileChange(None, _added_file_name(old, new), hunks)
                old = old if _same_below_top_folder(old, new) else new
            return FileChange(old, new, hunks, is_whole=not (old and new))

        title, fields = self._take().removeprefix(_GIT), {}
        while match := _EXTENDED.fullmatch(self._peek()):
            fields[match[1].decode()] = match[2]
            self.at += 1
        change, ids = self._git_file(title, fields), _IDS.match(fields.get("index", b""))
        return replace(
            change,
            ids=(ids[1].decode(), ids[2].decode()) if ids else None,
            new_mode=os.fsdecode(fields.get("new mode", b"")).strip() or None,
            is_whole=not (change.old and change.new),
            is_copy="copy from" in fields,
        )

    def _git_file(self, title: bytes, fields: dict[str, bytes]) -> FileChange:
        if self._at_file_names():
            old, new = self._file_names()
            if new and not old:
                new = _added_file_name(os.fsdecode(title).removesuffix(f" {new}"), new)
            return FileChange(old, new, self._hunks())
        self._refuse_omitted_binary()
        if self._peek() == b"GIT binary patch":
            self._binary()
        elif self._peek().startswith(b"--- ") or not _complete_without_hunks(title, fields):
            raise self._error("a file's header is followed by no change")
        return FileChange(*_names_from_header(title, fields), ())

    def _at_file_names(self) -> bool:
        return self._peek().startswith(b"--- ") and self._peek(1).startswith(b"+++ ")

    def _file_names(self) -> tuple[str | None, str | None]:
        old, new = (_name(_TIMESTAMP.sub(b"", self._take()[4:])) for _ in range(2))
        if old == new == "/dev/null" or not (old and new):
            raise self._error("a file has no name")
        return (None if old == "/dev/null" else old, None if new == "/dev/null" else new)

    def _hunks(self) -> tuple[Hunk, ...]:
        hunks = []
        while match := _HUNK.match(self._peek()):
            self.at += 1
            hunks.append(self._hunk(match))
        if not hunks:
            raise self._error("a line of the form `@@ -1,2 +1,2 @@` should come here")
        if self._peek().startswith(b"@@") or self._peek() == b"@":
            raise self._error("a hunk's first line is damaged or cut short")
        context = 0
        while self._peek(context).startswith(b" "):
            context += 1
        line = self._peek(context)
        is_next_file = line.startswith(b"--- ") and self._peek(context + 1).startswith(b"+++ ")
        if line.startswith((b"+", b"-")) and line not in _SEPARATORS and not is_next_file:
            raise self._error(f"the hunk {hunks[-1].header} has more lines than it says")
        return tuple(hunks)

    def _hunk(self, match: re.Match[bytes]) -> Hunk:
        header = match[0].decode()
        old_count, new_count = int(match[2] or 1), int(match[4] or 1)
        before, after, marks = list[bytes](), list[bytes](), bytearray()
        while len(before) < old_count or len(after) < new_count:
            # Editors strip the space from an empty context line.
            mark, text = self._peek()[:1] or b" ", self._peek()[1:]
            if self.at >= len(self.lines) or mark not in b" -+":
                raise self._error(f"the hunk {header} is cut short")
            self.at += 1
            if self._peek().startswith(b"\\"):  # No newline at end of file
                self.at += 1
            else:
                text += b"\n"
            if mark != b"+":
                before.append(text)
            if mark != b"-":
                after.append(text)
            marks += mark
        if (len(before), len(after)) != (old_count, new_count):
            raise self._error(f"the hunk {header} has more lines than it says")
        heading, starts = match.string[match.end() :].strip(), (int(match[1]), int(match[3]))
        context = len(marks) - len(marks.lstrip()), len(marks) - len(marks.rstrip())
        return Hunk(header, heading, *starts, tuple(before), tuple(after), *context)

    def _binary(self) -> None:
        self.at += 1
        if not self._peek().startswith((b"literal ", b"delta ")):
            raise self._error("the binary data is cut short")
        while self._peek().startswith((b"literal ", b"delta ")):
            while self._take():
                pass
        if self.at > len(self.lines):  # an editor has trimmed the empty line that ends it
            self.lines.append(b"")

    def _refuse_omitted_binary(self) -> None:
        if re.fullmatch(rb"Binary files .* differ", self._peek()):
            raise self._error("a binary file's content is left out (`git diff --binary` has it)")

    def _peek(self, ahead: int = 0) -> bytes:
        return self.lines[self.at + ahead] if self.at + ahead < len(self.lines) else b""

    def _take(self) -> bytes:
        self.at += 1
        return self._peek(-1)

    def _error(self, problem: str) -> MalformedError:
        return MalformedError(f"line {min(self.at + 1, len(self.lines))}: {problem}")


def _builds_on(change: FileChange, written: dict[str, FileChange]) -> bool:
    """Whether a change edits an earlier change's result, as in diffs joined with `cat`.

    Copies, and renames that swap files, do not count: within one commit they read the old file.
    """
    earlier = written.get(_unprefixed(change.old)) if change.old else None
    return bool(earlier and not change.is_copy and not (_moves(change) and _moves(earlier)))


def _moves(change: FileChange) -> bool:
    return len(set(map(_unprefixed, change.paths(0)))) > 1


def _unprefixed(name: str) -> str:
    return name[2:] if name.startswith(GIT_PREFIXES) else name


def _complete_without_hunks(title: bytes, fields: dict[str, bytes]) -> bool:
    """Whether the header alone is a change: a mode, an exact rename or copy, or an empty file."""
    index = fields.get("index")
    if index is not None:
        return b"e69de29" in index  # how the id of the empty file begins
    if target := fields.get("rename to") or fields.get("copy to"):
        is_exact = fields.get("similarity index", b"100%") == b"100%"
        return is_exact and title.endswith(target.removeprefix(b'"'))
    return len(fields.get("new mode", b"")) == len(b"100644") and "similarity index" not in fields


def _names_from_header(title: bytes, fields: dict[str, bytes]) -> tuple[str | None, str | None]:
    source = fields.get("rename from") or fields.get("copy from")
    if source and (target := fields.get("rename to") or fields.get("copy to")):
        prefixed = not title.startswith(source + b" ")
        old, new = _name(source), _name(target)
        return (f"a/{old}", f"b/{new}") if prefixed else (old, new)
    middle = len(title) // 2  # both halves name the same file, which may have spaces in it
    return (
        None if "new file mode" in fields else _name(title[:middle]),
        None if "deleted file mode" in fields else _name(title[middle + 1 :]),
    )


def _name(raw: bytes) -> str:
    if raw.startswith(b'"') and raw.endswith(b'"'):
        raw = re.sub(rb'\\([0-3][0-7]{2}|[abtnvfr"\\])', _unescaped, raw[1:-1])
    return os.fsdecode(re.sub(rb"//+", b"/", raw))


def _unescaped(match: re.Match[bytes]) -> bytes:
    return codecs.decode(match[0], "unicode_escape").encode("latin-1")


def _adds_file(hunks: tuple[Hunk, ...]) -> bool:
    return len(hunks) == 1 and hunks[0].old_start == 0 and not hunks[0].before


def _same_below_top_folder(old: str, new: str) -> bool:
    return "/" in old and old.partition("/")[2] == new.partition("/")[2]


def _added_file_name(old: str, new: str) -> str:
    """An added file's name, with b/ in place of a compared folder such as `after/`.

    Only the old name shows that this folder is not part of the tree.
    """
    return f"b/{new.partition('/')[2]}" if old != new and _same_below_top_folder(old, new) else new


def _joined(lines: list[bytes]) -> bytes:
    return b"".join(line + b"\n" for line in lines)
