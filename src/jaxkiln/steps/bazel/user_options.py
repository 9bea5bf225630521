"""What reaches Bazel from the user's own rc files and variables, which the native key must see."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from jaxkiln.decisions.bazelrc import build_options

_VARIABLES = ("BAZEL_CONLYOPTS", "BAZEL_COPTS", "BAZEL_CXXOPTS", "BAZEL_LINKLIBS", "BAZEL_LINKOPTS")


def user_options(tree: Path, startup_options: tuple[str, ...]) -> list[str]:
    variables = [f"--{name}={os.environ[name]}" for name in _VARIABLES if os.environ.get(name)]
    return [*build_options(user_rc_text(tree, startup_options)), *variables]


def user_rc_text(tree: Path, startup_options: tuple[str, ...]) -> str:
    home = Path(os.path.expanduser("~/.bazelrc"))  # noqa: PTH111 (Path's raises without a home)
    named = [Path(o.partition("=")[2]) for o in startup_options if o.startswith("--bazelrc=")]
    seen: set[Path] = set()
    files = (Path("/etc/bazel.bazelrc"), tree / ".bazelrc.user", home, *named)
    return "\n".join(text for file in files for text in _with_imports(tree / file, tree, seen))


def _with_imports(file: Path, tree: Path, seen: set[Path]) -> Iterator[str]:
    if file in seen:
        return
    seen.add(file)
    with suppress(OSError):
        yield (text := file.read_text("utf-8", "replace"))
        for name in re.findall(r"^\s*(?:try-)?import\s+[\"']?([^\"'\n]*[^\"'\s])", text, re.M):
            yield from _with_imports(tree / name.replace("%workspace%", str(tree)), tree, seen)
