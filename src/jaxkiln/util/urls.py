"""Keeping the secrets that a URL may hold, its login and its query, out of any text."""

import re

ENCODE_REMEDY = "percent-encode the password: %23 for #, %3F for ?, %2F for /, %20 for a space."

# What follows "://", up to the end of the word or the next URL. A password may hold spaces.
_ADDRESS = re.compile(
    r"(?<=://)(?:[^\s/:@\[]{1,256}:(?!\s|\d+\b)(?:(?!://)[^@\r\n]){1,256}@)?"
    r"(?:(?!://)\S){1,4096}+"
)
_HOST = r"(?:[\w-]+(?:\.[\w-]+)+|localhost|\[[\da-fA-F:.]+\])(?::\d+)?"
# The usual form. In any other, a / or ? or # before the last @ may be part of a password.
_PLAIN = re.compile(rf"(?![^/:]*:[^/]*/[^?]*@(?:{_HOST}|[\w-]+[:/]))(?:([^/?#]*)@)?(?:{_HOST})?/")
_PARAMETER = r"\?[\w.%-]+="
_QUERIES = (
    re.compile(r"(://[^\s?]{0,4096}+)\?(\S++)"),
    re.compile(rf"(/[^\s?/]*+){_PARAMETER}(\S*+)"),  # pip and urllib3 print only the path
)
_PUNCTUATION = ".,:;'\"`)]>"
_WELL_FORMED = re.compile(r"\w+://(?:[^/?#\[\]]*@)?(?:[\w.-]+|\[[\w:.%]+\])(?::\d*)?([/?#].*)?")


def without_credentials(text: str) -> str:
    """Remove the login and the query of each URL. Only an ssh user name stays."""
    text = without_logins(text)
    if "?" in text:
        for query in _QUERIES:
            text = query.sub(lambda m: m[1] + m[2][len(m[2].rstrip(_PUNCTUATION)) :], text)
    return text


def without_logins(text: str) -> str:
    if "@" not in text:
        return text
    logins: set[str] = set()

    def shown(match: re.Match[str]) -> str:
        plain = _PLAIN.match(address := match[0])
        login = (plain[1] or "") if plain else address.rpartition("@")[0]
        if not login:
            return address
        if re.search(_PARAMETER, login):  # the @ may as well be in a query
            return "***"
        user, colon, _ = login.partition(":")
        if colon:
            logins.add(login)
        is_ssh = text.endswith("ssh://", 0, match.start())
        return f"{user}@" * is_ssh + address[len(login) + 1 :]

    text = _ADDRESS.sub(shown, text)
    # ssh and curl repeat a login with no scheme, or the part that they took for a host.
    for login in logins:
        user, _, password = login.partition(":")
        for repeated in (password, re.split(r"[/?#@]", password)[0]):
            if repeated:
                text = re.sub(rf"(?i)(?<={re.escape(user)}):{re.escape(repeated)}", "", text)
    return text


def is_well_formed(url: str) -> bool:
    """False if a parser would fail, or would take a part of the password for the host."""
    match = _WELL_FORMED.fullmatch(url)
    return bool(match and not re.match(r"[?#][^=]*@", match[1] or ""))
