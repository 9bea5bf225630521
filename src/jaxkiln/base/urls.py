"""Credentials in URLs: where they belong, and nowhere else."""

import re
from urllib.parse import urlsplit

# An ssh:// user name is part of the address, not a secret.
_USERINFO = re.compile(r"\b(https?://)[^/\s]*@", re.IGNORECASE)


def without_credentials(text: str) -> str:
    return _USERINFO.sub(r"\1", text)


def with_credentials_of(origin: str, url: str) -> str:
    """`url`, with the credentials of `origin` if both are on one server."""
    known, parts = urlsplit(origin), urlsplit(url)
    same_server = (known.scheme, known.netloc.rpartition("@")[2]) == (parts.scheme, parts.netloc)
    return parts._replace(netloc=known.netloc).geturl() if same_server else url
