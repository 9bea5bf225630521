"""The bundle format: a tar of regular files. The first lists the others with their hashes."""

import hashlib
import io
import json
import lzma
import os
import tarfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from jaxkiln.config import paths
from jaxkiln.config.formats import read_stored
from jaxkiln.model.kinds import FileName, RelativePath, RepositoryName, Sha256
from jaxkiln.util import limits
from jaxkiln.util.errors import InputError
from jaxkiln.util.files import (
    empty_folder,
    format_size,
    locked,
    remove,
    replacing,
    require_space,
    sha256_of,
)

BAZEL = "tools/bazel"
HOME = "home"  # what goes into JAXKILN_HOME, under the same names
LOCKS = "configs"
PATCHES = "patches"
REPOSITORIES = "repositories"
SOURCES = {"jax": "source/jax.git", "xla": "source/xla.git"}
WHEELS = "wheels"
BUNDLE_FORMAT = 1
_INDEX = "bundle.json"
_REMEDY = "copy the file again, or make a new one with `bundle`."


@dataclass(frozen=True, kw_only=True)
class Contents:
    """The bundle's index.

    `settings` is a profile's table. `repositories` names the Bazel repositories that are packed as
    folders.
    """

    format: int = BUNDLE_FORMAT
    jaxkiln: str
    profile: FileName
    settings: dict[str, str | list[str]]
    source: str  # empty unless it is on a public forge
    repositories: tuple[RepositoryName, ...] = ()
    files: dict[RelativePath, Sha256] = field(default_factory=dict)


def files_under(folder: Path, name: str) -> Iterator[tuple[str, Path]]:
    """Yield each file's name in a bundle, under `name`, and its path. Symlinks are followed."""
    for top, folders, files in os.walk(folder, followlinks=True):
        here = Path(top).resolve()
        folders[:] = sorted(f for f in folders if not here.is_relative_to((here / f).resolve()))
        for file in (Path(top, file) for file in sorted(files)):
            if file.is_file():
                yield f"{name}/{file.relative_to(folder).as_posix()}", file


def check_target(target: Path) -> None:
    """Refuse to overwrite anything but an earlier bundle. Call this before downloading."""
    if target.is_file():
        with target.open("rb") as file:
            if file.read(100).startswith(_INDEX.encode() + b"\0"):
                return
    if target.exists():
        problem = f"{target} exists, and is not a bundle."
        raise InputError("bad-setting", problem, remedy="name another file with --out.")


def pack(contents: Contents, files: Mapping[str, Path], target: Path) -> None:
    size = sum(file.stat().st_size for file in files.values())
    require_space(target, size, "The bundle", "free some space, or name another place with --out.")
    listed = replace(contents, files={name: sha256_of(file) for name, file in files.items()})
    index = json.dumps(asdict(listed), indent=2).encode()
    with replacing(target) as scratch, tarfile.open(scratch, "w") as tar:
        tar.addfile(_member(_INDEX, len(index), 0), io.BytesIO(index))
        for name, file in files.items():
            with file.open("rb") as content:
                tar.addfile(_member(name, file.stat().st_size, file.stat().st_mode), content)


def unpack(file: Path) -> tuple[Contents, Path]:
    """Unpack a bundle under JAXKILN_HOME, if not done yet, and return its index and folder."""
    try:
        with tarfile.open(file, "r|*") as tar:
            members = limits.members(tar, limits.BUNDLE)
            first = next(members, None)
            is_index = first and first.isfile() and first.name == _INDEX
            if not (first and is_index and (content := tar.extractfile(first))):
                raise tarfile.TarError(f"it does not start with {_INDEX}")
            if first.size > limits.BUNDLE_INDEX:
                raise limits.TooLargeError(f"{format_size(limits.BUNDLE_INDEX)} for {_INDEX}")
            text = content.read().decode()
            contents = read_stored(
                file, Contents, json.loads, BUNDLE_FORMAT, "bad-bundle", _REMEDY, text
            )
            folder = paths.home().bundles / hashlib.sha256(text.encode()).hexdigest()[:16]
            with locked(folder, "the unpacking of a bundle"):
                if not all((folder / name).is_file() for name in (_INDEX, *contents.files)):
                    require_space(folder, file.stat().st_size, "Unpacking the bundle")
                    _unpack_files(tar, members, contents, folder)
                (folder / _INDEX).write_text(text, encoding="utf-8")
    except (FileNotFoundError, IsADirectoryError) as error:
        problem = f"Cannot read the bundle {file}: {error.strerror}."
        raise InputError("bad-bundle", problem, remedy="correct --bundle.") from error
    except limits.TooLargeError as error:
        raise InputError("bad-bundle", f"Cannot unpack {file}: {error}.", remedy=_REMEDY) from error
    except (tarfile.TarError, EOFError, UnicodeError, zlib.error, lzma.LZMAError) as error:
        problem = f"{file} is not a complete bundle: {error}."
        raise InputError("bad-bundle", problem, remedy=_REMEDY) from error
    return contents, folder


def _member(name: str, size: int, mode: int) -> tarfile.TarInfo:
    member = tarfile.TarInfo(name)
    member.size, member.mode = size, 0o755 if mode & 0o100 else 0o644
    return member


def _unpack_files(
    tar: tarfile.TarFile, members: Iterator[tarfile.TarInfo], contents: Contents, folder: Path
) -> None:
    empty_folder(folder)
    try:
        missing = dict(contents.files)
        for member in members:
            content = tar.extractfile(member) if member.isfile() else None
            if content is None or member.name not in missing:
                raise tarfile.TarError(f"it has a member {member.name!r} that it does not list")
            require_space(folder, member.size, "Unpacking the bundle")  # it may be compressed
            (target := folder / member.name).parent.mkdir(parents=True, exist_ok=True)
            digest = hashlib.sha256()
            with target.open("wb") as file:
                while chunk := content.read(1 << 20):
                    digest.update(chunk)
                    file.write(chunk)
            target.chmod(0o755 if member.mode & 0o100 else 0o644)
            if digest.hexdigest() != missing.pop(member.name):
                raise tarfile.TarError(f"{member.name} is damaged")
        if missing:
            raise tarfile.TarError(f"{next(iter(missing))} is missing")
    except BaseException:
        remove(folder)
        raise
