import shutil
from pathlib import Path

import pytest

from jaxkiln.config import formats, locks, tables
from jaxkiln.upstream.releases import known_release
from jaxkiln.util.errors import InputError
from tests.stored import A_MANIFEST
from tests.support.project import REPOSITORY, replace_in


@pytest.mark.parametrize(
    ("old", "new", "says"),
    [
        ('"format": 1', '"format": 2', "upgrade jaxkiln"),
        ('"file": "jaxlib', '"file": "../jaxlib', "plain file name"),
        ('"wheels"', '"weels"', "wheels"),
        ("{", "<html>", "Cannot read"),
    ],
)
def test_a_bad_manifest(tmp_path, old, new, says):
    replace_in(Path(shutil.copy(A_MANIFEST, tmp_path)), old, new)
    with pytest.raises(InputError, match=says):
        formats.read_manifest(tmp_path)


def test_a_lock_with_merge_markers(project):
    replace_in(project.root / "configs/default.lock", "commit =", "<<<<<<< HEAD\ncommit =")
    assert "default.lock" in project.refused(2, "bad-lock", "build", "--dry-run")


@pytest.mark.parametrize("name", ["default", "cpu", "quick"])
def test_the_shipped_locks_agree_with_the_tables(name):
    lock = locks.read_lock(REPOSITORY / f"configs/{name}.lock")
    known = known_release(tables.releases(), lock.ref)
    assert (lock.commit, lock.xla) == (known.commit, known.checkout.xla.pin)
