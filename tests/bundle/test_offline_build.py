"""bundle, and building from one without a network."""

import hashlib
import io
import json
import shutil
import tarfile
from pathlib import Path

import pytest

from jaxkiln.bundle.archive import unpack
from jaxkiln.util.errors import InputError
from tests import rig
from tests.miniature import git
from tests.miniature.history import XLA_COMMIT
from tests.support.namespaces import without_network
from tests.support.nvidia.files import archive, toolkit_archives
from tests.support.project import FOUR, XLA_LEVEL, origins


def go_offline(project):
    """Another machine: nothing of this one's home, profiles, patches or package caches."""
    for folder in (project.home, project.root / "configs", project.patches):
        shutil.rmtree(folder)
    kept = {k: v for k, v in project.env.items() if not k.startswith(("JAXKILN_", "PIP_FIND"))}
    project.env = kept | {
        "JAXKILN_HOME": str(project.home),
        "UV_CACHE_DIR": str(project.folder / "uv"),
    }
    return without_network(project)


def test_a_source_build_runs_offline_from_a_bundle(forked, fork, upstream, server):
    path, pin = f"/{XLA_COMMIT}.tar.gz", "third_party/xla/workspace.bzl"
    server.files[path] = (upstream.path.parent / path[1:]).read_bytes()
    server.files["/summed.tar.xz"] = archive({"BUILD": "", "a.bzl": "A = 1"})
    (unsummed := forked.folder / "b.tar.xz").write_bytes(archive({"BUILD": "", "b.bzl": "B = 1"}))
    sha256 = hashlib.sha256(server.files["/summed.tar.xz"]).hexdigest()
    workspace = (
        git(fork.path, "show", "HEAD:WORKSPACE")
        + f"""
load("@bazel_tools//tools/build_defs/repo:http.bzl", "http_archive")
http_archive(name = "summed", url = "{server.url}/summed.tar.xz",
    sha256 = "{sha256}", strip_prefix = "top")
http_archive(name = "unsummed", url = "{unsummed.as_uri()}", strip_prefix = "top")
load("@summed//:a.bzl", "A")
load("@unsummed//:b.bzl", "B")
"""
    )
    moved = git(fork.path, "show", f"HEAD:{pin}").replace(upstream.path.parent.as_uri(), server.url)
    commit = fork.commit({"WORKSPACE": workspace, pin: moved})
    forked.add_patch("four.patch", FOUR)
    forked.add_patch("xla/level.patch", XLA_LEVEL)
    del forked.env["JAXKILN_CPU"]
    server.files |= toolkit_archives(f'#!/bin/sh\nexec {rig.COMPILERS}/bin/nvcc "$@"\n', "9.5.0")
    forked.invoke("fetch", "--method=redist", f"--mirror={server.url}")
    settings = ("--toolkit=local", "--compute=8.6", "--bazel-options=--remote_header=Key=t0ken")
    file = forked.invoke("bundle", *settings, "--system-cuda")["bundle"]
    assert b"t0ken" not in Path(file).read_bytes()

    shutil.rmtree(fork.path)
    unsummed.unlink()
    with go_offline(forked):
        forked.env["PATH"] = forked.env["PATH"].replace(f"{rig.LAUNCHERS}:", "")
        forked.invoke("install", f"--bundle={file}", "--method=redist", "--yes")
        result = forked.invoke("build", f"--bundle={file}")
    assert (result["commit"], result["source"]) == (commit, None)
    assert origins(result) == ["built"] * 3 and result["cuda"]["compute"] == ["sm_86"]
    python = forked.pip_install(forked.folder / "venv", "--no-index", *forked.dist.glob("*.whl"))
    assert forked.evaluate(
        python, "[jax.xla_level(), __import__('jax.constants').constants.FOUR]"
    ) == [3, 44]


@pytest.mark.slow
def test_real_jax_builds_and_passes_its_smoke_test(project):
    file = project.folder / "quick.tar"
    project.invoke("bundle", "--profile=quick", f"--out={file}")
    with go_offline(project):
        project.invoke("build", f"--bundle={file}")
        assert project.invoke("verify")["passed"]


def test_a_file_that_is_no_bundle_is_neither_read_nor_overwritten(project):
    file = project.folder / "thesis.txt"
    file.write_text("years of work")
    project.refused(2, "bad-setting", "bundle", f"--out={file}")
    project.refused(2, "bad-bundle", "build", f"--bundle={file}")
    project.refused(2, "bad-bundle", "build", "--bundle=absent.tar")
    assert file.read_text() == "years of work"


@pytest.mark.parametrize(
    ("listed", "members", "says"),
    [
        ({"a": b"1"}, {"a": b"2"}, "damaged"),
        ({"a": b"1", "b": b"2"}, {"a": b"1"}, "missing"),
        ({"a": b"1"}, {"../canary": b"1"}, "does not list"),
        ({"x/../../../../canary": b"1"}, {"x/../../../../canary": b"1"}, "stays in its folder"),
        ({"/canary": b"1"}, {}, "stays in its folder"),
    ],
)
def test_a_bundle_that_differs_from_its_index_is_refused(tmp_path, listed, members, says):
    files = {name: hashlib.sha256(content).hexdigest() for name, content in listed.items()}
    index = {
        "format": 1,
        "jaxkiln": "1",
        "profile": "p",
        "settings": {},
        "source": "",
        "files": files,
    }
    with tarfile.open(tmp_path / "bad.tar", "w") as tar:
        for name, content in {"bundle.json": json.dumps(index).encode(), **members}.items():
            (member := tarfile.TarInfo(name)).size = len(content)
            tar.addfile(member, io.BytesIO(content))
    with pytest.raises(InputError, match=says):
        unpack(tmp_path / "bad.tar")
    assert [
        file.name for file in tmp_path.rglob("*") if file.is_file() and ".busy" not in file.name
    ] == ["bad.tar"]
