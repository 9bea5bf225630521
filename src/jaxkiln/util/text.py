"""Text as people type it, and as their editors and shells save it."""

import codecs
import difflib
import unicodedata
from collections.abc import Iterable


def decoded(content: bytes) -> str:
    """UTF-8 with or without a BOM, or the UTF-16 of PowerShell's `>`. Raises a ValueError."""
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return content.decode("utf-16" if is_wide else "utf-8-sig")


def composed(name: str) -> str:
    """With each accent in its letter. macOS stores the two apart."""
    return unicodedata.normalize("NFC", name)


def did_you_mean(word: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(word.lower(), list(known), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""
