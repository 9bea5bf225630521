"""Loads libraries or imports modules one by one, in the venv under test.

    loading.py cpu REQUEST EVENTS

REQUEST is a JSON file with the arguments of `main`. Each outcome is written at once, so after a
crash the first name without one is the culprit.
This file must run on the Pythons that the oldest JAX supports.
"""

from __future__ import annotations

import builtins
import ctypes
import gc
import importlib
import json
import os
import re
import sys
import sysconfig
import traceback
from contextlib import suppress
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

SITE = sysconfig.get_path("platlib")


class FailedModules:
    """A finder that re-raises a module's first error, since JAX's fail differently when rerun."""

    def __init__(self) -> None:
        self.errors: dict[str, Any] = {}

    def remember(self, error: BaseException) -> None:
        step = error.__traceback__
        while step:
            if step.tb_frame.f_code.co_name == "<module>":
                self.errors.setdefault(step.tb_frame.f_globals.get("__name__", ""), (error, step))
            step = step.tb_next

    def find_spec(self, name: str, *_: object) -> None:
        if name in self.errors:
            error, step = self.errors[name]
            raise error.with_traceback(step)


class Anything(type):
    """A class that has every attribute, and can be called, subclassed and used in annotations."""

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return Anything(name, (), {})

    def __call__(cls, *arguments: object, **options: object) -> Any:
        return cls

    def __getitem__(cls, key: object) -> Any:
        return cls


class StubFinder:
    """A finder that stubs missing packages, so that the code after their import runs."""

    def __init__(self, packages: list[str]) -> None:
        self.packages = packages

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        loader: Any = self
        wanted = name.partition(".")[0] in self.packages
        return ModuleSpec(name, loader, is_package=True) if wanted else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        module.__getattr__ = lambda name: getattr(Anything(name, (), {}), name)


def watch_for_cycles(target: str) -> set[str]:
    """Collects the modules that `target` imports and that import it back."""
    cycle: set[str] = set()
    original_import = builtins.__import__

    def watching(
        name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        if target in sys.modules and target in (name, *(f"{name}.{x}" for x in fromlist or ())):
            frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
            cycle.update(f.f_globals["__name__"] for f in frames if f.f_code.co_name == "<module>")
        return original_import(name, globals, locals, fromlist, level)

    builtins.__import__ = watching
    return cycle


def describe(error: BaseException, roots: list[str]) -> dict[str, object]:
    """Describe an error, with paths relative to `roots` so that two trees can be compared."""

    def relative(text: str) -> str:
        for root in roots:
            text = text.replace(root + os.sep, "")
        return text.replace(os.sep, "/")

    chain = [error]
    while isinstance(chain[-1], ImportError) and chain[-1].__context__ not in (None, *chain):
        chain.append(chain[-1].__context__ or error)
    places = [(f.filename, f.lineno) for e in chain for f in traceback.extract_tb(e.__traceback__)]
    if isinstance(error, SyntaxError):
        places.append((error.filename or "", error.lineno))
    text = re.sub(r"0x[0-9a-f]{6,}", "0x", relative(str(error)))
    return {
        "error": f"{type(error).__name__}: {text}"[:1000],
        "places": [f"{relative(f)}:{line}" for f, line in places if f.startswith(tuple(roots))],
        "missing": next((e.name for e in chain if isinstance(e, ModuleNotFoundError)), None),
    }


def main(
    events_file: str,
    names: list[str],
    libraries: bool = False,
    overlay: str | None = None,
    stand_ins: list[str] | None = None,
    watch: bool = False,
) -> None:
    """Load each of `names`, and append its outcome to `events_file`.

    Packages in the folder `overlay` replace the installed ones. Those in `stand_ins` are stubbed if
    they are missing. `watch` records the import cycles of the first name.
    """
    gc.set_threshold(100_000)  # imports leave little garbage, and looking for it is slow
    roots = [overlay, SITE] if overlay else [SITE]
    sys.path[:0] = roots[:-1]
    failed: Any = FailedModules()
    sys.meta_path.insert(0, failed)
    if not libraries:
        with suppress(BaseException):  # each module then fails with this error
            importlib.import_module("jax")
    absent: Any = StubFinder(stand_ins or [])
    sys.meta_path.append(absent)
    with_jax, cycle = set(sys.modules), watch_for_cycles(names[0]) if watch else set()

    with Path(events_file).open("a", encoding="utf-8", buffering=1) as events:
        for name in names:
            event: dict[str, object] = {"name": name, "with_jax": name in with_jax}
            try:
                if libraries:
                    ctypes.CDLL(str(Path(SITE, name)))  # which binds every symbol at once
                else:
                    importlib.import_module(name)
            except BaseException as error:
                failed.remember(error)
                event.update(describe(error, roots))
            events.write(json.dumps({**event, "cycle": sorted(cycle - {"__main__"})}) + "\n")
    os._exit(0)  # libraries that were never meant to share a process may crash as it ends


if __name__ == "__main__":
    main(sys.argv[3], **json.loads(Path(sys.argv[2]).read_text(encoding="utf-8")))
