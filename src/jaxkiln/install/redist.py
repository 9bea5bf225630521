"""Unpacking NVIDIA's redistributable archives into one folder, and removing them again."""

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


def check_destination(folder: Path) -> None:
    """Raise if `folder` is a file, or a non-empty folder that jaxkiln did not make."""
    _remove_stale_scratch(folder)
    if (
        folder.exists()
        and not (folder / _LISTING).exists()
        and (folder.is_file() or _file_names(folder))
    ):
        raise _in_the_way(folder)


def is_complete(folder: Path) -> bool:
    """True if every file that was unpacked into `folder` is still there."""
    listed = _listed(folder)
    return bool(listed) and all(os.path.lexists(folder / name) for name in listed)


def assemble(archives: Sequence[Path], folder: Path) -> None:
    """Merge the archives into `folder`. It is not touched until all are unpacked and checked."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with scratch_folder(folder.parent) as scratch:
        for archive in archives:
            _unpack(archive, scratch.resolve())
        if (scratch / "lib").is_dir() and not os.path.lexists(scratch / "lib64"):
            (scratch / "lib64").symlink_to("lib")  # where nvcc looks
        names = _file_names(scratch)
        listed = set(_listed(folder))
        if conflict := next(
            (n for n in names if n not in listed and os.path.lexists(folder / n)), None
        ):
            raise _in_the_way(folder / conflict)
        remaining = (name for name in listed if os.path.lexists(folder / name))
        write_atomically(folder / _LISTING, json.dumps(sorted({*names, *remaining})))
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (scratch / name).replace(folder / name)


def remove_unpacked(folder: Path) -> bool:
    """Remove the unpacked files. False if the folder remains because it holds other files."""
    _remove_stale_scratch(folder)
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
    # Delete the listing last: after a kill, the next run needs it to tell which folders we made.
    with suppress(OSError):
        (folder / _LISTING).unlink(missing_ok=True)
        folder.rmdir()
    return not folder.exists()


def _in_the_way(path: Path) -> InputError:
    problem = f"{path} exists, and jaxkiln did not make it."
    return InputError("folder-in-the-way", problem, remedy="move it, or choose another --root.")


def _remove_stale_scratch(folder: Path) -> None:
    for place in (folder.parent, folder):
        sweep(place)


def _listed(folder: Path) -> list[str]:
    with suppress(OSError, ValueError, TypeError):
        return list(map(str, json.loads((folder / _LISTING).read_text())))
    return []


def _file_names(folder: Path) -> list[str]:
    """The relative path of every file and symlink under `folder`."""
    entries = (Path(top, name) for top, dirs, files in os.walk(folder) for name in (*dirs, *files))
    return sorted(str(e.relative_to(folder)) for e in entries if e.is_symlink() or not e.is_dir())


def _unpack(archive: Path, root: Path) -> None:
    try:
        with tarfile.open(archive, "r|*") as tar:
            for member in limits.members(tar, limits.TOOLKIT_ARCHIVE):
                _extract_member(tar, member, root, component=archive.name.partition("-")[0])
        # Symlinks that are each harmless can point outside the folder when combined.
        if escaping := next((n for n in _file_names(root) if not _is_inside(root / n, root)), None):
            raise tarfile.TarError(f"the link {escaping!r} leads out of its folder")
    except (tarfile.TarError, limits.TooLargeError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise StepError(
            "bad-archive",
            f"Cannot unpack {archive.name}: {error}.",
            remedy="check that the mirror serves NVIDIA's own file.",
        ) from error


def _extract_member(
    tar: tarfile.TarFile, member: tarfile.TarInfo, root: Path, component: str
) -> None:
    target = _member_path(member.name, root)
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
    elif member.islnk() and (first := _member_path(member.linkname, root)).is_file():
        if not _is_inside(first, root):
            raise tarfile.TarError(f"the link {member.name!r} leads out of its folder")
        target.hardlink_to(first.resolve())
    elif member.isfile() and (content := tar.extractfile(member)):
        with target.open("wb") as file:
            shutil.copyfileobj(content, file, 1 << 20)
        target.chmod(0o755 if member.mode & 0o100 else 0o644)
    else:
        raise tarfile.TarError(f"the member {member.name!r} is neither a file nor a link to one")


def _member_path(name: str, root: Path) -> Path:
    """The path to unpack a member to, with the archive's top folder stripped."""
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts:
        raise tarfile.TarError(f"the member {name!r} leads out of its folder")
    return root.joinpath(*path.parts[1:])


def _is_inside(path: Path, root: Path) -> bool:
    return Path(os.path.realpath(path)).is_relative_to(root)
