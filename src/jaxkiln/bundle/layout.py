"""The folders of a bundle."""

import os
from collections.abc import Iterator
from pathlib import Path

BAZEL = "tools/bazel"
HOME = "home"  # what goes into JAXKILN_HOME, under the same names
LOCKS = "configs"
PATCHES = "patches"
REPOSITORIES = "repositories"
SOURCES = {"jax": "source/jax.git", "xla": "source/xla.git"}
WHEELS = "wheels"


def files_under(folder: Path, name: str) -> Iterator[tuple[str, Path]]:
    """Each file, with its name in a bundle. A link gives way to what it leads to."""
    for top, folders, files in os.walk(folder, followlinks=True):
        here = Path(top).resolve()
        folders[:] = sorted(f for f in folders if not here.is_relative_to((here / f).resolve()))
        for file in (Path(top, file) for file in sorted(files)):
            if file.is_file():
                yield f"{name}/{file.relative_to(folder).as_posix()}", file
