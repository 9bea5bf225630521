"""Reading the user's bazelrc files the way Bazel does."""

import os
import re
from itertools import takewhile
from pathlib import Path

_IMPORT = re.compile(
    r"""^[ \t]*(?:(?:try-)?import|try-import-if-bazel-version[ \t]+\S+)[ \t]+"""
    r"""(?:"([^"\n]+)"|'([^'\n]+)'|([^#\n]*[^#\s])).*""",
    re.MULTILINE,
)


def user_rc_text(tree: Path, startup_options: tuple[str, ...]) -> str:
    """Concatenate the user's rc files. Imports are expanded in place, since later options win."""
    system = Path("/etc/bazel.bazelrc")
    if os.name == "nt":
        system = Path(os.environ.get("PROGRAMDATA", "C:/ProgramData"), "bazel.bazelrc")
    home = Path(os.path.expanduser("~/.bazelrc"))  # noqa: PTH111 (Path's raises without a home)
    named = (o.partition("=")[2] for o in startup_options if o.startswith("--bazelrc="))
    files = (system, Path(".bazelrc.user"), home, *map(Path, takewhile("/dev/null".__ne__, named)))
    return "\n".join(_with_imports(tree / file, tree, frozenset()) for file in files)


def _with_imports(file: Path, tree: Path, importers: frozenset[str]) -> str:
    if (real := os.path.realpath(file)) in importers:
        return ""
    try:
        text = file.read_text("utf-8", "surrogateescape")
    except OSError:
        return ""

    def imported(match: re.Match[str]) -> str:
        name = (match[1] or match[2] or match[3]).replace("%workspace%", str(tree))
        return _with_imports(tree / name, tree, importers | {real})

    return _IMPORT.sub(imported, text.replace("\\\n", ""))
