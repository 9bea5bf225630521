import io
import tarfile

import pytest

from jaxkiln.source.archives import import_archive, imported
from jaxkiln.source.clone import open_clone
from jaxkiln.source.contents import list_entries
from jaxkiln.util.errors import StepError


def pack(file, members):
    with tarfile.open(file, "w:gz") as archive:
        for name, attributes in members.items():
            info = tarfile.TarInfo(name)
            for key, value in ({"size": 4} | attributes).items():
                setattr(info, key, value)
            archive.addfile(info, io.BytesIO(b"text"))
    return file


def test_names_modes_and_links_survive(tmp_path):
    members = {
        'top/é "q".py': {},
        "./top/run": {"mode": 0o700},
        "top/soft": {"type": tarfile.SYMTYPE, "linkname": "run", "size": 0},
        "top/hard": {"type": tarfile.LNKTYPE, "linkname": "./top/run", "size": 0},
    }
    clone = open_clone("jax")
    commit = import_archive(clone, pack(tmp_path / "a.tar.gz", members), "abc")
    modes = {path: entry[:6] for path, entry in list_entries(clone, commit).items()}
    assert modes == {'é "q".py': "100644", "run": "100755", "soft": "120000", "hard": "100644"}
    assert (clone.read(commit, "hard"), imported(clone, "abc")) == (b"text", commit)


def test_a_bad_archive_is_not_imported(tmp_path):
    clone, cut = open_clone("jax"), pack(tmp_path / "cut.tar.gz", {"top/a": {}})
    cut.write_bytes(cut.read_bytes()[:60])
    for file in (cut, pack(tmp_path / "out.tar.gz", {"top/../../a": {}})):
        with pytest.raises(StepError, match="Cannot read"):
            import_archive(clone, file, "abc")
    assert imported(clone, "abc") is None
