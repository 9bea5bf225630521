"""A venv that keeps packages from the last one must equal a venv made from nothing."""

import os
import shutil

import pytest

from jaxkiln.smoke.install_set import VenvRequest, install_set
from jaxkiln.smoke.venv import site_packages
from jaxkiln.util.files import remove
from tests.smoke.test_freeze import build
from tests.support.made_wheels import make_wheel

FILES = {"dep/__init__.py": b"A = 1\n", "dep/sub/more.py": b"B = 1\n", "shared/both.py": b"dep"}


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs a set that needs `dep` from tmp_path/links, and returns its site-packages."""
    dist, manifest = build(tmp_path, cuda=None, cuda_runtime=())
    make_wheel(tmp_path / "links", "dep", "1", files=FILES)
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    settings = {"PIP_CONFIG_FILE": os.devnull, "PIP_NO_INDEX": 1, "UV_CACHE_DIR": tmp_path / "uv"}
    for name, value in {**settings, "PIP_FIND_LINKS": tmp_path / "links"}.items():
        monkeypatch.setenv(name, str(value))

    def run(*others):
        install_set(VenvRequest(dist, "cpu", tmp_path / "venv"), manifest, tmp_path / "log", others)
        return site_packages(tmp_path / "venv")

    return run


def contents(venv):
    return {
        path: path.readlink() if path.is_symlink() else path.is_dir() or path.read_bytes()
        for path in venv.rglob("*")
        if path.name != "checked-files.json"
    }


def changed_at(site):
    return [(site / name).stat().st_ctime_ns for name in FILES]


def edit_and_hide_it(site):
    before = (file := site / "dep/__init__.py").stat()
    file.write_bytes(b"A = 2\n")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def replace_by_a_link(site):
    (site / "dep/sub").symlink_to(shutil.move(site / "dep/sub", site.parents[3] / "moved"))


def add_strays(site):
    for name in ("dep/sub/stray.py", "stray.pth", "dep/__pycache__/x.pyc", "../../../bin/tool"):
        (site / name).parent.mkdir(exist_ok=True)
        (site / name).touch()
    (site / "dep/empty").mkdir()
    (site.parents[2] / "pyvenv.cfg").write_text("include-system-site-packages = true\n")


def test_whatever_was_done_to_the_last_venv_the_next_is_as_new(install, tmp_path):
    site = install()
    fresh = contents(tmp_path / "venv")
    for spoil, is_kept in [
        (lambda _: None, True),
        (add_strays, True),
        (edit_and_hide_it, False),
        (replace_by_a_link, False),
        (lambda site: (site / "dep/sub/more.py").unlink(), False),
        (lambda site: (site / "dep-1.dist-info/RECORD").write_text(""), False),
        (lambda site: (tmp_path / "link").hardlink_to(site / "dep/__init__.py"), False),
        (lambda _: (tmp_path / "venv/checked-files.json").write_text("{"), False),
    ]:
        before = changed_at(site)
        spoil(site)
        install()
        assert contents(tmp_path / "venv") == fresh
        assert (changed_at(site) == before) == is_kept
    assert (tmp_path / "moved/more.py").exists()


def test_the_index_decides_what_is_installed_and_not_the_last_venv(install, tmp_path):
    site = install()
    newer = make_wheel(tmp_path / "links", "dep", "2", files={"dep/__init__.py": b"new"})
    assert (install() / "dep/__init__.py").read_bytes() == b"new"
    remove(newer)
    assert (install() / "dep/__init__.py").read_bytes() == FILES["dep/__init__.py"]
    make_wheel(tmp_path / "links", "dep", "1", files={"dep/__init__.py": b"rebuilt"})
    assert (install() / "dep/__init__.py").read_bytes() == b"rebuilt"
    assert not (site / "dep/sub").exists()


def test_a_package_that_is_no_longer_wanted_leaves_nothing_behind(install, tmp_path):
    install()
    fresh = contents(tmp_path / "venv")
    make_wheel(tmp_path / "links", "extra", "1", files={"shared/both.py": b"extra", "x.py": b""})
    assert (install("extra") / "shared/both.py").read_bytes() == b"extra"
    install()
    assert contents(tmp_path / "venv") == fresh
