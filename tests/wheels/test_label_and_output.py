import base64
import csv
import hashlib
import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from jaxkiln.model.plan import WheelSpec
from jaxkiln.util.errors import InputError, StepError
from jaxkiln.util.files import sha256_of
from jaxkiln.wheels.label import declared_requirements, relabel
from jaxkiln.wheels.output_folder import check_output, publish

PLUGIN, PJRT = (WheelSpec(f"jax-{name}", "1.0", "built", "k1.p2") for name in ("plugin", "pjrt"))


def test_relabelling_keeps_the_wheel_valid_and_ties_it_to_its_siblings(tmp_path):
    old = tmp_path / "jax_plugin-1.0-py3-none-any.whl"
    metadata = "Version: 1.0\nRequires-Dist: jax_pjrt ==1.0\nRequires-Dist: six==1.0\n\nVersion: 0"
    with zipfile.ZipFile(old, "w") as wheel:
        wheel.writestr("jax_plugin-1.0.dist-info/METADATA", metadata)
        wheel.writestr("jax_plugin-1.0.dist-info/RECORD", "stale")
        tool = zipfile.ZipInfo("jax_plugin-1.0.data/scripts/a,b")
        tool.external_attr = 0o700 << 16
        wheel.writestr(tool, "tool")

    new = relabel(old, PLUGIN, [PLUGIN, PJRT], tmp_path)
    assert new.name == "jax_plugin-1.0+k1.p2-py3-none-any.whl"
    assert declared_requirements(new) == ["jax_pjrt ==1.0+k1.p2", "six==1.0"]
    with zipfile.ZipFile(new) as wheel:
        *rows, own = csv.reader(wheel.read(wheel.namelist()[-1]).decode().splitlines())
        assert [row[0] for row in (*rows, own)] == wheel.namelist()
        assert all(name.startswith("jax_plugin-1.0+k1.p2.") for name in wheel.namelist())
        assert wheel.infolist()[0].external_attr >> 16 == 0o100755
        for name, digest, size in rows:
            actual = base64.urlsafe_b64encode(hashlib.sha256(wheel.read(name)).digest()).decode()
            assert (digest, int(size)) == (f"sha256={actual.rstrip('=')}", len(wheel.read(name)))

    old.write_bytes(old.read_bytes()[:40])
    with pytest.raises(StepError, match="not a valid wheel"):
        relabel(old, PLUGIN, [], tmp_path)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def put(out, *names):
    wheels = [out.with_name(name) for name in names]
    for wheel in wheels:
        wheel.write_text(wheel.name)
    manifest = json.dumps({"native_key": "", "wheels": [{"file": name} for name in names]})
    texts = {"manifest.json": manifest, "requirements.txt": " ".join(names)}
    publish(out, {w: sha256_of(w) for w in wheels}, texts)


def contents(out):
    return {file.name: file.read_text() for file in out.iterdir() if file.is_file()}


def test_a_failed_copy_leaves_the_old_set_in_place(out, monkeypatch):
    put(out, "a1.whl", "b1.whl")
    before, copy = contents(out), shutil.copyfile

    def disk_fills_up(source, target):
        copy(source, target)
        if source.name == "b2.whl":
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(shutil, "copyfile", disk_fills_up)
    with pytest.raises(OSError, match="No space"):
        put(out, "a2.whl", "b2.whl")
    assert contents(out) == before and list(out.rglob("*2.whl")) == []


def test_what_a_killed_run_left_is_tidied_and_other_files_stay(out, monkeypatch):
    put(out, "a1.whl")
    (out / "theirs.whl").write_text("theirs")
    rename = Path.replace

    def killed(self, target):
        return pytest.fail("killed") if target.name == "manifest.json" else rename(self, target)

    with monkeypatch.context() as patched, pytest.raises(pytest.fail.Exception):
        patched.setattr(Path, "replace", killed)
        put(out, "a2.whl")
    put(out, "a3.whl")
    expected = {"a3.whl", "theirs.whl", "manifest.json", "requirements.txt"}
    assert {file.name for file in out.iterdir()} == expected


@pytest.mark.parametrize("name", ["requirements.txt", "manifest.json"])
def test_a_file_of_the_users_is_not_overwritten(out, name):
    out.mkdir()
    (out / name).write_text("{}")
    with pytest.raises(InputError, match="not written by jaxkiln"):
        check_output(out)
    with pytest.raises(InputError, match="not a folder"):
        check_output(out / name / "below")


def test_builds_with_different_homes_take_turns_in_one_folder(tmp_path):
    script = """
import json, sys
from pathlib import Path
from jaxkiln.util.files import sha256_of
from jaxkiln.wheels.output_folder import publish
out, home = map(Path, sys.argv[1:])
home.mkdir()
for number in range(60):
    (wheel := home / f"{home.name}{number}.whl").write_text(home.name)
    manifest = json.dumps({"native_key": "", "wheels": [{"file": wheel.name}]})
    publish(out, {wheel: sha256_of(wheel)}, {"manifest.json": manifest})
"""
    out = tmp_path / "out"
    runs = [subprocess.Popen([sys.executable, "-c", script, out, tmp_path / n]) for n in "abc"]
    assert [run.wait() for run in runs] == [0, 0, 0]
    (listed,) = json.loads((out / "manifest.json").read_text())["wheels"]
    assert {file.name for file in out.iterdir()} == {"manifest.json", listed["file"]}
