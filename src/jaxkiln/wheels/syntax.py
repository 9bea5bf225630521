"""Checking the syntax of Python files. Passes are cached by content and Python version."""

import hashlib
import json
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from jaxkiln.config import paths
from jaxkiln.util import process
from jaxkiln.util.command import Command
from jaxkiln.util.errors import HostError
from jaxkiln.wheels import compile_check

_DIGITS = 32
_MAX_PROCESSES = 4
_FILES_PER_PROCESS = 50


def unchecked(hashes: Mapping[str, str], version: str) -> list[str]:
    """The names whose sha256 is not that of a file that has compiled with this Python."""
    known = _known_to_compile(version)
    return [name for name, sha256 in hashes.items() if sha256[:_DIGITS] not in known]


def syntax_errors(
    sources: Mapping[str, bytes], version: str, interpreter: Callable[[], Path]
) -> dict[str, str]:
    """The error of each file that does not compile. Calls `interpreter` only on a cache miss."""
    cache_file = _cache_file(version)
    hashes = {name: hashlib.sha256(text).hexdigest()[:_DIGITS] for name, text in sources.items()}
    if not (new := unchecked(hashes, version)):
        return {}
    command = Command((str(interpreter()), "-IS", compile_check.__file__), Path.cwd())

    def check(names: list[str]) -> dict[str, str]:
        texts = {name: sources[name].decode("latin-1") for name in names}
        result = process.run(command, stdin=json.dumps(texts).encode())
        if not result.ok:
            problem = f"{command.argv[0]} could not check the Python files: {result.stderr_text}"
            raise HostError("python-missing", problem, remedy="name another with --python=PATH.")
        found: dict[str, str] = json.loads(result.stdout)
        return found

    count = min(_MAX_PROCESSES, len(new) // _FILES_PER_PROCESS + 1)
    with ThreadPoolExecutor(count) as pool:
        parts = pool.map(check, (new[start::count] for start in range(count)))
        errors = {name: error for part in parts for name, error in part.items()}
    cache_file.parent.mkdir(parents=True, exist_ok=True)
    with cache_file.open("a", encoding="ascii") as file:
        file.write("".join(f"\n{hashes[name]}" for name in new if name not in errors))
    return errors


def _cache_file(version: str) -> Path:
    return paths.home().syntax_checks / f"{version}.txt"


def _known_to_compile(version: str) -> set[str]:
    with suppress(FileNotFoundError):
        return set(_cache_file(version).read_text("ascii", "replace").split())
    return set()
