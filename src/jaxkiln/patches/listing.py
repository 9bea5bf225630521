"""quilt's `series` file, which lists a folder's patches in the order that they apply."""

import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from jaxkiln.model.patch import shown
from jaxkiln.util import limits
from jaxkiln.util.errors import InputError
from jaxkiln.util.files import write_atomically
from jaxkiln.util.text import decoded

SERIES = "series"
# A name in JSON's quotes may hold any character.
_LINE = re.compile(r'("(?:[^"\\]|\\.)*"|\S.*?)((?:\s+-(?:p\d+|\w+))*)(?:\s+#.*)?')


@dataclass(frozen=True)
class Listing:
    file: Path
    strips: dict[Path, int | None]  # each patch in order, with the number of its -p option
    disabled: set[Path]  # the first word of each line that is commented out


def read_listing(folder: Path) -> Listing | None:
    if not os.path.lexists(file := folder / SERIES):
        return None
    listing = Listing(file, {}, set())
    try:
        if not file.is_file():
            raise ValueError("it is not a regular file, or is a link to nothing")
        for line in map(str.strip, decoded(limits.read_whole(file, limits.PATCH)).split("\n")):
            if line.startswith("#"):
                listing.disabled.update(folder / word for word in line.lstrip("#").split()[:1])
            elif match := _LINE.fullmatch(line):
                _add(listing, json.loads(match[1]) if line[0] == '"' else match[1], match[2])
    except (ValueError, limits.TooLargeError) as error:
        raise bad_listing(file, str(error) or "it is too large") from None
    return listing


def _add(listing: Listing, name: str, options: str) -> None:
    path, anywhere = listing.file.parent / name, PureWindowsPath(name)
    if anywhere.anchor or ".." in anywhere.parts:
        raise ValueError(f"{name} is outside its folder")
    if not (strip := re.fullmatch(r"(?:\s+-p(\d{1,2}))?", options)):
        raise ValueError(f"{name} has the options {options.strip()}, and only -pN is supported")
    if not os.path.lexists(path):
        raise ValueError(f"{name} does not exist")
    if path in listing.strips:
        raise ValueError(f"{name} is listed twice")
    listing.strips[path] = int(strip[1]) if strip[1] else None


def bad_listing(file: Path, problem: str) -> InputError:
    return InputError(
        "bad-series",
        shown(f"{file} is not a usable list of patches: {problem}."),
        remedy="correct it, or delete it to have the patches applied in name order.",
    )


def write_listing(folder: Path, patches: Iterable[tuple[str, int | None]]) -> None:
    """Fix the order of a copied series. Each patch is given by its path and its -p option."""
    lines = (json.dumps(name) + ("" if n is None else f" -p{n}") + "\n" for name, n in patches)
    write_atomically(folder / SERIES, "".join(lines))


def append_to(listing: Listing, patch: Path) -> None:
    text = decoded(listing.file.read_bytes())
    gap = "\n" if text and not text.endswith("\n") else ""
    name = patch.relative_to(listing.file.parent).as_posix()
    write_atomically(listing.file, f"{text}{gap}{name}\n".encode())
