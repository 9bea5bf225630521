"""Merging redistributable archives into one folder, and taking it away again."""

import json
import lzma
import os
import shutil
import tarfile
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from jaxkiln.util import limits
from jaxkiln.util.errors import InputError, StepError
from jaxkiln.util.files import scratch_folder, sweep, write_atomically

_LISTING = ".jaxkiln-files.json"


def check_place(folder: Path) -> None:
    _tidy(folder)
    if (
        folder.exists()
        and not (folder / _LISTING).exists()
        and (folder.is_file() or _names(folder))
    ):
        raise _in_the_way(folder)


def is_whole(folder: Path) -> bool:
    listed = _listed(folder)
    return bool(listed) and all(os.path.lexists(folder / name) for name in listed)


def assemble(archives: Sequence[Path], folder: Path) -> None:
    """No file reaches `folder` until every archive has been unpacked and found harmless."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with scratch_folder(folder.parent) as scratch:
        for archive in archives:
            _unpack(archive, scratch.resolve())
        if (scratch / "lib").is_dir() and not os.path.lexists(scratch / "lib64"):
            (scratch / "lib64").symlink_to("lib")  # where nvcc looks
        names = _names(scratch)
        ours = set(_listed(folder))
        if theirs := next(
            (n for n in names if n not in ours and os.path.lexists(folder / n)), None
        ):
            raise _in_the_way(folder / theirs)
        left = (name for name in ours if os.path.lexists(folder / name))
        write_atomically(folder / _LISTING, json.dumps(sorted({*names, *left})))
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (scratch / name).replace(folder / name)


def take_away(folder: Path) -> bool:
    """Remove the files that were put there. False if the folder stays, for the sake of others."""
    _tidy(folder)
    names = _listed(folder)
    for name in names:
        if _is_inside((folder / name).parent, folder.resolve()):
            (folder / name).unlink(missing_ok=True)
    for parent in sorted(
        {folder / up for name in names for up in Path(name).parents}, reverse=True
    ):
        with suppress(OSError):
            if _is_inside(parent, folder.resolve()):
                parent.rmdir()
    with suppress(OSError):  # last, or a run after a kill could not tell which folders are ours
        (folder / _LISTING).unlink(missing_ok=True)
        folder.rmdir()
    return not folder.exists()


def _in_the_way(path: Path) -> InputError:
    problem = f"{path} exists, and jaxkiln did not make it."
    return InputError("folder-in-the-way", problem, remedy="move it, or choose another --root.")


def _tidy(folder: Path) -> None:
    for place in (folder.parent, folder):
        sweep(place)


def _listed(folder: Path) -> list[str]:
    with suppress(OSError, ValueError, TypeError):
        return list(map(str, json.loads((folder / _LISTING).read_text())))
    return []


def _names(folder: Path) -> list[str]:
    """Every file and link."""
    entries = (Path(top, name) for top, dirs, files in os.walk(folder) for name in (*dirs, *files))
    return sorted(str(e.relative_to(folder)) for e in entries if e.is_symlink() or not e.is_dir())


def _unpack(archive: Path, root: Path) -> None:
    try:
        with tarfile.open(archive, "r|*") as tar:
            for member in limits.members(tar, limits.TOOLKIT_ARCHIVE):
                _write(tar, member, root, component=archive.name.partition("-")[0])
        # Links that each look harmless can lead out together.
        if way_out := next((n for n in _names(root) if not _is_inside(root / n, root)), None):
            raise tarfile.TarError(f"the link {way_out!r} leads out of its folder")
    except (tarfile.TarError, limits.TooLargeError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise StepError(
            "bad-archive",
            f"Cannot unpack {archive.name}: {error}.",
            remedy="check that the mirror serves NVIDIA's own file.",
        ) from error


def _write(tar: tarfile.TarFile, member: tarfile.TarInfo, root: Path, component: str) -> None:
    target = _inside(member.name, root)
    if member.isdir() or target == root:
        return
    if target == root / "LICENSE":  # each component has its own
        target = root / "licenses" / component / "LICENSE"
    if not _is_inside(target.parent, root) or (target.is_dir() and not target.is_symlink()):
        raise tarfile.TarError(f"the member {member.name!r} leads out of its folder, or hides one")
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    if member.issym():
        target.symlink_to(member.linkname)
    elif member.islnk() and (first := _inside(member.linkname, root)).is_file():
        if not _is_inside(first, root):
            raise tarfile.TarError(f"the link {member.name!r} leads out of its folder")
        target.hardlink_to(first.resolve())
    elif member.isfile() and (content := tar.extractfile(member)):
        with target.open("wb") as file:
            shutil.copyfileobj(content, file, 1 << 20)
        target.chmod(0o755 if member.mode & 0o100 else 0o644)
    else:
        raise tarfile.TarError(f"the member {member.name!r} is neither a file nor a link to one")


def _inside(name: str, root: Path) -> Path:
    """Where a member goes, without the archive's top folder."""
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts:
        raise tarfile.TarError(f"the member {name!r} leads out of its folder")
    return root.joinpath(*path.parts[1:])


def _is_inside(path: Path, root: Path) -> bool:
    return Path(os.path.realpath(path)).is_relative_to(root)
