"""Compiling Python files, each content only once for each version of Python."""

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

_PROCESSES = 4
_FEWEST_FOR_A_PROCESS = 50


def syntax_errors(
    sources: Mapping[str, bytes], version: str, interpreter: Callable[[], Path]
) -> dict[str, str]:
    """Why each file fails to compile. `interpreter` is not called if all are known to be good."""
    memo, known = paths.home().syntax_checks / f"{version}.txt", set()
    with suppress(FileNotFoundError):
        known = set(memo.read_text("ascii", "replace").split())
    hashes = {name: hashlib.sha256(text).hexdigest()[:32] for name, text in sources.items()}
    if not (new := [name for name in sources if hashes[name] not in known]):
        return {}
    command = Command((str(interpreter()), "-IS", compile_check.__file__), Path.cwd())

    def check(names: list[str]) -> dict[str, str]:
        texts = {name: sources[name].decode("latin-1") for name in names}
        result = process.run(command, stdin=json.dumps(texts).encode())
        if not result.ok:
            problem = f"{command.argv[0]} could not check the Python files: {result.complaint}"
            raise HostError("python-missing", problem, remedy="name another with --python=PATH.")
        found: dict[str, str] = json.loads(result.stdout)
        return found

    count = min(_PROCESSES, len(new) // _FEWEST_FOR_A_PROCESS + 1)
    with ThreadPoolExecutor(count) as pool:
        parts = pool.map(check, (new[start::count] for start in range(count)))
        errors = {name: error for part in parts for name, error in part.items()}
    memo.parent.mkdir(parents=True, exist_ok=True)
    with memo.open("a", encoding="ascii") as file:
        file.write("".join(f"\n{hashes[name]}" for name in new if name not in errors))
    return errors
