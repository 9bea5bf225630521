import base64
import hashlib
import os

import pytest

from jaxkiln.base.checkout import Checkout
from jaxkiln.base.errors import HostError, InputError, StepError
from jaxkiln.base.model import Python
from jaxkiln.steps.index import published
from jaxkiln.steps.index.settings import IndexSettings, read_settings
from jaxkiln.steps.index.simple import Index

CONTENT = b"an archive"
SHA256 = hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture
def unconfigured(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))
    return monkeypatch


def test_settings_come_from_uv_and_pip(unconfigured, tmp_path):
    (tmp_path / "uv.toml").write_text('[[index]]\nurl = "https://uv.test"\ndefault = true')
    assert read_settings().indexes == ("https://uv.test",)
    (tmp_path / "pip.conf").write_text(
        "[global]\nindex_url = https://a.test\nextra-index-url =\n /b"
    )
    unconfigured.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    assert read_settings().indexes == ("https://a.test", "file:///b")
    unconfigured.setenv("PIP_INDEX_URL", "https://c.test")
    assert read_settings().uv_environment()["UV_DEFAULT_INDEX"] == "https://c.test"
    unconfigured.setenv("PIP_NO_INDEX", "1")
    assert read_settings().indexes == ()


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
            {"filename": "jax-2.0.tar.gz", "url": "x", "yanked": "broken"},
            {"filename": "jax-3.0.tar.gz", "url": "x", "requires-python": ">=3.12"},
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
    index = Index(IndexSettings((f"http://127.0.0.1:{closed_port}/simple",)))
    with pytest.raises(HostError, match="Connection refused"):
        published.source_archive(index, "1.0")


def test_native_wheels_are_taken_at_one_version_that_jax_accepts(tmp_path):
    for name in ("jaxlib-0.5.0", "jaxlib-0.5.1", "jaxlib-0.5.2+mine", "jaxlib-0.5.3", "plug-0.5.0"):
        (tmp_path / f"{name}-py3-none-any.whl").touch()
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
            (tmp_path / f"{name}-0.9.1{ending}-py3-none-any.whl").touch()
    index = Index(IndexSettings((), find_links=(tmp_path.as_uri(),)))
    jax = Checkout("0.9.1", "0.9.1", "0.9.1")
    wheels = published.native_wheels(index, list(offered), jax, Python("3.11"))
    assert [w.name.split("-")[1] for w in wheels] == ["0.9.1", "0.9.1.post1", "0.9.1.post1"]
