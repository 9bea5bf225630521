"""Undoing what editors, shells, terminals and mail programs do to a patch."""

import codecs
import re

from jaxkiln.patches.diff import MalformedError

_MARK = re.compile(rb"^\xef\xbb\xbf(?=diff |--- |From )", re.MULTILINE)  # in joined files
_COLOURED = re.compile(rb"^\x1b\[[\d;]*m(?:diff |--- )", re.MULTILINE)
_COLOUR = re.compile(rb"\x1b\[[\d;]*m")
_CRLF = re.compile(rb"^(?:diff --git|\+\+\+) [^\n]*\r$", re.MULTILINE)
_MAIL = re.compile(rb"From |[\w-]+: ")
_ENCODED = re.compile(rb"^Content-Transfer-Encoding: *(?:quoted-printable|base64)", re.I | re.M)
_NEXT_MAIL = re.compile(rb"^(?=From \S+ +\w{3} \w{3} )", re.MULTILINE)


def as_made(content: bytes) -> bytes:
    """What the diff program wrote. A diff of files with CRLF keeps its own."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        try:
            content = content.decode("utf-16").encode()
        except UnicodeError:
            raise MalformedError("its UTF-16 is damaged or cut short") from None
    content = _MARK.sub(b"", content.removeprefix(codecs.BOM_UTF8))
    if _MAIL.match(content) and _ENCODED.search(content):
        content = b"".join(map(_from_mail, _NEXT_MAIL.split(content)))
    if _COLOURED.search(content):
        content = _COLOUR.sub(b"", content)
    if _CRLF.search(content):
        content = content.replace(b"\r\n", b"\n").removesuffix(b"\r")
    return content


def _from_mail(mail: bytes) -> bytes:
    """The text and the attachments. Left encoded, each = of an added line would become =3D."""
    import email

    if not _ENCODED.search(mail):
        return mail
    try:
        parts = [part.get_payload(decode=True) for part in email.message_from_bytes(mail).walk()]
    except RecursionError:
        raise MalformedError("its attachments are nested too deeply") from None
    return b"\n".join(part for part in parts if isinstance(part, bytes))
