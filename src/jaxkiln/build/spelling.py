"""Paths as a plan writes them: with forward slashes, whichever system plans and whichever runs.

Windows takes those too, and Bazel's rc files would read a backslash as an escape.
"""

from dataclasses import fields, is_dataclass, replace
from pathlib import PurePath, PurePosixPath
from typing import Any, TypeVar, cast

_T = TypeVar("_T")


def spelled(value: _T) -> _T:
    """The same value, with each path in it fit for printing and joining, and no longer for I/O."""
    if isinstance(value, PurePath):
        return cast(_T, PurePosixPath(value.as_posix()))
    if is_dataclass(value) and not isinstance(value, type):
        parts: dict[str, Any] = {f.name: spelled(getattr(value, f.name)) for f in fields(value)}
        return cast(_T, replace(value, **parts))
    return value
