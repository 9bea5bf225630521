"""clean, purge and --out keep the user's files in folders that jaxkiln also uses."""

import tarfile

import pytest

from jaxkiln.bundle.archive import check_target
from jaxkiln.config import paths
from jaxkiln.install.redist import assemble, remove_unpacked
from jaxkiln.store.clean import clean, mark_as_downloaded
from jaxkiln.util.errors import InputError
from tests.support.project import snapshot, write_script


def test_clean_keeps_the_users_files_in_jaxkiln_home():
    home = paths.home().root
    for name in (
        *("downloads/iso/debian.iso", "downloads/iso/debian.iso.sha256", "tools/bazel-7/bazel"),
        *("work/talk/jax.json", "work/talk/python/demo.py", "bundles/app/bundle.json"),
        "cache/audits/2024.json",
    ):
        write_script(home / name, "true")
    before = snapshot(home)
    ours = mark_as_downloaded(write_script(home / "tools/bazel-6.5.0/bazel", "true"))
    assert clean(max_age=None, max_size=0, dry_run=False).evicted.total() > 0
    assert not ours.exists() and before.items() <= snapshot(home).items()


def test_a_toolkit_neither_overwrites_nor_removes_what_the_user_added(tmp_path):
    def archive(*names):
        with tarfile.open(tmp_path / "a.tar", "w") as tar:
            for name in names:
                tar.addfile(tarfile.TarInfo(f"top/{name}"))
        return [tmp_path / "a.tar"]

    assemble(archive("bin/old"), folder := tmp_path / "cuda")
    mine = write_script(folder / "bin/mine", "true")
    (folder / "empty").mkdir()
    with pytest.raises(InputError, match="did not make it"):
        assemble(archive("bin/mine"), folder)
    assemble(archive("lib/deep/new"), folder)
    assert not remove_unpacked(folder)
    assert set(folder.rglob("*")) == {mine.parent, mine, folder / "empty"}
    assert "true" in mine.read_text()


def test_a_bundle_does_not_replace_a_folder(tmp_path):
    with pytest.raises(InputError, match="not a bundle"):
        check_target(tmp_path)
