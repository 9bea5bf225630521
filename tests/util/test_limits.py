import io
import json
import os
import tarfile
from pathlib import Path

import pytest

from jaxkiln.bundle import archive
from jaxkiln.config.formats import read_manifest
from jaxkiln.config.locks import read_lock
from jaxkiln.install.redist import assemble
from jaxkiln.source.archives import import_archive
from jaxkiln.source.clone import open_clone
from jaxkiln.util import limits
from jaxkiln.util.errors import InputError, KilnError


def pack(file, index, *claims):
    """Write a bundle's index, then a header without data for each size in `claims`."""
    text = json.dumps({"jaxkiln": "1", "profile": "p", "settings": {}, "source": "s"} | index)
    with tarfile.open(file, "w") as tar:
        first = tarfile.TarInfo("bundle.json")
        first.size = len(text)
        tar.addfile(first, io.BytesIO(text.encode()))
        for size in claims:
            member = tarfile.TarInfo("top/x")
            member.size = size
            tar.fileobj.write(member.tobuf())
    return file


def test_a_stored_file_is_refused_by_its_size(tmp_path):
    for name, limit in (("a.lock", limits.PROFILE), ("manifest.json", limits.STORED)):
        (tmp_path / name).touch()
        os.truncate(tmp_path / name, limit + 1)
    with pytest.raises(InputError, match="limit of 1 MB"):
        read_lock(tmp_path / "a.lock")
    with pytest.raises(InputError, match="limit of 400 MB"):
        read_manifest(tmp_path)
    (tmp_path / "manifest.json").write_text("[" * 10**6)
    with pytest.raises(InputError, match="nested too deeply"):
        read_manifest(tmp_path)


def test_an_endless_file_is_refused_at_the_limit():
    with pytest.raises(limits.TooLargeError):
        limits.read_limited(Path("/dev/zero"), limits.PROFILE)


@pytest.mark.parametrize(
    ("unpack", "says"),
    [
        (archive.unpack, "256 GB"),
        (lambda file: assemble([file], file.parent / "cuda"), "64 GB"),
        (lambda file: import_archive(open_clone("jax"), file, "abc"), "4 GB"),
    ],
    ids=["bundle", "toolkit", "source"],
)
def test_an_archive_is_refused_by_its_headers(tmp_path, unpack, says):
    file = pack(tmp_path / "a.tar", {"files": {"top/x": "0" * 64}}, 10**12)
    with pytest.raises(KilnError, match=f"limit of {says}"):
        unpack(file)
    assert not list(tmp_path.rglob("x"))


def test_members_are_counted(tmp_path):
    with tarfile.open(pack(tmp_path / "a.tar", {}, 0, 0)) as tar:
        assert len(list(limits.members(tar, limits.ArchiveLimit(1000, 3)))) == 3
        with pytest.raises(limits.TooLargeError, match="2 members"):
            list(limits.members(tar, limits.ArchiveLimit(1000, 2)))


@pytest.mark.parametrize("name", ["../x", "/x", "a\n/../../x", "C:/x", "a\\..\\x", "a/.."])
def test_a_stored_path_stays_in_its_folder(tmp_path, name):
    with pytest.raises(InputError, match="stays in its folder"):
        archive.unpack(pack(tmp_path / "a.tar", {"files": {name: "0" * 64}}))
