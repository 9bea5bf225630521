"""Importing an archive or a folder as a commit, and caching the archives that a JAX tree pins."""

import os
import shutil
import tarfile
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from jaxkiln.config import paths
from jaxkiln.model.checkout import XlaArchive
from jaxkiln.util import limits
from jaxkiln.util.download import Expected, download
from jaxkiln.util.errors import HostError, StepError
from jaxkiln.util.files import locked, sha256_of
from jaxkiln.util.git import Git
from jaxkiln.util.http import local_path

_MAX_TEXT_BYTES = 1 << 22


def imported(clone: Git, sha256: str) -> str | None:
    """The commit of an earlier import of this archive. An empty import does not count."""
    commit = clone.resolve(_ref(sha256))
    return commit if commit and clone.names("ls-tree", commit) else None


def import_archive(clone: Git, file: Path, sha256: str, prefix: str | None = None) -> str:
    """Import a tar archive as a commit, without unpacking it to disk.

    `prefix` is the folder to drop from each path: by default, the top one.
    """
    with _importing(clone, _ref(sha256), "Source archive") as stream:
        header = stream.tell()
        try:
            with tarfile.open(file) as archive:
                for member in limits.members(archive, limits.SOURCE_ARCHIVE):
                    _write_member(stream, archive, member, prefix)
            if stream.tell() == header:
                raise tarfile.TarError(f"it has no file under {prefix or 'a top folder'}")
        except (tarfile.TarError, limits.TooLargeError, EOFError, KeyError, zlib.error) as error:
            raise StepError(
                "bad-archive",
                f"Cannot read the source archive {file.name}: {error}.",
                remedy="check that the index or mirror serves the real file.",
            ) from error
    return clone.text("rev-parse", _ref(sha256))


def import_folder(clone: Git, folder: Path, ref: str, message: str) -> str:
    """Import a folder as a commit. A link that leads out of it is replaced by what it leads to."""
    with _importing(clone, ref, message) as stream:
        _write_folder(stream, folder.resolve(), "", (folder.resolve(),))
    return clone.text("rev-parse", ref)


@contextmanager
def _importing(clone: Git, ref: str, message: str) -> Iterator[IO[bytes]]:
    """A `git fast-import` stream for one commit, whose id depends only on its files and message."""
    with tempfile.TemporaryFile(dir=clone.folder) as stream:
        text = f"{message}\n".encode(errors="replace")
        stream.write(f"commit {ref}\ncommitter jaxkiln <> 0 +0000\n".encode())
        stream.write(b"data %d\n%s" % (len(text), text))
        yield stream
        stream.seek(0)
        with clone.exclusive():
            clone.output("fast-import", "--quiet", "--force", stdin=stream)


def local_copy(archive: XlaArchive) -> Path | None:
    """Find a local copy of the archive that has the pinned hash. Nothing is written."""
    copies = [cache_path(archive), *filter(None, map(local_path, archive.urls))]
    pinned = archive.pin.sha256
    return next((f for f in copies if f.is_file() and pinned in (None, sha256_of(f))), None)


def obtain(archive: XlaArchive, *, offline: bool) -> Path | None:
    """Return a local copy of the archive, downloading it if needed.

    Returns None if that needs the network and `offline` is set.
    """
    if file := local_copy(archive):
        return file
    pin, failures = archive.pin, []
    default_url = f"https://github.com/{pin.repository}/archive/{pin.commit}.tar.gz"
    # Try the URLs in reverse: upstream lists mirrors first, and they often lack the file.
    for url in (
        u for u in reversed(archive.urls or (default_url,)) if local_path(u) or not offline
    ):
        try:
            with locked(paths.home().downloads / pin.commit):
                download(url, cache_path(archive), Expected(pin.sha256))
            return cache_path(archive)
        except HostError as error:
            failures.append(error)
    if failures:
        raise failures[0]
    return None


def texts_named(file: Path, name: str) -> list[str]:
    """The text of every member with that file name. Empty if the archive cannot be read."""
    unreadable = (tarfile.TarError, limits.TooLargeError, EOFError, zlib.error)
    with suppress(*unreadable), tarfile.open(file, "r|*") as tar:
        members = limits.members(tar, limits.SOURCE_ARCHIVE)
        wanted = (m for m in members if m.isfile() and m.name.rpartition("/")[2] == name)
        contents = filter(None, map(tar.extractfile, wanted))
        return [content.read(_MAX_TEXT_BYTES).decode(errors="replace") for content in contents]
    return []


def cache_path(archive: XlaArchive) -> Path:
    """The archive's path in the cache: in Bazel's download cache, if its hash is pinned."""
    if sha256 := archive.pin.sha256:
        return (
            paths.home().bazel_downloads / "content_addressable/sha256" / Path(sha256).name / "file"
        )
    return paths.home().downloads / f"{archive.pin.commit}.tar.gz"


def _ref(sha256: str) -> str:
    return f"refs/archives/{sha256}"


def _write_member(
    stream: IO[bytes], archive: tarfile.TarFile, member: tarfile.TarInfo, prefix: str | None
) -> None:
    parts = [part for part in member.name.split("/") if part not in ("", ".")]
    if {"..", ".git"} & {part.lower() for part in parts}:
        raise tarfile.TarError(f"the member {member.name!r} leads out of the tree")
    top = parts[:1] if prefix is None else [part for part in prefix.split("/") if part]
    if member.isdir() or parts[: len(top)] != top or len(parts) == len(top):
        return
    path = "/".join(parts[len(top) :])
    if member.issym():
        _write_link(stream, path, member.linkname)
    elif content := archive.extractfile(member):
        size = archive.getmember(member.linkname).size if member.islnk() else member.size
        _write_file(stream, path, member.mode, size, content)


def _write_folder(stream: IO[bytes], folder: Path, prefix: str, above: tuple[Path, ...]) -> None:
    """`above` holds the real folders from the top one down to this one, to stop at a loop."""
    for file in (file for file in sorted(folder.iterdir()) if file.name.lower() != ".git"):
        path, real = prefix + file.name, Path(os.path.realpath(file))
        if file.is_symlink() and real.is_relative_to(above[0]):
            target = os.path.relpath(real, (above[0] / path).parent)
            _write_link(stream, path, Path(target).as_posix())
        elif real.is_dir() and not any(each.is_relative_to(real) for each in above):
            _write_folder(stream, real, f"{path}/", (*above, real))
        elif real.is_file():
            with real.open("rb") as content:
                status = real.stat()
                _write_file(stream, path, status.st_mode, status.st_size, content)


def _write_link(stream: IO[bytes], path: str, target: str) -> None:
    text = target.encode(errors="surrogateescape")
    stream.write(b"M 120000 inline %s\ndata %d\n%s\n" % (_quoted(path), len(text), text))


def _write_file(stream: IO[bytes], path: str, mode: int, size: int, content: IO[bytes]) -> None:
    git_mode = b"100755" if mode & 0o100 else b"100644"
    stream.write(b"M %s inline %s\ndata %d\n" % (git_mode, _quoted(path), size))
    shutil.copyfileobj(content, stream)
    stream.write(b"\n")


def _quoted(path: str) -> bytes:
    return b'"%s"' % b"".join(b"\\%03o" % byte for byte in path.encode(errors="surrogateescape"))
