"""Published wheels from the configured package index, against NVIDIA's own cuobjdump."""

import re
import subprocess
import zipfile

import pytest
from packaging.utils import parse_wheel_filename

from jaxkiln.audit.run import audit_failure, audit_set
from jaxkiln.index.client import Index
from jaxkiln.index.settings import read_settings
from jaxkiln.util.files import sha256_of
from tests import rig
from tests.support.made_wheels import causes, write_manifest

pytestmark = [pytest.mark.xdist_group("real-audit"), pytest.mark.usefixtures("tools")]

OLD, NEWEST = "0.4.35", "0.12.1"
CUDA = ("jax-cuda12-plugin", "jax-cuda12-pjrt")


@pytest.fixture(scope="module")
def shared_home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture
def published(own_home, shared_home, monkeypatch):
    """Each wheel is downloaded and inspected once. Returns {file: sha256}."""
    monkeypatch.setenv("JAXKILN_HOME", str(shared_home))
    index = Index(read_settings())

    def fetch(version, *names, machine="x86_64"):
        wanted = rf"-{re.escape(version)}-(py3-none|cp313-cp313)-(any|manylinux\w+_{machine})\.whl"
        files = {}
        for name in names:
            pattern = re.compile(name.replace("-", "_") + wanted)
            links = [x for x in index.cached() if pattern.fullmatch(x.name)] or index.links(name)
            file, sha256 = index.fetch(next(x for x in links if pattern.fullmatch(x.name)))
            files[file] = sha256
        return files

    return fetch


def by_cuobjdump(wheel, folder):
    found = {"cubin": set(), "ptx": set()}
    with zipfile.ZipFile(wheel) as archive:
        for member in (name for name in archive.namelist() if name.endswith(".so")):
            library = archive.extract(member, folder)
            command = [rig.COMPILERS / "bin/cuobjdump", "--list-elf", "--list-ptx", library]
            done = subprocess.run(command, capture_output=True, text=True)
            assert done.returncode == 0 or "does not contain device code" in done.stderr
            for target, kind in re.findall(r"\.sm_(\w+)\.(cubin|ptx)$", done.stdout, re.MULTILINE):
                found[kind].add(int(target))
            (folder / member).unlink()
    return tuple(sorted(found["cubin"])), tuple(sorted(found["ptx"]))


@pytest.mark.parametrize(
    ("version", "cuda", "cudnn", "runs"),
    [(OLD, "12.3", "9.1.1", ["native", "ptx"]), (NEWEST, "12.9", "9.10.2", ["native", "native"])],
)
def test_the_architectures_equal_cuobjdumps(published, tmp_path, version, cuda, cudnn, runs):
    files = published(version, *CUDA)
    audit = audit_set(files, None, ["8.6", "12.0"], remember=True)
    for file, wheel in zip(files, audit.wheels, strict=True):
        assert wheel.sm and wheel.ptx
        assert (wheel.sm, wheel.ptx) == by_cuobjdump(file, tmp_path)
    assert [(w.cuda, w.cudnn) for w in audit.wheels] == [(cuda, cudnn), (cuda, None)]
    assert [gpu.runs for gpu in audit.gpus] == runs and audit_failure(audit) is None


def test_a_plugin_for_arm_and_cuda_13(published):
    audit = audit_set(published(NEWEST, "jax-cuda13-plugin", machine="aarch64"), None, ["7.0"])
    wheel = audit.wheels[0]
    assert (wheel.machines, wheel.cuda, wheel.cudnn) == (("aarch64",), "13.4", "9.12.0")
    assert causes(audit) == [("error", "no-kernel-image")]


def test_the_old_plugin_beside_the_newest_jaxlib_is_flagged(published):
    newest = published(NEWEST, "jax", "jaxlib")
    assert causes(audit_set(newest | published(NEWEST, *CUDA), None, remember=True)) == []
    mixed = audit_set(newest | published(OLD, *CUDA), None, remember=True)
    assert causes(mixed) == [("error", "jax-plugin-version-mismatch")] * 2
    assert f"jax-cuda12-plugin {OLD}" in audit_failure(mixed).message


def test_the_task_publishes_a_set_that_passes(published, project):
    project.dist.mkdir()
    files = published(NEWEST, "jax", "jaxlib")
    for file in files:
        (project.dist / file.name).symlink_to(file)
    facts = {"version": NEWEST, "python": "3.13", "cuda": None, "cuda_runtime": ()}
    write_manifest(project.dist, "prebuilt", **facts)
    result = project.invoke("publish", "--index=simple", f"--python={rig.PYTHON}")
    assert {check["status"] for check in result["checks"]} == {"passed"}
    assert (result["backend"], result["findings"]) == ("cpu", [])
    for file, sha256 in files.items():
        folder = project.root / "simple" / parse_wheel_filename(file.name)[0]
        assert sha256_of(folder / file.name) == sha256
        assert f"{file.name}#sha256={sha256}" in (folder / "index.html").read_text()
