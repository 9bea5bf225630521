"""Finding a profile's file, and reading it with tolerance for common slips."""

import json
import logging
import re
import tomllib
from functools import cache
from pathlib import Path

from jaxkiln.config import paths
from jaxkiln.util import limits
from jaxkiln.util.errors import InputError
from jaxkiln.util.text import decoded, did_you_mean

log = logging.getLogger(__name__)

_REF_LINE = re.compile(
    r"""(?im)^([ \t]*["']?ref["']?[ \t]*=[ \t]*)("[^"\n]+"|'[^'\n]+'|[^\s#"']+)"""
)
_BARE_WORD = re.compile(r"^([ \t]*[\w-]+[ \t]*=[ \t]*)([\w./+-]+)(?=[ \t]*(?:#|\r?$))", re.M)


def find_profile(name: str) -> Path:
    """Find a profile, ignoring case. One in the current folder wins over a bundled one."""
    folders = (Path.cwd() / "configs", paths.bundled("configs"))
    for folder in folders:
        if len(found := paths.matches_ignoring_case(folder / f"{name}.toml")) > 1:
            raise InputError(
                "bad-profile",
                f"The profile {name!r} may mean {' or '.join(map(str, found))}.",
                remedy="rename one of them, or give --profile the name in its exact letter case.",
            )
        if found:
            return found[0]
    files = (file for folder in folders for file in folder.glob("*.[Tt][Oo][Mm][Ll]"))
    known = sorted({file.stem for file in files})
    raise InputError(
        "unknown-profile",
        f"There is no profile {name!r}.{did_you_mean(name, known)}",
        remedy=f"choose one of {', '.join(known)}, or write configs/{name}.toml.",
    )


def usual_profile() -> str:
    """`default`, unless `init` started this repository with another profile."""
    names = sorted(file.stem for file in Path("configs").glob("*.toml"))
    if "default" in names or not names or not Path("jaxkiln.txt").exists():
        return "default"
    if len(names) > 1:
        raise InputError(
            "usage",
            f"This repository has the profiles {', '.join(names)}, and none was named.",
            remedy=f"add a flag such as --profile={names[0]}, or set JAXKILN_PROFILE.",
        )
    return names[0]


def read_table(path: Path) -> dict[str, object]:
    """Read a profile. Keys get lower case and underscores, and numbers stay as written text."""
    try:
        table = _parse(path, decoded(limits.read_limited(path, limits.PROFILE)))
    except limits.TooLargeError as error:
        remedy = "check that it is the right file: a profile is a few lines of settings."
        raise InputError("bad-profile", f"Cannot read {path}: {error}.", remedy=remedy) from error
    except (ValueError, RecursionError) as error:
        raise InputError(
            "bad-profile",
            f"{path} is not valid TOML: {error}.",
            remedy="correct that line, and save it as UTF-8. Text goes in straight quotes, and a "
            "path with backslashes in single ones.",
        ) from error
    written_keys: dict[str, str] = {}
    for key in table:
        if (other := written_keys.setdefault(key.lower().replace("-", "_"), key)) != key:
            problem = f"{path} has both {other!r} and {key!r}, which are one setting."
            raise InputError("bad-profile", problem, remedy="delete one of the two lines.")
    return {plain: table[key] for plain, key in written_keys.items()}


def _parse(path: Path, text: str) -> dict[str, object]:
    try:
        table = tomllib.loads(text, parse_float=str)  # so that `cuda = 12.10` keeps its last digit
    except tomllib.TOMLDecodeError as error:
        # `cuda = 12.4.0` and `cpu = True` are invalid TOML, but their meaning is clear.
        table = tomllib.loads(_BARE_WORD.sub(r'\1"\2"', text), parse_float=str)
        _warn_of_bare_word(path, str(error))
    return {key: str(value) if type(value) is int else value for key, value in table.items()}


@cache  # a task may read its profile more than once
def _warn_of_bare_word(path: Path, problem: str) -> None:
    log.warning("%s has a value without quotes, and is read as if it had them: %s", path, problem)


def with_ref(path: Path, ref: str) -> bytes:
    """The profile's text with another `ref`. Its comments and all other lines stay."""
    text, count = _REF_LINE.subn(lambda line: line[1] + json.dumps(ref), decoded(path.read_bytes()))
    if count != 1:
        problem = f"{path} does not have its `ref` on one plain line, so it cannot be updated."
        raise InputError("bad-profile", problem, remedy='write that line as ref = "VERSION".')
    return text.encode()
