"""The files in stored/ are as a user has kept them. They must open in every later release."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest

from jaxkiln.bundle.archive import Contents
from jaxkiln.config import formats, locks, tables
from jaxkiln.host.host_file import read_host_file
from jaxkiln.host.receipts import read_receipts
from jaxkiln.store.entry import Entry
from jaxkiln.upstream.releases import known_release
from jaxkiln.util.errors import InputError
from tests.support.project import REPOSITORY, replace_in

STORED = Path(__file__).parents[1] / "base/stored"


@pytest.mark.parametrize("name", ["1.lock", "1-downloads.lock"])
def test_a_format_1_lock_opens_whole(tmp_path, name):
    stored = STORED / name
    locks.write_lock(tmp_path / name, locks.read_lock(stored), locks.read_downloads(stored))
    assert (tmp_path / name).read_text() == stored.read_text()


def holds(opened, stored):
    """Whether all that was stored is there. Later releases add optional fields at any depth."""
    if isinstance(stored, dict):
        return all(key in opened and holds(opened[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(opened) == len(stored) and all(map(holds, opened, stored))
    return opened == stored


def test_a_format_1_record_of_installs_opens_whole(monkeypatch):
    monkeypatch.setenv("JAXKILN_HOME", str(STORED))
    opened = json.loads(json.dumps([asdict(receipt) for receipt in read_receipts()]))
    stored = json.loads((STORED / "installed.json").read_text())["installed"]
    assert all(old.items() <= new.items() for old, new in zip(stored, opened, strict=True))


@pytest.mark.parametrize(("name", "kind"), [("set.json", Entry), ("bundle.json", Contents)])
def test_a_format_1_store_entry_or_bundle_index_opens_whole(name, kind):
    opened = formats.read_stored(STORED / name, kind, json.loads, 1, "", "")
    assert holds(json.loads(json.dumps(asdict(opened))), json.loads((STORED / name).read_text()))


@pytest.mark.parametrize("name", ["manifest.json", "manifest-provenance.json"])
def test_a_format_1_manifest_opens_whole(name):
    opened = json.loads(json.dumps(asdict(formats.read_manifest_file(STORED / name, ""))))
    assert holds(opened, json.loads((STORED / name).read_text()))


def test_a_format_1_host_file_opens_whole():
    opened = json.loads(json.dumps(read_host_file(STORED / "host.json").as_json(), default=str))
    stored = json.loads((STORED / "host.json").read_text())["host"]
    stored["cudnn"][0]["loaded_first"] = False  # its default
    assert stored.items() <= opened["host"].items()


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
    replace_in(Path(shutil.copy(STORED / "manifest.json", tmp_path)), old, new)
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
