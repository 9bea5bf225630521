"""Turning a source archive into a commit, so that it is patched like any other tree."""

import shutil
import tarfile
import tempfile
import zlib
from pathlib import Path
from typing import IO

from jaxkiln.util import limits
from jaxkiln.util.errors import StepError
from jaxkiln.util.git import Git


def imported(clone: Git, sha256: str) -> str | None:
    """The commit of an earlier import. One that holds no file does not count."""
    commit = clone.resolve(_ref(sha256))
    return commit if commit and clone.names("ls-tree", commit) else None


def import_archive(clone: Git, file: Path, sha256: str, prefix: str | None = None) -> str:
    """Nothing is unpacked to disk. `prefix` is the folder to drop: by default, the top one."""
    with tempfile.TemporaryFile(dir=clone.folder) as stream:
        stream.write(f"commit {_ref(sha256)}\n".encode())
        stream.write(b"committer jaxkiln <> 0 +0000\ndata 15\nSource archive\n")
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
        stream.seek(0)
        with clone.exclusive():
            clone.output("fast-import", "--quiet", "--force", stdin=stream)
    return clone.text("rev-parse", _ref(sha256))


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
    path = "/".join(parts[len(top) :]).encode(errors="surrogateescape")
    quoted = b'"%s"' % b"".join(b"\\%03o" % byte for byte in path)
    if member.issym():
        target = member.linkname.encode(errors="surrogateescape")
        stream.write(b"M 120000 inline %s\ndata %d\n%s\n" % (quoted, len(target), target))
    elif content := archive.extractfile(member):
        mode = b"100755" if member.mode & 0o100 else b"100644"
        size = archive.getmember(member.linkname).size if member.islnk() else member.size
        stream.write(b"M %s inline %s\ndata %d\n" % (mode, quoted, size))
        shutil.copyfileobj(content, stream)
        stream.write(b"\n")
