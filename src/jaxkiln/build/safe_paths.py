"""Formatting the paths in a plan, and checking that Bazel and upstream's scripts accept them.

Plans use forward slashes. Windows accepts those too, and Bazel's rc files would read a backslash as
an escape.
"""

import re
from collections.abc import Iterator
from dataclasses import fields, is_dataclass, replace
from pathlib import Path, PurePath, PurePosixPath
from typing import Any, TypeVar, cast

from jaxkiln.model.checkout import Checkout
from jaxkiln.model.findings import Finding
from jaxkiln.model.machine import Os, Rocm
from jaxkiln.model.plan import Toolchain
from jaxkiln.model.workdir import Workdir, suits_bazel
from jaxkiln.util.errors import InputError

_REMEDY = "set JAXKILN_HOME to a path without spaces or accents."
_T = TypeVar("_T")


def check_workdir(checkout: Checkout, work: Workdir, os: Os) -> Iterator[Finding]:
    """Report a work folder that had to be moved, or whose path Bazel may reject."""
    if work.home_link:
        notice = f"Bazel cannot work under {work.home}, so it works in {work.root}."
        remedy = "nothing needs doing; JAXKILN_WORK_ROOT chooses another disk for that folder."
        yield Finding("work-moved", "note", notice, remedy)
    elif not os.output_root:
        if not suits_bazel(work.root):  # only in a plan for another host
            notice = f"Bazel cannot work in {work.root}, so that host will use another folder."
            yield Finding("work-moved", "note", notice, "nothing needs doing.")
    elif " " in str(work.root) and checkout.bazel and int(checkout.bazel.partition(".")[0]) < 7:
        problem = f"Bazel {checkout.bazel} refuses to work in a path with a space: {work.root}."
        yield Finding("unsafe-path", "error", problem, _REMEDY)
    elif re.search(r"[^!-~]", str(work.root)):
        notice = f"Bazel or upstream's build rules may fail on a space or accent in {work.root}."
        yield Finding("unsafe-path", "warning", notice, f"if the build fails, {_REMEDY}")


def require_quotable_tools(toolchain: Toolchain, rocm: Rocm | None) -> None:
    """Refuse tool paths that are unsafe in double quotes.

    Every era of both projects writes them, double-quoted, into an rc file or a command.
    """
    compiler, toolkit = toolchain.compiler, toolchain.toolkit
    found = [compiler.path] if compiler else []
    found += [toolkit.cuda, toolkit.cudnn or toolkit.cuda] if toolkit else []
    for path in (*found, *([Path(rocm.path)] if rocm else [])):
        for_double_quotes(path)


def for_double_quotes(path: Path) -> str:
    """Return the path as text, or raise if it is unsafe in double quotes.

    It cannot be escaped, because upstream both opens it and pastes it into double quotes.
    """
    if re.search(r'["$`\\\n]', path.as_posix()):
        raise unsafe_path_error(path)
    return str(path)


def unsafe_path_error(path: Path) -> InputError:
    return InputError(
        "unsafe-path",
        f"Upstream would let a shell or Bazel interpret the special characters in {path}.",
        remedy="move it, or link to it, at a path without such characters.",
    )


def with_posix_paths(value: _T) -> _T:
    """Copy a value, converting each path in it to a PurePosixPath, which cannot do I/O."""
    if isinstance(value, PurePath):
        return cast(_T, PurePosixPath(value.as_posix()))
    if is_dataclass(value) and not isinstance(value, type):
        parts: dict[str, Any] = {
            f.name: with_posix_paths(getattr(value, f.name)) for f in fields(value)
        }
        return cast(_T, replace(value, **parts))
    return value
