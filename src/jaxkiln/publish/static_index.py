"""The folder of a static package index. Only files that jaxkiln wrote are ever replaced."""

import json
import logging
import os
import shutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass
from pathlib import Path

from jaxkiln.config.formats import REQUIREMENTS, read_stored
from jaxkiln.model.manifest import Wheel
from jaxkiln.publish.pages import (
    CATALOGUE,
    CATALOGUE_FORMAT,
    PAGE,
    PAGE_MARK,
    Catalogue,
    PublicWheel,
    PublishedSet,
    names_for,
)
from jaxkiln.publish.requirement_files import REQUIREMENTS_MARK
from jaxkiln.util.errors import InputError, StepError
from jaxkiln.util.files import (
    existing_parent,
    locked,
    replacing,
    require_space,
    sha256_of,
    write_atomically,
)
from jaxkiln.wheels.requirements import CONSTRAINTS, MARK

log = logging.getLogger(__name__)

_MARKS = {PAGE: PAGE_MARK, REQUIREMENTS: REQUIREMENTS_MARK, CONSTRAINTS: MARK}


@dataclass(frozen=True)
class StaticIndex:
    root: Path

    def locked(self) -> AbstractContextManager[None]:
        """Lock the index. The lock is in its folder, since hosts do not share a JAXKILN_HOME."""
        return locked(self.root / ".jaxkiln", "the publishing of a set")

    def check(self, more: Iterable[str] = ()) -> None:
        """Raise unless the index is writable, and publishing would overwrite no foreign file.

        `more` names the files to be written besides the pages of JAX's projects.
        """
        plugins = [f"{folder.name}/{PAGE}" for folder in self.root.glob("jax-cuda*")]
        names = (PAGE, REQUIREMENTS, f"jax/{PAGE}", f"jaxlib/{PAGE}", *plugins, *more)
        for file in (self.root / name for name in dict.fromkeys(names)):
            _require_writable(file.parent)
            if os.path.lexists(file) and not _has_jaxkiln_mark(file):
                raise _refusal(f"{file} was not written by jaxkiln, and would be overwritten.")
        _require_writable(self.root / "sets")
        has_pages = (self.root / PAGE).exists()  # check first: a parallel run writes them last
        if not self.catalogue().sets and has_pages:
            raise _refusal(f"{self.root} has an index's pages, but its {CATALOGUE} is gone.")

    def catalogue(self) -> Catalogue:
        if not os.path.lexists(record := self.root / CATALOGUE):
            return Catalogue(format=CATALOGUE_FORMAT, sets=())
        remedy = "restore it from a backup, or publish to a new folder."
        return read_stored(record, Catalogue, json.loads, CATALOGUE_FORMAT, "bad-index", remedy)

    def save(self, sets: Sequence[PublishedSet], public: Sequence[PublicWheel]) -> None:
        record = Catalogue(format=CATALOGUE_FORMAT, sets=tuple(sets), public=tuple(public))
        self.write({CATALOGUE: json.dumps(asdict(record), indent=2) + "\n"})

    def requirements_of(self, sets: Sequence[PublishedSet]) -> dict[str, str]:
        """The text of each set's requirements file that still exists, by the set's id."""
        files = {s.id: self.root / "sets" / s.id / REQUIREMENTS for s in sets}
        return {name: f.read_text("utf-8", "replace") for name, f in files.items() if f.is_file()}

    def write(self, texts: Mapping[str, str]) -> None:
        """Write the files that differ. The others keep their mtime, for mirrors and caches."""
        for name, text in texts.items():
            file = self.root / name
            if not (file.is_file() and file.read_bytes() == text.encode()):
                write_atomically(file, text)

    def write_unless_foreign(self, texts: Mapping[str, str]) -> None:
        for name, text in texts.items():
            if os.path.lexists(file := self.root / name) and not _has_jaxkiln_mark(file):
                log.warning("%s was not written by jaxkiln, and is kept.", file)
            else:
                self.write({name: text})

    def add_once(self, texts: Mapping[str, str]) -> None:
        """Write the files that do not exist yet."""
        self.write({name: t for name, t in texts.items() if not os.path.lexists(self.root / name)})

    def present(self, sets: Sequence[PublishedSet]) -> set[str]:
        """The file names of the listed wheels that still exist."""
        wheels = (wheel for published in sets for wheel in published.wheels)
        return {wheel.file for wheel in wheels if (self.root / wheel.name / wheel.file).is_file()}

    def place(self, source: Path, wheel: Wheel, known: Mapping[str, str]) -> str:
        """Copy a wheel into the index, and return its file name there.

        If the name was ever used for other content, the wheel gets a build tag. `known` maps every
        name used so far to its sha256.
        """
        folder = self.root / wheel.name

        def fits(name: str) -> bool:
            file = folder / name
            return known.get(name, wheel.sha256) == wheel.sha256 and (
                not os.path.lexists(file) or (file.is_file() and sha256_of(file) == wheel.sha256)
            )

        target = folder / next(filter(fits, names_for(wheel.file)))
        if not target.exists():
            remedy = "free some space there; the wheels of old sets may simply be deleted."
            require_space(folder, source.stat().st_size, f"Publishing {wheel.file}", remedy)
            with replacing(target) as scratch:
                shutil.copyfile(source, scratch)
                if sha256_of(scratch) != wheel.sha256:
                    raise StepError(
                        "checksum-mismatch",
                        f"{source} changed while it was being published.",
                        remedy="publish again when no build is writing to that folder.",
                    )
        return target.name


def _require_writable(folder: Path) -> None:
    nearest = existing_parent(folder)
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise _refusal(f"{nearest} is not a folder that can be written to.")


def _has_jaxkiln_mark(file: Path) -> bool:
    if file.is_symlink() or not file.is_file():
        return False
    with file.open("rb") as opened:
        return opened.read(len(mark := _MARKS[file.name].encode())) == mark


def _refusal(problem: str) -> InputError:
    return InputError("bad-index", problem, remedy="choose a new or empty folder with --index=DIR.")
