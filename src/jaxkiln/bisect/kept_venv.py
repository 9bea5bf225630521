"""Moving a venv's jax from one commit to another, without building a wheel.

With published native wheels, building and installing the jax wheel is most of a step's time. Where
setuptools would plainly pack the same files, the changed ones are copied into the venv instead.
"""

import shutil
import tomllib
from dataclasses import dataclass
from pathlib import Path

from jaxkiln.model.plan import WheelSpec
from jaxkiln.smoke.venv import site_packages
from jaxkiln.source.contents import list_entries, read_text
from jaxkiln.util.files import replacing
from jaxkiln.util.git import Git

_PACKAGING = ("setup.py", "setup.cfg", "MANIFEST.in", "jax/version.py")
_REGULAR_FILE = "100"  # how the mode of one starts


@dataclass
class KeptVenv:
    """`tree` is the patched tree whose jax is installed, beside `native_wheels`."""

    folder: Path
    tree: str | None = None
    native_wheels: tuple[WheelSpec, ...] = ()

    def move_to(self, git: Git, tree: str, files: Path) -> bool:
        """`files` has `tree` checked out. False, with nothing changed, if it takes a new wheel."""
        site = site_packages(self.folder)
        if not (self.tree and site.is_dir()) or _packaging(git, self.tree) != _packaging(git, tree):
            return False
        old, new = list_entries(git, self.tree), list_entries(git, tree)
        changed = [p for p in {*old, *new} if p.startswith("jax/") and old.get(p) != new.get(p)]
        packed = []
        for path in changed:
            file = site / path
            is_module = file.suffix == ".py" and file.name != "__init__.py"
            if not new.get(path, _REGULAR_FILE).startswith(_REGULAR_FILE):
                return False
            if path in old and path in new:
                packed += [path] if file.exists() else []
            elif is_module and file.with_name("__init__.py").exists():
                packed.append(path)
            elif file.stem != "BUILD":  # a package or a data file comes or goes
                return False

        self.tree = None
        for path in packed:
            if path in new:
                with replacing(site / path) as scratch:
                    shutil.copyfile(files / path, scratch)
            else:
                (site / path).unlink(missing_ok=True)
        self.tree = tree
        return True


def _packaging(git: Git, tree: str) -> list[object]:
    """All that decides which files the wheel has and what it requires."""
    entries, text = list_entries(git, tree), read_text(git, tree, "pyproject.toml")
    try:
        table = tomllib.loads(text)
    except ValueError:
        return [tree]
    parts = [
        table.get("build-system"),
        table.get("project"),
        table.get("tool", {}).get("setuptools"),
    ]
    return [*parts, *map(entries.get, _PACKAGING)]
