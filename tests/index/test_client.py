"""Index settings, logins and downloads, checked against pip and uv."""

import base64
import gzip
import hashlib
import io
import os
import re
import ssl
import subprocess
import sys
import zipfile
from types import SimpleNamespace

import pytest
import trustme
import uv

from jaxkiln.index import published
from jaxkiln.index.client import Index
from jaxkiln.index.settings import IndexSettings, read_settings
from jaxkiln.model.checkout import Checkout
from jaxkiln.model.machine import Python
from jaxkiln.util.errors import HostError, InputError, StepError
from jaxkiln.util.http import read_page
from tests.support.file_server import FileServer, answer
from tests.support.made_wheels import make_wheel
from tests.support.project import write_script

CONTENT = gzip.compress(b"an archive")
SHA256 = hashlib.sha256(CONTENT).hexdigest()
JAX, PYTHON = Checkout("1.0", "1.0", "0.9"), Python("3.11")
PLAIN = "jaxlib-1.0-py3-none-any.whl"


def zipped(text):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as wheel:
        wheel.writestr("jaxlib/__init__.py", text)
    return buffer.getvalue()


WHEEL = zipped("the wheel")


def offer(server, *anchors, at="simple", content=WHEEL):
    """Each anchor is a file's name, perhaps with a fragment, then perhaps attributes."""
    page = ""
    for href, _, attributes in (anchor.partition(" ") for anchor in anchors):
        server.files[f"/{at}/jaxlib/{href.partition('#')[0]}"] = content
        page += f'<a href="{href}" {attributes}>.</a>'
    server.files[f"/{at}/jaxlib/"] = page.encode()
    return f"{server.url}/{at}"


def jaxlib(jax=JAX):
    (file,) = published.native_wheels(Index(read_settings()), ["jaxlib"], jax, PYTHON)
    return file


def logins(server):
    sent = [headers["Authorization"] for _, headers in server.requests]
    return [header and base64.b64decode(header.split()[1]).decode() for header in sent]


@pytest.fixture
def unconfigured(monkeypatch, tmp_path):
    """No settings but the test's. The proxy refuses whatever is not for this machine."""
    for name in os.environ.copy():
        if re.search(r"^(PIP|UV|SSL)_|_CA_BUNDLE|_PROXY|^NETRC", name.upper()):
            monkeypatch.delenv(name)
    (tmp_path / "work/deeper").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "work/deeper")
    with FileServer() as proxy:
        for name, value in {
            "PIP_CONFIG_FILE": os.devnull,
            "XDG_CONFIG_HOME": tmp_path / "user",
            "XDG_CONFIG_DIRS": tmp_path / "system",
            "UV_CACHE_DIR": tmp_path / "uv-cache",
            "HTTPS_PROXY": proxy.url,
            "NO_PROXY": "127.0.0.1",
        }.items():
            monkeypatch.setenv(name, str(value))
        write(tmp_path / "system/uv/uv.toml", "")
        yield monkeypatch


@pytest.fixture
def indexed(unconfigured, server):
    unconfigured.setenv("PIP_INDEX_URL", f"{server.url}/simple")
    return server


def write(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    return file


def uv_installs(folder):
    """Whether uv gets jaxlib, run as it is for a smoke test."""
    argv = ["--no-config", "pip", "install", f"--python={sys.executable}", f"--target={folder}"]
    env = os.environ | read_settings().uv_environment()
    subprocess.run([uv.find_uv_bin(), *argv, "jaxlib"], env=env, check=True)
    return (folder / "jaxlib-1.0.dist-info").is_dir()


@pytest.fixture
def real_wheel(tmp_path):
    return make_wheel(tmp_path, "jaxlib", "1.0").read_bytes()


def test_settings_come_from_uv_and_pip(unconfigured, tmp_path):
    write(tmp_path / "user/uv/uv.toml", '[[index]]\nurl = "https://uv.test"\ndefault = true')
    assert read_settings().indexes == ("https://uv.test",)
    write(tmp_path / "pip.conf", "[global]\nindex_url = https://a.test\nextra-index-url =\n /b")
    unconfigured.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    assert read_settings().indexes == ("https://a.test", "file:///b")
    unconfigured.setenv("UV_DEFAULT_INDEX", "mine=https://b.test/?a=b")
    assert read_settings().indexes[0] == "https://b.test/?a=b"
    unconfigured.setenv("PIP_INDEX_URL", "https://c.test")
    assert read_settings().uv_environment()["UV_DEFAULT_INDEX"] == "https://c.test"
    unconfigured.setenv("PIP_NO_INDEX", "1")
    assert read_settings().indexes == ()


MAIN = '[[index]]\nurl = "URL/{}"\ndefault = true\n'
EXTRA = '[[index]]\nname = "{0}"\nurl = "URL/{0}"\n'
SYSTEM, USER, FOLDER = "system/uv/uv.toml", "user/uv/uv.toml", "work/uv.toml"
PROJECT = "work/deeper/pyproject.toml"


@pytest.mark.parametrize(
    "files",
    [
        {SYSTEM: MAIN.format("a")},
        {SYSTEM: MAIN.format("a"), USER: 'index-url = "URL/b"'},
        {SYSTEM: MAIN.format("a"), USER: '[pip]\nindex-url = "URL/b"'},
        {USER: MAIN.format("a"), FOLDER: MAIN.format("b"), PROJECT: '[project]\nname = "x"'},
        {FOLDER: EXTRA.format("a"), PROJECT: '[tool.uv]\nindex-url = "URL/b"'},
        {SYSTEM: MAIN.format("a") + EXTRA.format("b"), FOLDER: EXTRA.format("c")},
        {USER: MAIN.format("a") + EXTRA.format("b") + "explicit = true"},
        {USER: 'index-url = "URL/a"\nextra-index-url = ["URL/b"]', FOLDER: EXTRA.format("c")},
        {USER: MAIN.format("a"), FOLDER: 'no-index = true\nfind-links = ["URL/flat"]'},
    ],
)
def test_we_ask_the_indexes_that_uv_asks(unconfigured, server, tmp_path, files):
    for name, text in files.items():
        write(tmp_path / name, text.replace("URL", server.url))
    server.files["/flat"] = b""
    server.faults["/flat"].append(answer(200, **{"Content-Type": "text/html"}))
    argv = ["pip", "install", "--dry-run", f"--python={sys.executable}", "--target=t", "jaxlib"]
    subprocess.run([uv.find_uv_bin(), *argv], capture_output=True)
    by_uv = [path for path, _ in server.requests]
    server.requests.clear()
    assert Index(read_settings()).links("jaxlib") == []
    assert [path for path, _ in server.requests] == by_uv != []


def test_we_take_the_index_that_pip_takes(unconfigured, tmp_path):
    write(tmp_path / "system/pip/pip.conf", "[install]\nindex-url = file:///system")
    write(tmp_path / "user/pip/pip.conf", "[global]\nindex-url = file:///user")
    unconfigured.delenv("PIP_CONFIG_FILE")
    said = subprocess.check_output([sys.executable, "-m", "pip", "install", "-h"], text=True)
    assert "file:///system" in said and read_settings().indexes[0] == "file:///system"


def test_an_index_of_uvs_that_has_the_project_hides_the_others(unconfigured, server):
    unconfigured.setenv("UV_DEFAULT_INDEX", offer(server, PLAIN))
    unconfigured.setenv("UV_INDEX", offer(server, "jaxlib-0.9-py3-none-any.whl", at="mine"))
    assert jaxlib().name.startswith("jaxlib-0.9-")
    unconfigured.setenv("UV_INDEX_STRATEGY", "unsafe-best-match")
    assert jaxlib().name == PLAIN


@pytest.mark.parametrize(
    ("failing", "other"),
    [("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL"), ("PIP_EXTRA_INDEX_URL", "PIP_INDEX_URL")],
)
def test_an_index_that_refuses_us_is_not_skipped(unconfigured, server, failing, other):
    unconfigured.setenv(other, offer(server, PLAIN))
    unconfigured.setenv(failing, f"{server.url}/private")
    server.faults["/private/jaxlib/"].append(answer(401))
    with pytest.raises(HostError, match=r"/private/jaxlib/.*401"):
        jaxlib()


def test_an_extra_index_may_answer_403_for_what_it_lacks(indexed, unconfigured):
    offer(indexed, PLAIN)
    unconfigured.setenv("PIP_EXTRA_INDEX_URL", f"{indexed.url}/s3")
    indexed.faults["/s3/jaxlib/"].append(answer(403))
    assert jaxlib().name == PLAIN


@pytest.mark.parametrize(
    "files", ["null", "[1]", '[{"url": 1}]', '[{"url": "a.whl", "hashes": {"md5": 1}}]', "["]
)
def test_a_malformed_list_of_files_is_a_clear_error(indexed, files):
    indexed.files["/simple/jaxlib/"] = f'{{"files": {files}}}'.encode()
    with pytest.raises(HostError, match="/simple/jaxlib/ is not a valid list"):
        jaxlib()


@pytest.mark.parametrize(
    ("worse", "better"),
    [
        ("jaxlib-1.0-2-py3-none-any.whl data-yanked", PLAIN),
        ("jaxlib-1.0-9-py3-none-any.whl", "jaxlib-1.0-10-py3-none-any.whl"),
        ("jaxlib-1.0-2-py3-none-any.whl", "jaxlib-1.0-py311-none-any.whl"),
        ('jaxlib-1.0-2-py3-none-any.whl data-requires-python="&gt;=3.12"', PLAIN),
    ],
)
def test_the_wheel_is_the_one_that_pip_prefers(indexed, worse, better):
    offer(indexed, worse, better, worse)
    assert jaxlib().name == better


def test_a_cached_wheel_is_not_used_once_it_is_known_to_be_yanked(indexed):
    offer(indexed, rebuilt := "jaxlib-1.0-2-py3-none-any.whl", PLAIN)
    assert jaxlib().name == rebuilt
    offer(indexed, f"{rebuilt} data-yanked", PLAIN)
    assert jaxlib(Checkout("1.1", "1.1", "1.0")).name == PLAIN
    indexed.files.clear()
    assert jaxlib().name == PLAIN


@pytest.mark.parametrize(
    ("algorithm", "bad"),
    [
        ("md5", zipped("another")),
        ("sha512", zipped("another")),
        (None, WHEEL[:-30]),
        (None, WHEEL.replace(b"the wheel", b"the whale")),
    ],
    ids=["md5", "sha512", "cut", "spoilt"],
)
def test_a_bad_wheel_is_refused_and_not_kept(indexed, tmp_path, algorithm, bad):
    fragment = f"#{algorithm}={hashlib.new(algorithm, WHEEL).hexdigest()}" if algorithm else ""
    offer(indexed, PLAIN + fragment, content=bad)
    with pytest.raises(StepError, match=algorithm or "damaged"):
        jaxlib()
    assert not any(tmp_path.glob("home/downloads/*/*.whl"))
    offer(indexed, PLAIN + fragment)
    assert jaxlib().read_bytes() == WHEEL


@pytest.mark.parametrize("stored", [WHEEL, WHEEL[:-30]], ids=["sound", "cut"])
def test_a_download_cached_by_an_older_jaxkiln_is_used_if_intact(indexed, tmp_path, stored):
    url = offer(indexed, PLAIN)
    folder = tmp_path / "home/downloads" / hashlib.sha256(url.encode()).hexdigest()[:12]
    write(folder / f"{PLAIN}.sha256", hashlib.sha256(stored).hexdigest())
    (folder / PLAIN).write_bytes(stored)
    assert jaxlib().read_bytes() == WHEEL
    assert bool(indexed.requests) == (stored != WHEEL)


def test_an_archive_may_be_labelled_gzip_but_not_cut_short(indexed):
    indexed.files["/simple/jax/"] = b'<base href="/files/"><a href="jax-1.0.tar.gz">.</a>'
    indexed.faults["/files/jax-1.0.tar.gz"] += [
        answer(200, CONTENT[:-5]),
        answer(200, CONTENT, **{"Content-Encoding": "gzip"}),
    ]
    link = published.source_archive(index := Index(read_settings()), "1.0")
    with pytest.raises(StepError, match="cut short"):
        index.fetch(link)
    assert index.fetch(link)[1] == SHA256


def test_an_outage_of_five_seconds_is_waited_out(indexed, monkeypatch):
    offer(indexed, PLAIN)
    pauses = []
    monkeypatch.setattr("jaxkiln.util.http.time", SimpleNamespace(sleep=pauses.append))

    def down_at_first(request):
        return request.answer(503) if sum(pauses) < 5 else request.serve()

    indexed.faults["/simple/jaxlib/"] += [down_at_first] * 20
    assert jaxlib().name == PLAIN and sum(pauses) >= 5


@pytest.mark.parametrize(
    ("login", "sent"), [("me:p%23w@", "me:p#w"), ("token@", "token:"), ("", "net:rc")]
)
def test_a_login_in_the_url_overrides_netrc(unconfigured, server, tmp_path, login, sent):
    host = "elsewhere.test" if login == "token@" else "127.0.0.1"
    netrc = write(tmp_path / "netrc", f"machine {host} login net password rc")
    unconfigured.setenv("NETRC", str(netrc))
    unconfigured.setenv("PIP_INDEX_URL", url := offer(server, PLAIN).replace("//", f"//{login}"))
    jaxlib()
    read_page(url)  # as for a mirror or a shared store
    assert logins(server) == [sent] * 3


def test_a_login_goes_to_no_other_server(unconfigured, server):
    with FileServer() as other:
        other.files[f"/{PLAIN}"] = WHEEL
        url = offer(server, f"{other.url}/{PLAIN}")
        unconfigured.setenv("PIP_INDEX_URL", url.replace("//", "//me:pw@"))
        jaxlib()
    assert (logins(server), logins(other)) == (["me:pw"], [None])


def demand_login(server, login):
    def guarded(request):
        if request.headers["Authorization"] != f"Basic {base64.b64encode(login).decode()}":
            return request.answer(401)
        return request.serve()

    for path in server.files:
        server.faults[path] += [guarded] * 20


def test_uvs_variables_log_in_to_a_named_index(unconfigured, server, tmp_path, real_wheel):
    url = offer(server, PLAIN, content=real_wheel)
    write(tmp_path / FOLDER, f'[[index]]\nname = "our-own"\nurl = "{url}"\ndefault = true')
    unconfigured.setenv("UV_INDEX_OUR_OWN_USERNAME", "me")
    unconfigured.setenv("UV_INDEX_OUR_OWN_PASSWORD", "p#w/@ ?")
    demand_login(server, b"me:p#w/@ ?")
    assert jaxlib().name == PLAIN and uv_installs(tmp_path / "site")


def test_the_keyring_gives_the_password(unconfigured, server, tmp_path, real_wheel):
    (folder := tmp_path / "bin").mkdir()
    write_script(folder / "keyring", 'case "$*" in *creds*) echo me;; esac; echo pw')
    unconfigured.setenv("PATH", str(folder), prepend=os.pathsep)
    url = offer(server, PLAIN, content=real_wheel)
    unconfigured.setenv("PIP_INDEX_URL", url.replace("//", "//me@"))
    demand_login(server, b"me:pw")
    assert jaxlib().name == PLAIN and uv_installs(tmp_path / "site")


def test_pips_proxy_is_used(unconfigured, server, tmp_path, closed_port, real_wheel):
    offer(server, PLAIN, content=real_wheel)
    unconfigured.setenv("PIP_INDEX_URL", f"http://127.0.0.1:{closed_port}/simple")
    unconfigured.setenv("PIP_PROXY", server.url.removeprefix("http://"))
    assert jaxlib().name == PLAIN and uv_installs(tmp_path / "site")


def test_the_systems_cas_and_a_client_certificate(unconfigured, tmp_path, real_wheel):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    authority.issue_cert("me.test").private_key_and_cert_chain_pem.write_to_path("me.pem")
    unconfigured.setenv("PIP_CLIENT_CERT", "me.pem")
    with FileServer(context) as server:
        unconfigured.setenv("PIP_INDEX_URL", offer(server, PLAIN, content=real_wheel))
        with pytest.raises(HostError, match="CERTIFICATE_VERIFY_FAILED"):
            jaxlib()
        with unconfigured.context() as meanwhile, pytest.warns(match="Unverified HTTPS"):
            meanwhile.setenv("PIP_TRUSTED_HOST", "127.0.0.1")
            assert len(Index(read_settings()).links("jaxlib")) == 1
        # OpenSSL finds a CA in the system's folder by a hash of its name.
        pem = write(tmp_path / "certs/ca.pem", authority.cert_pem.bytes().decode())
        subprocess.run(["openssl", "rehash", pem.parent], check=True)
        unconfigured.setenv("SSL_CERT_DIR", str(pem.parent))
        assert jaxlib().name == PLAIN and uv_installs(tmp_path / "site")


def test_a_build_uses_the_configured_index_and_no_other(unconfigured, project, httpserver):
    httpserver.expect_request("/simple/jax/").respond_with_data("", status=403)
    project.env |= {"PIP_CONFIG_FILE": os.devnull, "PIP_INDEX_URL": httpserver.url_for("/simple")}
    assert "403" in project.refused(3, "download-failed", "build", "--profile=quick")


@pytest.mark.parametrize("form", ["html", "json"])
def test_listing_and_fetching_with_a_password(httpserver, form):
    login = {"Authorization": "Basic " + base64.b64encode(b"me:secret").decode()}
    page = httpserver.expect_request("/simple/jax/", headers=login)
    if form == "html":
        link = f"{httpserver.url_for('/files/jax-1.0.tar.gz')}#sha256={SHA256}"
        page.respond_with_data(
            f'<a href="{link}">.</a><a href="jax-2.0.tar.gz" data-yanked>.</a>'
            '<a href="jax-3.0.tar.gz" data-requires-python="&gt;=3.12">.</a>'
        )
    else:
        url = "../../files/jax-1.0.tar.gz"
        files = [
            {"filename": "jax-1.0.tar.gz", "url": url, "hashes": {"sha256": SHA256}},
            {"filename": "jax-2.0.tar.gz", "url": "jax-2.0.tar.gz", "yanked": "broken"},
            {"filename": "jax-3.0.tar.gz", "url": "jax-3.0.tar.gz", "requires-python": ">=3.12"},
        ]
        page.respond_with_json({"files": files})
    file = "/files/jax-1.0.tar.gz"
    httpserver.expect_oneshot_request(file).respond_with_data("busy", status=503)
    httpserver.expect_oneshot_request(file).respond_with_data("another file")
    httpserver.expect_request(file, headers=login).respond_with_data(CONTENT)
    index = Index(IndexSettings((httpserver.url_for("/simple").replace("//", "//me:secret@"),)))

    newest = [published.newest_release(index, Python(version)) for version in ("3.11", "3.12")]
    assert newest == ["1.0", "3.0"]
    link = published.source_archive(index, "1.0")
    with pytest.raises(StepError, match="was expected") as caught:
        index.fetch(link)
    assert "secret" not in str(caught.value) and index.cached() == []
    cached, _ = index.fetch(link)
    cached.write_bytes(b"damaged")
    assert published.cached_archive(index, "1.0") is None
    assert index.fetch(link)[0].read_bytes() == CONTENT


def test_an_index_that_is_down_is_not_an_unknown_release(closed_port):
    index = Index(IndexSettings((f"http://127.0.0.1:{closed_port}/simple",), retries=1))
    with pytest.raises(HostError, match="Connection refused"):
        published.source_archive(index, "1.0")


def test_native_wheels_are_taken_at_one_version_that_jax_accepts(tmp_path):
    for name in ("jaxlib-0.5.0", "jaxlib-0.5.1", "jaxlib-0.5.2+mine", "jaxlib-0.5.3", "plug-0.5.0"):
        (tmp_path / f"{name}-py3-none-any.whl").write_bytes(WHEEL)
    (tmp_path / "jaxlib-0.5.2-cp39-cp39-win_amd64.whl").touch()
    index = Index(IndexSettings((), find_links=(tmp_path.as_uri(),)))

    def versions(*names, oldest="0.5.0"):
        jax = Checkout("0.5.2", "0.5.2", oldest)
        return [
            w.name.split("-")[1] for w in published.native_wheels(index, names, jax, Python("3.11"))
        ]

    assert versions("jaxlib") == ["0.5.1"]
    assert versions("jaxlib", "plug") == ["0.5.0", "0.5.0"]
    with pytest.raises(InputError, match="no plug"):
        versions("jaxlib", "plug", oldest="0.5.1")


def test_the_newest_fix_that_both_plugins_have_is_taken(tmp_path):
    offered = {"jaxlib": [""], "plug": ["", ".post1", ".post2"], "pjrt": ["", ".post1"]}
    for name, endings in offered.items():
        for ending in endings:
            (tmp_path / f"{name}-0.9.1{ending}-py3-none-any.whl").write_bytes(WHEEL)
    index = Index(IndexSettings((), find_links=(tmp_path.as_uri(),)))
    jax = Checkout("0.9.1", "0.9.1", "0.9.1")
    wheels = published.native_wheels(index, list(offered), jax, Python("3.11"))
    assert [w.name.split("-")[1] for w in wheels] == ["0.9.1", "0.9.1.post1", "0.9.1.post1"]
