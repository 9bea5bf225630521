"""Finding and downloading Bazel, and estimating a build's remaining time."""

import hashlib
import re

import pytest

from jaxkiln.bazel.binary import download_bazel, download_place, find_bazel
from jaxkiln.bazel.watch import Meter
from jaxkiln.util.errors import HostError, StepError
from tests.support.project import write_script

PROGRAM = b"#!/bin/sh\necho bazel 6.5.0\n"


@pytest.fixture
def mirror(httpserver, monkeypatch, tmp_path):
    monkeypatch.setenv("JAXKILN_BAZEL_MIRROR", httpserver.url_for("/"))
    monkeypatch.setenv("PATH", str(tmp_path))
    checksum = f"{hashlib.sha256(PROGRAM).hexdigest()}  bazel\n"
    httpserver.expect_request(re.compile(r"/6\.5\.0/.*\.sha256")).respond_with_data(checksum)
    return httpserver.expect_request(re.compile(r"/6\.5\.0/bazel-6\.5\.0-\w+-\w+$"))


def test_bazel_is_downloaded_once(mirror):
    mirror.respond_with_data(PROGRAM)
    assert find_bazel("6.5.0", None, offline=True) is None
    assert download_bazel("6.5.0") == find_bazel("6.5.0", None, offline=True)


def test_a_download_with_another_hash_is_not_kept(mirror):
    mirror.respond_with_data(PROGRAM + b"# changed")
    with pytest.raises(StepError, match="was expected"):
        download_bazel("6.5.0")
    assert not download_place("6.5.0").exists()


def test_only_the_exact_version_will_do(tmp_path, monkeypatch):
    write_script(tmp_path / "first/bazel", "echo bazel 7.7.1")
    wanted = write_script(tmp_path / "second/bazel", "echo 'bazel 7.7.0- (@non-git)'")
    monkeypatch.setenv("PATH", f"{tmp_path}/first:{tmp_path}/second")
    assert find_bazel("7.7.0", None, offline=True) == wanted
    assert find_bazel("7.4.1", None, offline=True) is None
    with pytest.raises(HostError, match=r"is version 7\.7\.0"):
        find_bazel("7.4.1", str(wanted), offline=True)
    bazelisk = write_script(tmp_path / "first/bazelisk", "echo bazel $USE_BAZEL_VERSION")
    assert find_bazel("7.4.1", None, offline=True) == bazelisk


def test_the_estimate_follows_the_recent_rate():
    log = [
        (0, "Loading: 0 packages loaded"),
        (10, "[0 / 11,449] checking cached actions"),
        (20, "\x1b[32m[9,000 / 11,449]\x1b[0m Compiling a.cc; 3s local"),
        (1000, "[9,349 / 11,449] Compiling b.cc"),
        (1100, "[9,449 / 11,449] Compiling c.cc"),
        (3000, "INFO: Build completed successfully, 11449 total actions"),
        (3005, "INFO: Build completed successfully, 11449 total actions"),
        (3010, "[5 / 200] Compiling d.cc"),
    ]
    seen, now = [], 0
    meter = Meter(3, seen.append, lambda: now)
    for now, line in log:  # noqa: B007
        meter.read(line)
    assert (seen[0].done, seen[0].total) == (0, 0)
    assert [(p.wheel, p.done, p.elapsed, p.remaining) for p in seen[-3:]] == [
        (1, 9449, 1100, 2000),
        (1, 11449, 3000, 0),
        (2, 5, 3010, None),
    ]
