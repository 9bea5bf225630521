"""The lock of a venv, with real uv and an index on loopback."""

import os
import sys
import tomllib
from dataclasses import replace

import pytest
from packaging.pylock import Pylock

from jaxkiln.smoke.freeze import freeze
from jaxkiln.smoke.install_set import VenvRequest, install_set
from jaxkiln.smoke.run import Verdict, record_lock
from jaxkiln.smoke.venv import site_packages
from jaxkiln.util.errors import HostError, InputError, StepError
from jaxkiln.util.files import sha256_of
from jaxkiln.wheels.environment import LOCKS, Environment, Package
from jaxkiln.wheels.install_hint import install_hint
from jaxkiln.wheels.output_folder import publish_set
from tests.support.file_server import FileServer
from tests.support.made_wheels import make_wheel, write_manifest

PYTHON = "{}.{}".format(*sys.version_info)
PASSED = Environment("cpu", (Package("dep", "1", "dep-1.tar.gz", "0" * 64, "http://h/d"),), False)


def build(tmp_path, **changes):
    made = tmp_path / "made"
    make_wheel(made, "jax", "1+p1", headers=["Requires-Dist: dep"])
    make_wheel(made, "jaxlib", "1")
    manifest = write_manifest(made, python=PYTHON, constraints=(), **changes)
    publish_set(tmp_path / "dist", manifest, {made / w.file: w.sha256 for w in manifest.wheels})
    return tmp_path / "dist", manifest


def locks(folder):
    return [(folder / name).read_text() for name in LOCKS if (folder / name).exists()]


def test_the_lock_has_the_installed_file_and_no_login_also_offline(tmp_path, monkeypatch):
    dist, manifest = build(tmp_path, cuda=None, cuda_runtime=())
    request, log = VenvRequest(dist, "cpu", tmp_path / "venv"), tmp_path / "log"
    tags = ("py3-none-any", f"cp{PYTHON.replace('.', '')}-none-any", "py3-none-win32")
    general, closest, _ = offered = [make_wheel(tmp_path, "dep", "1", tag) for tag in tags]
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    for name, value in {"UV_CACHE_DIR": tmp_path / "uv", "UV_HTTP_RETRIES": 0}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)

    with FileServer() as server:
        server.files = {f"/{file.name}": file.read_bytes() for file in offered}
        links = (f'<a href="/{f.name}?key=hush#sha256={sha256_of(f)}">x</a>' for f in offered)
        server.files["/dep/"] = "".join(links).encode()
        monkeypatch.setenv("PIP_INDEX_URL", server.url.replace("//", "//me:hush@"))
        install_set(request, manifest, log)
        asked = len(server.requests)
        environment = freeze(request, manifest)
        assert len(server.requests) == asked and not server.asked(f"/{general.name}")
    record_lock(dist, Verdict(request, (), manifest.wheels, environment=environment))
    pylock, hashed = locks(dist)
    found = {p.name: p.wheels for p in Pylock.from_dict(tomllib.loads(pylock)).packages}
    assert [(w.url, w.hashes["sha256"]) for w in found["dep"]] == [
        (f"{server.url}/{closest.name}", sha256_of(closest))
    ]
    assert [found[w.name][0].path for w in manifest.wheels] == [w.file for w in manifest.wheels]
    assert f"dep===1 --hash=sha256:{sha256_of(closest)}\n" in hashed
    assert "hush" not in pylock + hashed + log.read_text() and str(tmp_path) not in pylock + hashed

    install_set(request, manifest, log)  # the server is gone
    assert list(site_packages(request.venv).glob("dep-1.dist-info"))
    assert freeze(request, manifest) == environment
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "cold"))
    with pytest.raises(StepError, match="could not be installed"):
        install_set(request, manifest, log)


def test_a_lock_lasts_until_a_build_or_a_failed_test(tmp_path):
    dist, manifest = build(tmp_path)
    passed = Verdict(None, (), manifest.wheels, environment=PASSED)
    for kind, left in ((HostError, 2), (InputError, 2), (StepError, 0)):
        record_lock(dist, passed)
        record_lock(dist, replace(passed, error=kind("", "", remedy="")))
        assert len(locks(dist)) == left
    record_lock(dist, replace(passed, wheels=manifest.wheels[:1]))  # of a set that was replaced
    assert locks(dist) == []
    record_lock(dist, passed)
    assert "--require-hashes" in install_hint(dist)
    build(tmp_path)
    assert locks(dist) == [] and "--require-hashes" not in install_hint(dist)


def test_a_lock_without_nvidias_packages_is_not_advised_and_replaces_no_full_one(tmp_path):
    dist, manifest = build(tmp_path)
    on_gpu = Verdict(None, (), manifest.wheels, environment=replace(PASSED, backend="gpu"))
    on_cpu = replace(on_gpu, environment=replace(PASSED, lacks_nvidia=True))
    record_lock(dist, on_cpu)
    assert len(locks(dist)) == 2 and f"-r {dist}/requirements.txt" in install_hint(dist)
    for verdict in (on_gpu, on_cpu):
        record_lock(dist, verdict)
        assert all("on the GPU" in text for text in locks(dist))


def test_the_users_own_lock_and_constraints_are_kept(tmp_path):
    dist, manifest = build(tmp_path)
    (dist / "pylock.toml").write_text("mine")
    record_lock(dist, Verdict(None, (), manifest.wheels, environment=PASSED))
    build(tmp_path)
    assert locks(dist) == ["mine"]
    (dist / "constraints.txt").write_text("mine")
    with pytest.raises(InputError, match="not written by jaxkiln"):
        build(tmp_path)
