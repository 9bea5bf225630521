"""Writing paths into a plan, and checking that Bazel and upstream's scripts can take them.

Windows takes those too, and Bazel's rc files would read a backslash as an escape.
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


def check_work(checkout: Checkout, work: Workdir, os: Os) -> Iterator[Finding]:
    if work.home_link:
        notice = f"Bazel cannot work under {work.home}, so it works in {work.root}."
        remedy = "nothing needs doing; JAXKILN_WORK_ROOT chooses another disk for them."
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
    """Every era of both projects writes these into an rc file or a command, in double quotes."""
    compiler, toolkit = toolchain.compiler, toolchain.toolkit
    found = [compiler.path] if compiler else []
    found += [toolkit.cuda, toolkit.cudnn or toolkit.cuda] if toolkit else []
    for path in (*found, *([Path(rocm.path)] if rocm else [])):
        for_double_quotes(path)


def for_double_quotes(path: Path) -> str:
    """A path that upstream both opens itself and puts into double quotes, unescaped."""
    if re.search(r'["$`\\\n]', path.as_posix()):
        raise unsafe(path)
    return str(path)


def unsafe(path: Path) -> InputError:
    return InputError(
        "unsafe-path",
        f"Upstream would let a shell or Bazel interpret the special characters in {path}.",
        remedy="move it, or link to it, at a path without such characters.",
    )


def spelled(value: _T) -> _T:
    """The same value, with each path in it fit for printing and joining, and no longer for I/O."""
    if isinstance(value, PurePath):
        return cast(_T, PurePosixPath(value.as_posix()))
    if is_dataclass(value) and not isinstance(value, type):
        parts: dict[str, Any] = {f.name: spelled(getattr(value, f.name)) for f in fields(value)}
        return cast(_T, replace(value, **parts))
    return value
