"""Keeping logins, tokens and the user's private options out of all that is printed or stored.

An option counts as a secret unless it has a form that is known to be harmless.
"""

import base64
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import unquote, urlsplit

ENCODE_REMEDY = "percent-encode the password: %23 for #, %3F for ?, %2F for /, %20 for a space."
# What follows "://", up to the end of the word or the next URL. A password may hold spaces.
_ADDRESS = re.compile(
    r"(?<=://)(?:[^\s/:@\[]{1,256}:(?!\s|\d+\b)(?:(?!://)[^@\r\n]){1,256}@)?"
    r"(?:(?!://)\S){1,4096}+"
)
_HOST = r"(?:[\w-]+(?:\.[\w-]+)+|localhost|\[[\da-fA-F:.]+\])(?::\d+)?"
# An unambiguous address. In any other, a / or ? or # before the last @ may be part of a password.
_PLAIN_ADDRESS = re.compile(
    rf"(?![^/:]*:[^/]*/[^?]*@(?:{_HOST}|[\w-]+[:/]))(?:([^/?#]*)@)?(?:{_HOST})?/"
)
_PARAMETER = r"\?[\w.%-]+="
_QUERIES = (
    re.compile(r"(://[^\s?]{0,4096}+)\?(\S++)"),
    re.compile(rf"(/[^\s?/]*+){_PARAMETER}(\S*+)"),  # pip and urllib3 print only the path
)
_PUNCTUATION = ".,:;'\"`)]>"
_WELL_FORMED = re.compile(r"\w+://(?:[^/?#\[\]]*@)?(?:[\w.-]+|\[[\w:.%]+\])(?::\d*)?([/?#].*)?")
MASK = "***"
_NAME = r"[A-Za-z_][\w.-]*"
_WORD = r"[\w.+,-]+"
_SWITCH = r"(?:(?i:true|false|yes|no|on|off|auto)|\d{1,3})"
_COMPILER_OPTION = rf"""
    -[Ogfm][\w.+-]*(?:={_SWITCH})? | -W[\w#+-]+(?:={_SWITCH})? | -[wsv] | -pipe | -pthread
  | -[DU]\w+(?:={_SWITCH})? | -l[\w+]+ | -static[\w+-]* | -rdynamic | -xHost
  | -(?:m(?:arch|cpu|tune|fpu|cmodel)|std|stdlib|W(?:no-)?error)={_WORD}
  | -f(?:(?:no-)?sanitize|use-ld|lto|visibility|fp-contract|openmp)={_WORD}
  | -Wl(?:,(?:--?[a-zA-Z][a-z0-9-]*|now|relro))+
  | /(?:O\w+|W\w+|wd\d+|Z[i7]|(?:arch|std|fp):{_WORD}|D\w+(?:={_SWITCH})?)
"""
_HARMLESS = re.compile(
    rf"""
    --?[\w@/:.+-]+(?:={_SWITCH})?
  | (?:-c|--(?:
        config | (?:host_)?(?:compilation_mode|cpu|features) | strip | fission | dynamic_mode
      | jobs | \w+_strategy | remote_download_outputs | remote_timeout | max_idle_secs
    ))={_WORD}
  | --local_\w*resources=[\w.*=,-]+
  | --(?:host_)?(?:c|cxx|conly|link)opt=(?:{_COMPILER_OPTION})
  | --(?:define|(?:host_)?action_env|repo_env)={_NAME}={_SWITCH}
  | --(?:(?:host_)?action_env|repo_env)=(?:
        \w+
      | \w+_VERSION=\d+(?:\.\d+)*
      | (?:HERMETIC|TF)_(?:CUDA_COMPUTE_CAPABILITIES|ROCM_AMDGPU_TARGETS)={_WORD}
    )
  | --host_jvm_args=-Xm[sx]\d+[kKmMgG]?
    """,
    re.VERBOSE | re.ASCII,
)
# The option's name, and that of the variable, macro or header that it sets.
_OPTION_NAMES = re.compile(rf"[^= ]*[= ](?:(?:-D)?{_NAME}=(?=[^=]))?", re.ASCII)
# Values too common to mask everywhere: that would remove ordinary words and numbers from a log.
_COMMON_TEXT = re.compile(r".{0,3}|-{0,2}(?:[A-Z]?[a-z]{1,8}|[\d.]{1,5}|\d+(?:\.\d+)+)", re.DOTALL)
_SYSTEM_PATH = re.compile(
    r"(?:/usr|/bin|/opt/(?:cuda|rocm|homebrew|llvm)|[A-Z]:[/\\]Program Files)[\w ()./\\+-]*"
)
_PUBLIC_SOURCE = re.compile(
    r"(?:https://|ssh://git@|git@)(?:github\.com|gitlab\.com|codeberg\.org|bitbucket\.org)"
    r"[/:][\w./-]+"
)


def without_credentials(text: str) -> str:
    """Remove the login and the query of each URL. Only an ssh user name stays."""
    text = without_logins(text)
    if "?" in text:
        for query in _QUERIES:
            text = query.sub(lambda m: m[1] + m[2][len(m[2].rstrip(_PUNCTUATION)) :], text)
    return text


def without_logins(text: str) -> str:
    """Remove the login of each URL, but keep its query. Only an ssh user name stays."""
    if "@" not in text:
        return text
    logins: set[str] = set()

    def strip_login(match: re.Match[str]) -> str:
        plain = _PLAIN_ADDRESS.match(address := match[0])
        login = (plain[1] or "") if plain else address.rpartition("@")[0]
        if not login:
            return address
        if re.search(_PARAMETER, login):  # the @ could also be part of a query
            return "***"
        user, colon, _ = login.partition(":")
        if colon:
            logins.add(login)
        is_ssh = text.endswith("ssh://", 0, match.start())
        rest = address[len(login) + 1 :]
        return f"{user}@{rest}" if is_ssh else rest

    text = _ADDRESS.sub(strip_login, text)
    # ssh and curl print a login again without the scheme, or the part that they took for a host.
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


def is_secret(option: str) -> bool:
    return option.startswith("-") and not _HARMLESS.fullmatch(option)


def masked(option: str) -> str:
    """The option, with MASK in place of a value that is not known to be harmless."""
    if not is_secret(option):
        return option
    names = _OPTION_NAMES.match(option)
    return (names[0] if names else "--") + MASK


def is_masked(option: str) -> bool:
    return option.endswith(f"={MASK}")


def is_system_path(text: str) -> bool:
    return bool(_SYSTEM_PATH.fullmatch(text)) and not text.startswith("/usr/home")


def public_source(source: str | None) -> str | None:
    """A repository's address if it is on a public forge, and None for any other, or a folder."""
    address = without_credentials(source or "")
    return address if _PUBLIC_SOURCE.fullmatch(address) else None


def login_of(url: str) -> str | None:
    """The value of an Authorization header for the credentials in a URL."""
    userinfo, found, _ = urlsplit(url).netloc.rpartition("@")
    if not found:
        return None
    pair = unquote(userinfo if ":" in userinfo else f"{userinfo}:")
    return f"Basic {base64.b64encode(pair.encode()).decode()}"


def secret_values(options: Iterable[str]) -> tuple[str, ...]:
    """Regexes for the secret values in those options, the longest first, for `scrubbed`."""
    found = {pair for option in filter(is_secret, options) for pair in _texts_to_mask(option)}
    return tuple(
        f"{re.escape(text)}(?<={re.escape(before + text)})" if before else re.escape(text)
        for before, text in sorted(found, key=lambda pair: (-len(pair[1]), pair))
    )


def scrubbed(text: str, secrets: Iterable[str] = ()) -> str:
    """Mask each match of the `secrets` regexes, and remove the credentials from URLs."""
    for pattern in secrets:
        text = re.sub(pattern, MASK, text)
    return without_credentials(text)


def to_json(data: Mapping[str, object]) -> str:
    """The data as JSON, with the credentials removed from every URL in it."""
    return json.dumps(
        _without_credentials_in(data),
        indent=2,
        default=lambda value: _without_credentials_in(str(value)),
    )


def _texts_to_mask(option: str) -> Iterator[tuple[str, str]]:
    """Yield (prefix, text) pairs. The text is masked wherever it follows the prefix."""
    names = masked(option).removesuffix(MASK)
    if not (value := option.removeprefix(names)):
        return
    # Bazel repeats an rc file's `--name value` with the space, and a variable without the option.
    inner = names.partition("=")[2]
    for before in [inner] if inner else [names, names.replace("=", " ")]:
        yield before, value
    # A shell's quotes cut a value into pieces, and a program may print one field of a URL.
    fields = re.findall(r"://([^/:@]*):?(.*)@", value) or [()]
    for text in (value, *re.split(r"""[\s'"\\]+""", value), *fields[0]):
        if not (_COMMON_TEXT.fullmatch(text) or is_system_path(text)):
            yield "", text


def _without_credentials_in(value: object) -> object:
    if isinstance(value, Mapping):
        return {
            _without_credentials_in(key): _without_credentials_in(item)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return list(map(_without_credentials_in, value))
    return without_credentials(value) if isinstance(value, str) else value
