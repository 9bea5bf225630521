"""The patches/ folder: its files in order, quilt's `series` file, and the name of a new patch."""

import json
import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath

from jaxkiln.model.kinds import EXTERNAL, REPOSITORY_NAME, MainProject, Project
from jaxkiln.model.patch import Patch, escape_controls
from jaxkiln.patches.parse import malformed, parse_patch
from jaxkiln.util import limits
from jaxkiln.util.errors import InputError
from jaxkiln.util.files import format_size, write_atomically
from jaxkiln.util.text import decoded, nfc

log = logging.getLogger(__name__)

_ENDINGS = (".patch", ".diff")
_PROJECT_FOLDERS = ("jax", "xla", "tensorflow")
_NEVER_A_PATCH = re.compile(
    r"\.[#_].*|\..*(?<!\.patch)(?<!\.diff)|#.*#|readme.*(?<!\.patch)(?<!\.diff)"
    r"|.*(~|\.(bak|backup|md|old|orig|rej|rst|save|sw[a-p]|tmp))",
    re.IGNORECASE,
)
_RENAMED = re.compile(r".*\.(patch|diff)\.(?!txt$)[\w.-]+", re.IGNORECASE)  # Notepad adds .txt
_DIFF_LINE = re.compile(rb"^(\x1b\[[\d;]*m)?(@@ -\d|diff --git )", re.MULTILINE)
_SNIFF_BYTES = 1 << 20  # bytes to search for a diff, in a file without a patch's ending
SERIES = "series"
# A line of a `series` file. A name in JSON quotes may contain any character.
_SERIES_LINE = re.compile(r'("(?:[^"\\]|\\.)*"|\S.*?)((?:\s+-(?:p\d+|\w+))*)(?:\s+#.*)?')


@dataclass(frozen=True)
class SeriesFile:
    """A parsed `series` file."""

    file: Path
    strips: dict[Path, int | None]  # each patch in order, with the number of its -p option
    disabled: set[Path]  # the first word of each line that is commented out


def load_series(folder: Path, main: MainProject = "jax") -> tuple[Patch, ...]:
    """Load the patches in order: JAX's and XLA's, or TensorFlow's; then the external ones.

    Within a project, the patches that a `series` file lists come after the others.
    """
    if not folder.is_dir():
        raise InputError(
            "bad-setting",
            f"The patches folder {folder} {'is a file' if folder.exists() else 'does not exist'}.",
            remedy="give --patches a folder; an empty one means no patches.",
        )
    listings = _series_files(folder)
    files = dict.fromkeys(_in_name_order(folder, listings), None) | _listed(listings)
    series, size = [], 0
    projects: list[Project] = ["jax", "xla"] if main == "jax" else [main]
    projects += sorted({_project(file, folder) for file in files} - set(_PROJECT_FOLDERS))
    for project in projects:
        for file in (file for file in files if _project(file, folder) == project):
            size += len(content := _read(file))
            if size > limits.SERIES:
                raise _too_large(f"The patches in {folder} are together", limits.SERIES)
            patch = parse_patch(file, project, content)
            if (strip := files[file]) is not None:
                patch = replace(patch, strip=strip, listed_strip=strip)
            series.append(patch)
            for line in re.findall(rb"^Only in [^\r\n]*", content, re.MULTILINE)[:1]:
                left_out = line.decode(errors="replace")
                _warn(file, f"leaves out a file, which `diff -N` would include: {left_out!r}")
    return tuple(series)


def add_patch(
    folder: Path, project: Project, name: str, series: Sequence[Patch], content: bytes
) -> Path:
    """Write a new patch so that it applies last, since the edits were made on the full series."""
    listings, place = _series_files(folder), folder / project
    top = listings.get(folder)
    if project == "jax" and top and listings.get(place) is not top:
        place = folder  # the top folder's `series` file applies last
    file = place / _new_name(project, name, series)
    if file.exists() and file.read_bytes() != content:  # a patch that `series` leaves out
        raise _name_taken(file, "choose another name.")
    parse_patch(file, project, content)
    write_atomically(file, content)
    if listing := listings.get(place):
        _append_to_series_file(listing, file)
    return file


def find_patch(series: Sequence[Patch], name: str) -> Patch:
    """The one patch with that name. The ending and the leading number may be left out."""
    found = [patch for patch in series if _is_called(patch, name)]
    if len(found) != 1:
        names = ", ".join(
            f"{escape_controls(p.path.parent.name)}/{p.name}" for p in found or series
        )
        raise InputError(
            "unknown-patch",
            f"{'More than one' if found else 'No'} patch is called {name!r}.",
            remedy=f"give --name one of: {names}." if names else "make one with `patch.new`.",
        )
    return found[0]


def write_series_file(folder: Path, patches: Iterable[tuple[str, int | None]]) -> None:
    """Write a `series` file to keep the order of copied patches, given as (path, -p level)."""
    lines = (json.dumps(name) + ("" if n is None else f" -p{n}") + "\n" for name, n in patches)
    write_atomically(folder / SERIES, "".join(lines))


def unlist(folder: Path, patch: Path) -> None:
    """Take a patch out of the `series` file that lists it, if there is one."""
    _replace_entry(folder, patch, lambda line, options, place: "")


def list_beside(folder: Path, patch: Path, copy: Path) -> None:
    """If a `series` file lists `patch`, list `copy` just before it, with the same options."""

    def both(line: str, options: str, place: Path) -> str:
        name = json.dumps(copy.relative_to(place).as_posix(), ensure_ascii=False)
        return f"{name}{options}\n{line}"

    if copy not in _listed(_series_files(folder)):
        _replace_entry(folder, patch, both)


def _replace_entry(folder: Path, patch: Path, new_text: Callable[[str, str, Path], str]) -> None:
    for file in {each.file for each in _series_files(folder).values() if patch in each.strips}:
        lines = decoded(file.read_bytes()).splitlines(keepends=True)
        for number, line in enumerate(lines):
            match = None if line.strip()[:1] == "#" else _SERIES_LINE.fullmatch(line.strip())
            if match and file.parent / _entry_name(match[1]) == patch:
                lines[number] = new_text(line, match[2], file.parent)
        write_atomically(file, "".join(lines))


def _entry_name(written: str) -> str:
    return str(json.loads(written)) if written.startswith('"') else written


def _series_files(folder: Path) -> dict[Path, SeriesFile]:
    """The `series` file that governs each folder. The top one covers any folder it mentions."""
    top, found = _read_series_file(folder), {}
    mentioned = [*top.strips, *top.disabled] if top else []
    for place in _project_folders(folder):
        own, is_mentioned = _read_series_file(place), any(place in f.parents for f in mentioned)
        if own and top and any(place in file.parents for file in top.strips):
            raise _bad_series_file(
                top.file, f"it names a file in {place}, which has a list of its own"
            )
        if listing := own or (top if is_mentioned else None):
            found[place] = listing
    return found | ({folder: top} if top else {})


def _listed(listings: dict[Path, SeriesFile]) -> dict[Path, int | None]:
    return {file: strip for each in listings.values() for file, strip in each.strips.items()}


def external_project(name: str) -> Project:
    """The project for the Bazel repository `name`. Raises if no repository can have that name."""
    if not re.fullmatch(REPOSITORY_NAME, name):
        raise InputError(
            "unknown-repository",
            f"{name!r} cannot be the name of a Bazel repository.",
            remedy="write the name without an @, as in com_google_absl.",
        )
    return f"{EXTERNAL}/{name}"


def _project_folders(folder: Path) -> list[Path]:
    external = (path for path in sorted(folder.glob(f"{EXTERNAL}/[!.]*")) if not path.is_file())
    return [*(folder / name for name in _PROJECT_FOLDERS), *external]


def _project(file: Path, folder: Path) -> Project:
    top, *below = file.relative_to(folder).parts
    if top == EXTERNAL and len(below) > 1:
        return external_project(below[0])
    return top if below and top in _PROJECT_FOLDERS else "jax"


def _new_name(project: Project, name: str, series: Sequence[Patch]) -> str:
    """A file name that sorts after every patch of the project."""
    stem = re.sub(r"\.(patch|diff)$", "", nfc(name.strip()), flags=re.IGNORECASE).replace(" ", "-")
    if not re.fullmatch(r"\w[\w.+-]{0,99}", stem):
        raise InputError(
            "bad-setting",
            f"{name!r} cannot be the name of a patch.",
            remedy="give --name a few words joined by hyphens, such as --name=faster-matmul.",
        )
    taken = [patch for patch in series if patch.project == project]
    if same_name := [patch for patch in taken if _is_called(patch, stem)]:
        remedy = f"choose another name, or add the edits to it: patch.refresh --name={stem}"
        raise _name_taken(same_name[0].path, remedy)
    last = max((patch.path.name for patch in taken), default="")
    number = re.match(r"\d*", last)
    digits = number[0] if number and number[0] else "0000"
    stems = [stem] if stem[0].isdigit() else []
    stems += [f"{int(digits) + 1:0{len(digits)}}-{stem}", f"{Path(last).stem}_{stem}"]
    return next(f"{s}.patch" for s in stems if f"{s}.patch" > last)


def _name_taken(file: Path, remedy: str) -> InputError:
    message = f"There is a patch of that name already: {escape_controls(file)}."
    return InputError("patch-exists", message, remedy=remedy)


def _is_called(patch: Patch, name: str) -> bool:
    stem, name = nfc(escape_controls(patch.path.stem)), nfc(escape_controls(name))
    names = (stem, re.sub(r"^\d+-", "", stem))
    is_named = name in names or name.replace(" ", "-") in names  # patch.new writes - for a space
    return is_named or nfc(escape_controls(patch.path.as_posix())).endswith(f"/{name}")


def _read(file: Path) -> bytes:
    if not file.is_file():
        raise malformed(file, "it is not a regular file, or is a link to nothing")
    try:
        return limits.read_limited(file, limits.PATCH)
    except limits.TooLargeError:
        raise _too_large(f"{file} is", limits.PATCH) from None


def _too_large(subject: str, limit: int) -> InputError:
    return InputError(
        "patch-too-large",
        f"{escape_controls(subject)} over the limit of {format_size(limit)}.",
        remedy="commit changes of that size to a fork, and build it with --source.",
    )


def _contains_diff(file: Path) -> bool:
    if not file.is_file():
        return False
    with file.open("rb") as stream:
        return bool(_DIFF_LINE.search(stream.read(_SNIFF_BYTES).replace(b"\0", b"")))  # or UTF-16


def _in_name_order(folder: Path, listings: dict[Path, SeriesFile]) -> list[Path]:
    """The patches in folders without a `series` file, by name. Warns about skipped files."""
    projects = _project_folders(folder)
    seen = {place.resolve() for place in (folder, *projects) if place.is_dir()}
    found, listed = [], _listed(listings)
    for place in (folder, *projects):
        if place.is_symlink() and not place.exists():
            message = f"{place} is a link to nothing."
            raise InputError("bad-setting", message, remedy="correct the link, or delete it.")
        listing = listings.get(place)
        for file in _files_below(place, seen) if place.is_dir() else ():
            if file in listed or file == place / SERIES or _NEVER_A_PATCH.fullmatch(file.name):
                continue
            has_ending = file.suffix.lower() in _ENDINGS
            if file.name.startswith("."):
                _warn(file, "is hidden, so it is not applied.")
            elif listing:
                if file not in listing.disabled and (has_ending or _contains_diff(file)):
                    _warn(file, f"is not in {listing.file}, so it is not applied.")
            elif file.parent != place:
                _refuse_stray(file, folder)
            elif _RENAMED.fullmatch(file.name) and not has_ending:
                _warn(file, "does not end in .patch or .diff, so it is not applied.")
            elif has_ending or _contains_diff(file):
                found.append(file)
            else:
                _warn(file, "contains no diff, so it is not applied.")
    return sorted(found, key=lambda file: file.name)


def _files_below(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Every file under `folder`. Follows symlinks, but visits each folder only once."""
    for path in sorted(folder.iterdir()):
        if not path.is_dir():
            yield path
        elif not path.name.startswith(".") and path.resolve() not in seen:
            seen.add(path.resolve())
            yield from _files_below(path, seen)


def _refuse_stray(file: Path, folder: Path) -> None:
    """Reject a patch in an unknown subfolder. Only warn if it lacks a patch's ending."""
    problem = "is in a folder from which no patch is applied."
    if file.suffix.lower() in _ENDINGS:
        remedy = (
            f"move it into jax/, xla/, external/NAME/ or tensorflow/ there, or out of {folder}; or "
            "list the patches in a `series` file."
        )
        raise InputError("misplaced-patch", f"{escape_controls(file)} {problem}", remedy=remedy)
    if _contains_diff(file):
        _warn(file, problem)


def _warn(file: Path, problem: str) -> None:
    log.warning("%s", escape_controls(f"{file} {problem}"))


def _read_series_file(folder: Path) -> SeriesFile | None:
    """Parse the folder's `series` file. None if it has none."""
    if not os.path.lexists(file := folder / SERIES):
        return None
    listing = SeriesFile(file, {}, set())
    try:
        if not file.is_file():
            raise ValueError("it is not a regular file, or is a link to nothing")
        for line in map(str.strip, decoded(limits.read_limited(file, limits.PATCH)).split("\n")):
            if line.startswith("#"):
                listing.disabled.update(folder / word for word in line.lstrip("#").split()[:1])
            elif match := _SERIES_LINE.fullmatch(line):
                _add_entry(listing, _entry_name(match[1]), match[2])
    except (ValueError, limits.TooLargeError) as error:
        raise _bad_series_file(file, str(error) or "it is too large") from None
    return listing


def _add_entry(listing: SeriesFile, name: str, options: str) -> None:
    path, portable = listing.file.parent / name, PureWindowsPath(name)
    if portable.anchor or ".." in portable.parts:
        raise ValueError(f"{name} is outside its folder")
    if not (strip := re.fullmatch(r"(?:\s+-p(\d{1,2}))?", options)):
        raise ValueError(f"{name} has the options {options.strip()}, and only -pN is supported")
    if not os.path.lexists(path):
        raise ValueError(f"{name} does not exist")
    if path in listing.strips:
        raise ValueError(f"{name} is listed twice")
    listing.strips[path] = int(strip[1]) if strip[1] else None


def _bad_series_file(file: Path, problem: str) -> InputError:
    return InputError(
        "bad-series",
        escape_controls(f"{file} is not a usable list of patches: {problem}."),
        remedy="correct it, or delete it to have the patches applied in name order.",
    )


def _append_to_series_file(listing: SeriesFile, patch: Path) -> None:
    text = decoded(listing.file.read_bytes())
    gap = "\n" if text and not text.endswith("\n") else ""
    name = patch.relative_to(listing.file.parent).as_posix()
    write_atomically(listing.file, f"{text}{gap}{name}\n".encode())
