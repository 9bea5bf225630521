"""Keeping credentials out of what we print and store."""

import re

# An ssh:// user name is part of the address, not a secret.
_USERINFO = re.compile(r"\b(https?://)[^/\s]*@", re.IGNORECASE)


def without_credentials(text: str) -> str:
    return _USERINFO.sub(r"\1", text)
