"""fetch, against a real HTTP server."""

import hashlib
import json
import os
import pty
import shutil
import ssl
import subprocess
import threading
import time
import tomllib
from contextlib import suppress
from pathlib import Path

import pytest
import trustme

from tests.support.file_server import FileServer, answer, cut_after, held_after
from tests.support.nvidia import files
from tests.support.nvidia.files import CUDA_DEB, CUDA_MANIFEST, CUDNN_DEB, MD5_LIST
from tests.support.project import BIN

NVIDIA = "https://developer.download.nvidia.com"
CUDA, CUDNN = ("fetch", "--cuda=12.4.0"), ("fetch", "--cudnn=9.5.1")
DEB = files.plain_deb()
SHA256 = hashlib.sha256(DEB).hexdigest()
MEGABYTE = 1 << 20


@pytest.fixture(autouse=True)
def mirror(project, server):
    server.files |= {CUDA_DEB: DEB, CUDNN_DEB: DEB, MD5_LIST: files.md5_list({CUDA_DEB: DEB})}
    project.env |= {"JAXKILN_MIRROR": server.url, "JAXKILN_DISTRO": "debian12"}


def fetched(project, *args):
    (file,) = project.invoke(*args)["files"]
    assert (Path(file["path"]).read_bytes(), file["sha256"]) == (DEB, SHA256)
    return file


def in_cache(project):
    return [file.name for file in project.home.rglob("*.deb")]


def wait_for_part(project, size):
    deadline = time.monotonic() + 60
    while not any(file.stat().st_size == size for file in project.home.rglob("*.part")):
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_dry_run_names_the_files_and_asks_no_server(project, server):
    def urls(*flags):
        return [file["url"] for file in project.invoke("fetch", "--dry-run", *flags)["files"]]

    assert urls("--cuda=v12.4", "--cudnn=9.5.1.17") == [
        server.url + CUDA_DEB,
        server.url + CUDNN_DEB,
    ]
    assert "12.4 is taken as 12.4.0" in project.said
    assert urls("--cuda=12.4.0", "--mirror=http://me:secret@host:81/") == [
        f"http://host:81{CUDA_DEB}"
    ]
    del project.env["JAXKILN_MIRROR"]
    assert urls() == [NVIDIA + CUDA_DEB, NVIDIA + CUDNN_DEB.replace("9.5.1", "9.5.0")]
    assert urls("--cuda=12.4.0", "--method=redist") == [NVIDIA + CUDA_MANIFEST]
    assert server.requests == [] and not project.home.exists()


@pytest.mark.parametrize(
    "flags",
    [
        ["--cuda=12.7"],
        ["--cuda=13.0", "--cudnn=9.5.1"],
        ["--distro=arch1"],
        ["--distro=ubuntu22"],
        ["--method=rpm"],
        ["--mirror=mirror.example.com"],
        ["--cuda=11.2", "--method=redist"],
        ["--profile=cpu"],
    ],
    ids=" ".join,
)
def test_bad_flags_are_refused_before_any_request(project, server, flags):
    assert project.invoke("fetch", *flags, code=2)["error"]["remedy"] and server.requests == []


def test_a_file_is_checked_against_its_md5_and_then_needs_no_server(project, server):
    file = fetched(project, *CUDA)
    assert (file["url"], file["verified"]) == (server.url + CUDA_DEB, "md5")
    server.requests.clear()
    assert fetched(project, *CUDA) == file and server.requests == []
    Path(file["path"]).write_bytes(DEB[:-1] + b"!")
    assert fetched(project, *CUDA) == file


def test_a_file_with_a_wrong_md5_is_not_cached(project, server):
    server.files[CUDA_DEB] = files.plain_deb(seed=1)
    project.refused(1, "checksum-mismatch", *CUDA)
    assert in_cache(project) == [] and not list(project.home.rglob("*.part"))


def test_without_a_published_checksum_the_lock_is_used(project, server, upstream):
    lock = project.root / "configs/default.lock"
    pinned = tomllib.loads(lock.read_text())
    assert fetched(project, *CUDNN)["verified"] == "structure"
    assert "no published checksum" in project.said
    downloads = {CUDNN_DEB.rpartition("/")[2]: SHA256}
    assert tomllib.loads(lock.read_text()) == pinned | {"downloads": downloads}
    project.invoke("pin", f"--source={upstream.path}", "--ref=main")
    assert tomllib.loads(lock.read_text())["downloads"] == downloads

    shutil.rmtree(project.home)
    assert fetched(project, *CUDNN)["verified"] == "lock"
    shutil.rmtree(project.home)
    server.files[CUDNN_DEB] = files.plain_deb(seed=1)
    assert SHA256 in project.refused(1, "checksum-mismatch", *CUDNN) and in_cache(project) == []


def test_a_lock_written_by_fetch_can_be_pinned_later(mini, upstream):
    profile = f'ref = "main"\ncuda = "12.4.0"\nsource = "{upstream.path}"'
    (mini.root / "configs/lab.toml").write_text(profile)
    del mini.env["JAXKILN_SOURCE"]
    fetched(mini, *CUDNN, "--profile=lab")
    commit = mini.invoke("patch", "--profile=lab")["commit"]
    lock = tomllib.loads((mini.root / "configs/lab.lock").read_text())
    assert (lock["commit"], [*lock["downloads"].values()]) == (commit, [SHA256])


@pytest.mark.parametrize(
    ("fault", "says"),
    [
        (answer(200, b"\n<!DOCTYPE html><title>Sign in</title>"), "web page"),
        (answer(200, b"Access denied"), "not a .deb"),
        (answer(200, DEB[:MEGABYTE]), "cut short"),
        (answer(200, DEB[:MEGABYTE], **{"Content-Length": None}), "cut short"),
        (answer(200), "not a .deb"),
    ],
    ids=["html", "text", "truncated", "closed-early", "empty"],
)
def test_a_bad_download_never_enters_the_cache(project, server, fault, says):
    server.faults[CUDNN_DEB].append(fault)
    assert says in project.refused(1, "bad-download", *CUDNN)
    assert in_cache(project) == []
    assert "downloads" not in (project.root / "configs/default.lock").read_text()
    fetched(project, *CUDNN)


def test_a_cut_connection_is_resumed_as_long_as_it_gets_further(project, server):
    server.faults[CUDA_DEB] += [cut_after(100_000)] * 6 + [answer(503), answer(429)]
    fetched(project, *CUDA)
    resumed = [f"bytes={count}00000-" for count in (1, 2, 3, 4, 5, 6, 6, 6)]
    assert server.asked(CUDA_DEB) == [None, *resumed]


def test_a_server_that_ignores_ranges(project, server):
    server.ranges = False
    server.faults[CUDA_DEB] += [cut_after(MEGABYTE)] * 4
    project.refused(3, "download-failed", *CUDA)
    assert in_cache(project) == []
    fetched(project, *CUDA)


@pytest.mark.parametrize("meanwhile", ["nothing", "the file changed", "the part was damaged"])
def test_a_killed_fetch_is_resumed(project, server, meanwhile):
    if meanwhile == "the file changed":
        server.files[CUDA_DEB] = files.plain_deb(seed=1)
    server.faults[CUDA_DEB].append(held_after(MEGABYTE, release := threading.Event()))
    with project.start(*CUDA) as first:
        wait_for_part(project, MEGABYTE)
        first.kill()
    release.set()
    assert in_cache(project) == []
    server.files[CUDA_DEB] = DEB
    if meanwhile == "the part was damaged":
        next(project.home.rglob("*.part")).write_bytes(bytes(MEGABYTE))
    fetched(project, *CUDA)
    again = [None] * (meanwhile == "the part was damaged")
    assert server.asked(CUDA_DEB) == [None, f"bytes={MEGABYTE}-", *again]


def test_two_fetches_at_once_download_once(project, server):
    server.faults[CUDA_DEB].append(held_after(MEGABYTE, release := threading.Event()))
    with project.start(*CUDA, "--json") as first:
        wait_for_part(project, MEGABYTE)
        with project.start(*CUDA, "--json") as second:
            assert "Waiting" in second.stderr.readline()
            release.set()
            results = [json.loads(run.communicate()[0])["files"] for run in (first, second)]
    assert results[0] == results[1] and server.asked(CUDA_DEB) == [None]


def test_the_free_space_is_checked_first(project, server):
    server.faults[CUDA_DEB].append(answer(200, b"!<arch>", **{"Content-Length": str(10**17)}))
    assert "TB" in project.refused(3, "disk-full", *CUDA)
    server.files |= files.toolkit_archives()
    server.files[CUDA_MANIFEST] = server.files[CUDA_MANIFEST].replace(
        b'"size": "', b'"size": "9000000000000'
    )
    project.refused(3, "disk-full", *CUDA, "--method=redist")
    assert not any(url.endswith(".xz") for url, _ in server.requests)


def test_a_redirect_to_another_server(project, server):
    with FileServer() as other:
        other.files["/elsewhere"] = DEB
        other.faults["/elsewhere"].append(cut_after(MEGABYTE))
        server.faults[CUDA_DEB] += [answer(301, Location=f"{other.url}/elsewhere")] * 2
        fetched(project, *CUDA)
        assert other.asked("/elsewhere") == [None, f"bytes={MEGABYTE}-"]


def test_a_proxy_is_used(project, server, closed_port):
    behind = f"http://127.0.0.1:{closed_port}"
    project.env = {k: v for k, v in project.env.items() if not k.lower().endswith("_proxy")}
    project.env["HTTP_PROXY"] = server.url.replace("//", "//me:secret@")
    fetched(project, *CUDA, f"--mirror={behind}")
    url, headers = server.requests[-1]
    assert url == behind + CUDA_DEB and headers["Proxy-Authorization"]
    project.env["HTTP_PROXY"] = behind.replace("//", "//me:secret@")
    assert "proxy" in project.refused(3, "download-failed", *CUDNN)
    assert "secret" not in project.said


@pytest.mark.parametrize("variable", ["REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"])
def test_a_custom_certificate_authority(project, server, variable):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(bundle := project.folder / "ca.pem")
    project.env = {k: v for k, v in project.env.items() if not k.endswith("_CA_BUNDLE")}
    with FileServer(context) as secure:
        secure.files = server.files
        project.refused(3, "tls-certificate-untrusted", *CUDA, f"--mirror={secure.url}")
        project.env[variable] = str(bundle)
        fetched(project, *CUDA, f"--mirror={secure.url}")


def test_a_terminal_gets_a_progress_bar(project):
    ours, theirs = pty.openpty()
    env = project.env | {"TERM": "xterm", "COLUMNS": "160", "LC_ALL": "C.UTF-8"}
    with subprocess.Popen([BIN / "invoke", *CUDA], cwd=project.root, env=env, stderr=theirs):
        os.close(theirs)
        shown = b""
        with suppress(OSError):
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    assert "━" in shown.decode() and "3.15 MB of 3.15 MB" in shown.decode()


def test_a_missing_installer_names_the_distributions_that_have_one(project):
    message = project.refused(3, "download-failed", *CUDA, "--distro=ubuntu2404")
    assert message.endswith("installers for debian12.")


def test_a_release_newer_than_our_tables_is_named_by_its_md5_list(project, server):
    path = CUDA_DEB.replace("12.4.0", "12.4.9").replace("550.54.14", "550.99.01")
    server.files |= {path: DEB, MD5_LIST.replace("12.4.0", "12.4.9"): files.md5_list({path: DEB})}
    assert fetched(project, "fetch", "--cuda=12.4.9")["url"] == server.url + path
    assert "not in jaxkiln's tables" in project.said


def test_archives_are_checked_against_the_manifest_and_the_driver_is_left(project, server):
    server.files |= files.toolkit_archives()
    both = (*CUDA, "--cudnn=9.5.1", "--method=redist")
    cudart = next(path for path in server.files if "cuda_cudart" in path)
    server.faults[cudart].append(answer(200, files.archive({"other": "content"})))
    project.refused(1, "checksum-mismatch", *both)

    result = project.invoke(*both)["files"]
    archives = [Path(f["path"]).name.partition("-")[0] for f in result if f["verified"] == "sha256"]
    assert archives == ["cuda_cudart", "cuda_nvcc", "cudnn"]
    assert project.invoke(*both, "--dry-run")["files"] == [{"url": f["url"]} for f in result]


def test_a_manifest_cannot_name_a_file_outside_its_folder(project, server):
    server.files |= files.toolkit_archives()
    server.files[CUDA_MANIFEST] = server.files[CUDA_MANIFEST].replace(b'"cuda_nvcc/', b'"../../')
    assert "leaves its folder" in project.refused(1, "bad-download", *CUDA, "--method=redist")
