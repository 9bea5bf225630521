"""Keeping the user's options and paths out of all that is printed, logged or stored.

An option counts as a secret unless it has a form that is known to be harmless.
"""

import base64
import re
from collections.abc import Iterable, Iterator
from urllib.parse import unquote, urlsplit

from jaxkiln.util.urls import without_credentials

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
_NAMES = re.compile(rf"[^= ]*[= ](?:(?:-D)?{_NAME}=(?=[^=]))?", re.ASCII)
# Blanking these wherever they stand would take ordinary words and numbers out of a log.
_COMMON_TEXT = re.compile(r".{0,3}|-{0,2}(?:[A-Z]?[a-z]{1,8}|[\d.]{1,5}|\d+(?:\.\d+)+)", re.DOTALL)
_SYSTEM_PATH = re.compile(
    r"(?:/usr|/bin|/opt/(?:cuda|rocm|homebrew|llvm)|[A-Z]:[/\\]Program Files)[\w ()./\\+-]*"
)
_PUBLIC_SOURCE = re.compile(
    r"(?:https://|ssh://git@|git@)(?:github\.com|gitlab\.com|codeberg\.org|bitbucket\.org)"
    r"[/:][\w./-]+"
)


def is_secret(option: str) -> bool:
    return option.startswith("-") and not _HARMLESS.fullmatch(option)


def masked(option: str) -> str:
    """The option, with MASK in place of a value that is not known to be harmless."""
    if not is_secret(option):
        return option
    names = _NAMES.match(option)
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
    """A pattern for each text that must not be repeated of those options, the longest first."""
    found = {pair for option in filter(is_secret, options) for pair in _spellings(option)}
    return tuple(
        f"{re.escape(text)}(?<={re.escape(before + text)})" if before else re.escape(text)
        for before, text in sorted(found, key=lambda pair: (-len(pair[1]), pair))
    )


def scrubbed(text: str, secrets: Iterable[str] = ()) -> str:
    for pattern in secrets:
        text = re.sub(pattern, MASK, text)
    return without_credentials(text)


def _spellings(option: str) -> Iterator[tuple[str, str]]:
    """Each text to blank, after the text that must precede it."""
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
