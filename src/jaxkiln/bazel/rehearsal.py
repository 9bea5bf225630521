"""Calling Bazel with exactly the options that build.py would give it.

Any other options would make Bazel discard its analysis cache, and each era of build.py assembles
them differently. So build.py is run once with a fake Bazel that records its calls.
"""

import json
import os
import re
import shlex
import shutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from jaxkiln.bazel import recorder

_TARGET = re.compile(r"(@[\w.-]*)?//[\w./-]*:[\w./+-]+|:[\w.+-]+")


@dataclass(frozen=True)
class Call:
    """One Bazel build that build.py ran. `rc` is the rc file that build.py wrote for it."""

    startup: tuple[str, ...]
    options: tuple[str, ...]
    targets: tuple[str, ...]
    rc: bytes | None = None

    def arguments(self, command: str, *more: str) -> tuple[str, ...]:
        return (*self.startup, command, *self.options, *more)

    def restore_rc(self, tree: Path) -> None:
        if self.rc is not None:
            (tree / recorder.RC_FILE).write_bytes(self.rc)


def place_recorder(file: Path, version: str | None) -> None:
    """Write the fake Bazel to `file`: a batch file if it ends in .cmd, else a shell script."""
    file.parent.mkdir(parents=True, exist_ok=True)
    _calls_file(file).unlink(missing_ok=True)
    script = shutil.copyfile(recorder.__file__, file.with_name("recorder.py"))
    launcher = _batch_file if file.suffix == ".cmd" else _shell_script
    file.write_bytes(launcher(script, version or "99.0.0"))
    file.chmod(0o755)


def recorded_calls(file: Path, tree: Path) -> list[Call]:
    """Read the builds that the fake Bazel recorded: one for each wheel, in build order."""
    lines = _calls_file(file).read_bytes().splitlines() if _calls_file(file).exists() else []
    return [call for line in lines if (call := _parse(json.loads(line), tree))]


def merge_by_options(calls: Sequence[Call]) -> list[Call]:
    """Merge the calls that have the same options.

    More than one can remain: JAX 0.4.36 to 0.4.38 build jaxlib without the CUDA options.
    """
    targets: dict[Call, tuple[str, ...]] = {}
    for call in calls:
        options = replace(call, targets=())
        targets[options] = (*targets.get(options, ()), *call.targets)
    return [replace(options, targets=merged) for options, merged in targets.items()]


def _shell_script(script: Path, version: str) -> bytes:
    call = shlex.join([sys.executable, "-IS", str(script), version])
    return os.fsencode(f'#!/bin/sh\nexec {call} "$@"\n')


def _batch_file(script: Path, version: str) -> bytes:
    # cmd reads the file in the console's code page, which may be unable to encode the user's name.
    # A relative path leaves that name out.
    start, python = "", sys.executable
    with suppress(ValueError):  # Python is on another drive
        start, python = "%~dp0", os.path.relpath(python, script.parent)
    call = f'"{start}{python.replace("%", "%%")}" -IS "%~dp0{script.name}" "{version}"'
    return f"@{call} %*\r\n".encode("oem", "replace")


def _parse(words: list[str], tree: Path) -> Call | None:
    folder, rc, *words = words
    at = next((i for i, word in enumerate(words) if not word.startswith("-")), None)
    if at is None or words[at] not in ("build", "run"):
        return None
    rest = words[at + 1 : words.index("--") if "--" in words else None]
    package = os.path.relpath(os.path.realpath(folder), tree.resolve())
    package = package.replace(os.sep, "/").removeprefix(".")
    targets = (f"//{package}{w}" if w.startswith(":") else w for w in rest if _TARGET.fullmatch(w))
    options = (word for word in rest if not _TARGET.fullmatch(word))
    content = None if rc is None else rc.encode("latin-1")
    return Call(tuple(words[:at]), tuple(options), tuple(targets), content)


def _calls_file(file: Path) -> Path:
    return file.with_name(recorder.CALLS_FILE)
