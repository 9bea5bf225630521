"""Parsing a patch file, after undoing what editors, shells and mail programs do to a diff."""

import re
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from jaxkiln.model.kinds import Project
from jaxkiln.model.patch import CONTROL, PATCH_FORMAT, FileChange, Headers, Patch, escape_controls
from jaxkiln.patches.diff import GIT_PREFIXES, MalformedError, parse_diff
from jaxkiln.util.errors import InputError
from jaxkiln.util.files import scratch_folder
from jaxkiln.util.git import Git
from jaxkiln.util.text import decoded

# `git show` indents a commit's message.
_HEADER = re.compile(
    r"^(?:# ?| {4})?(Patch-Format|Applies-To|Applies-If|Upstream|Purpose):(.*)",
    re.IGNORECASE | re.MULTILINE,
)
_BOM = re.compile(rb"^\xef\xbb\xbf(?=diff |--- |From )", re.MULTILINE)  # in concatenated files
_COLOURED = re.compile(rb"^\x1b\[[\d;]*m(?:diff |--- )", re.MULTILINE)
_COLOUR = re.compile(rb"\x1b\[[\d;]*m")
_CRLF = re.compile(rb"^(?:diff --git|\+\+\+) [^\n]*\r$", re.MULTILINE)
_MAIL = re.compile(rb"From |[\w-]+: ")
_ENCODED = re.compile(rb"^Content-Transfer-Encoding: *(?:quoted-printable|base64)", re.I | re.M)
_NEXT_MAIL = re.compile(rb"^(?=From \S+ +\w{3} \w{3} )", re.MULTILINE)


def parse_patch(path: Path, project: Project, content: bytes) -> Patch:
    try:
        diff = parse_diff(normalized(content))
        headers = _headers(diff.preamble, diff.between)
        changes = [change for commit in diff.commits for change in commit]
        for change in changes:
            _check_names(change)
    except MalformedError as error:
        raise malformed(path, str(error)) from error
    strip = int(all(map(_is_prefixed, changes)))
    return Patch(path, project, headers, diff.preamble, diff.text, diff.commits, strip, content)


def malformed(path: Path, problem: str) -> InputError:
    """The error for a patch file that cannot be used."""
    return InputError(
        "malformed-patch",
        escape_controls(f"{path} is not a usable patch: {problem}."),
        remedy="correct it, or make it again with `git diff` or `patch.new`.",
    )


def _header_lines(prose: bytes) -> list[tuple[str, str]]:
    lines = _HEADER.findall(prose.decode(errors="replace"))
    found = [(name.lower(), value.strip()) for name, value in lines]
    # A `Purpose:` line with any other value is ordinary text, as in a commit message.
    return [(n, v) for n, v in found if n != "purpose" or re.fullmatch(r"(?i)build[-_ ]?fix", v)]


def _headers(preamble: bytes, between: bytes) -> Headers:
    found = dict(first := _header_lines(preamble))
    for name, value in (*first, *_header_lines(between)):
        if name not in found or (name != "purpose" and found[name] != value):
            raise MalformedError(
                f"its {name.title()} header is not the same throughout; commits with different "
                "headers need files of their own"
            )
    if (number := found.get("patch-format", "1")) != str(PATCH_FORMAT):
        raise MalformedError(f"its Patch-Format is {number!r}, which needs a newer jaxkiln")
    return Headers(
        applies_to=_versions(found["applies-to"]) if "applies-to" in found else None,
        applies_if=found.get("applies-if") or None,
        upstream=_commit(found["upstream"]) if "upstream" in found else None,
        build_fix="purpose" in found,
    )


def _versions(text: str) -> SpecifierSet:
    try:
        versions = SpecifierSet(f"=={text}" if re.fullmatch(r"[\d.*]*", text) else text)
    except InvalidSpecifier:
        versions = SpecifierSet()
    if len(versions) == 0 or re.search(r"\d{10}", text):
        raise MalformedError(f"Applies-To is {text!r}, not a range like >=0.4.34,<0.5")
    return versions


def _commit(text: str) -> str:
    match = re.fullmatch(r"(?:\S+/commit/)?([0-9a-f]{7,40})(?:\s.*)?", text.lower())
    if not match:
        raise MalformedError(f"Upstream is {text!r}, not a commit id")
    return match[1]


def _check_names(change: FileChange) -> None:
    if not (names := change.paths(0)) or any(name.endswith("/") for name in names):
        raise MalformedError("a file has no name")
    for name in names:
        if {"..", ".git"} & set(re.split(r"[/\\]", name.lower())) or "\0" in name:
            raise MalformedError(f"the path {name!r} leads out of the source tree")
        if CONTROL.search(name.replace("\t", "")):
            raise MalformedError(f"the path {name!r} has a control character")


def _is_prefixed(change: FileChange) -> bool:
    """Whether the change's paths start with a folder to drop, such as a/ and b/."""
    old, new = change.old, change.new
    if all(name.startswith(GIT_PREFIXES) for name in change.paths(0)):
        return True
    # `diff -ru before/ after/`
    return bool(old and new and old != new and old.partition("/")[2] == new.partition("/")[2] != "")


def normalized(content: bytes) -> bytes:
    """Restore the bytes that the diff program wrote.

    Undoes UTF-16, byte order marks, mail encoding, colours and CRLF conversion. A diff of files
    that have CRLF line ends keeps them.
    """
    try:  # the patched files' own bytes need not be UTF-8, and must stay as they are
        content = decoded(content, errors="surrogateescape").encode(errors="surrogateescape")
    except UnicodeError:
        raise MalformedError("its UTF-16 is damaged or cut short") from None
    content = _BOM.sub(b"", content)
    if _MAIL.match(content) and _ENCODED.search(content):
        content = b"".join(map(_from_mail, _NEXT_MAIL.split(content)))
    if _COLOURED.search(content):
        content = _COLOUR.sub(b"", content)
    if _CRLF.search(content):
        content = content.replace(b"\r\n", b"\n").removesuffix(b"\r")
    return content


def _from_mail(mail: bytes) -> bytes:
    """Decode a mail into its message and diff, as `git am` does. Otherwise = would stay =3D."""
    if not _ENCODED.search(mail):
        return mail
    with scratch_folder() as folder:
        done = Git(folder).attempt("mailinfo", "-n", "message", "diff", stdin=mail)
        if not done.ok:
            raise MalformedError(f"git cannot read it as a mail ({done.stderr_text})")
        return (folder / "message").read_bytes() + (folder / "diff").read_bytes()
