"""Publishing made wheels, for real pip and uv. tests/test_real_jax.py publishes real JAX."""

import json
import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import pytest
import uv

from jaxkiln.config.formats import read_manifest
from jaxkiln.index.client import Index
from jaxkiln.index.settings import IndexSettings
from jaxkiln.publish.pages import CATALOGUE
from jaxkiln.publish.release import add_to_index, check_index, release
from jaxkiln.publish.static_index import StaticIndex
from jaxkiln.util.errors import HostError, InputError, StepError
from jaxkiln.util.files import sha256_of
from jaxkiln.wheels.environment import Environment
from tests.stored import STORED
from tests.support.made_wheels import make_fatbin, make_wheel, write_manifest
from tests.support.project import Project, replace_in, snapshot
from tests.support.pypi_server import PASSWORD, USER, pypi_server

pytestmark = pytest.mark.xdist_group("publish")

PYTHON = "{}.{}".format(*sys.version_info)
LINUX = "linux_x86_64"
TESTED = Environment("cpu", (), lacks_nvidia=False)


def night(folder, label, *, key=None, python=PYTHON, filler=b"", version="0.4.35", platform="any"):
    """A CPU set that installs, but holds no real JAX."""
    headers = ["Requires-Python: >=3.10,<4", "Requires-Dist: jaxlib>=0.4.34,<=0.4.36"]
    make_wheel(
        folder, "jax", f"{version}+g{label}", files={"jax/__init__.py": b""}, headers=headers
    )
    tag = f"cp{python.replace('.', '')}-none-{platform}"
    make_wheel(folder, "jaxlib", f"{version}+k{key or label}", tag, {"jaxlib/filler": filler})
    write_manifest(folder, cuda=None, cuda_runtime=(), python=python)
    return folder


def listed(index, project):
    """Each link's file name, and whether it is yanked."""
    links = Index(IndexSettings(indexes=(index.as_uri(),))).links(project)
    assert all(sha256_of(index / project / link.name) == link.sha256 for link in links)
    return {link.name: link.yanked for link in links}


def current(index, project):
    return [name for name, yanked in listed(index, project).items() if not yanked]


@pytest.fixture
def index(tmp_path):
    return tmp_path / "an index"


@pytest.fixture(scope="module")
def pip(tmp_path_factory):
    """Installs into a new folder from that index alone, and returns the wheels that it took."""
    project = Project(tmp_path_factory.mktemp("pip"))
    python = project.make_venv(project.folder / "venv", "pip") / "python"
    env = {k: v for k, v in project.env.items() if not k.startswith("PIP_")}
    env |= {"PIP_CONFIG_FILE": os.devnull, "PIP_DISABLE_PIP_VERSION_CHECK": "1"}

    def install(url, *args):
        target = tmp_path_factory.mktemp("target")
        options = (f"--index-url={url}", f"--target={target}", "--report=-", "--no-cache-dir", "-q")
        done = project.execute(python, "-m", "pip", "install", *options, *args, env=env)
        assert done.returncode == 0 and (target / "jax/__init__.py").exists(), done.stderr
        urls = (item["download_info"]["url"] for item in json.loads(done.stdout)["install"])
        return sorted(unquote(url).rpartition("/")[2] for url in urls)

    return install


@pytest.fixture
def served(index):
    handler = partial(SimpleHTTPRequestHandler, directory=index)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def names(folder):
    return sorted(wheel.name for wheel in folder.glob("*.whl"))


@pytest.mark.slow
def test_pip_gets_the_newest_set_and_an_old_one_by_its_requirements(tmp_path, index, served, pip):
    # By their labels, the first has the highest jax and the second the highest jaxlib.
    first, second = night(tmp_path / "1", "ff", key="00"), night(tmp_path / "2", "00", key="ff")
    last = night(tmp_path / "3", "77")
    sets = [add_to_index(folder, index, None, TESTED) for folder in (first, second, last)]
    kept = [added.folder / "requirements.txt" for added in sets]
    assert pip(index.as_uri(), "jax", "jaxlib") == pip(served, "jax") == names(last)
    assert pip(served, "-r", f"{served}{kept[0].relative_to(index)}") == names(first)
    assert (index / "requirements.txt").read_text() == kept[2].read_text()
    assert {file.name for file in kept[0].parent.iterdir()} == {
        *("requirements.txt", "constraints.txt", "manifest.json", "sbom.cdx.json"),
        *("requirements-lock.txt", "pylock.toml"),
    }
    assert pip(served, "--require-hashes", "-r", sets[1].folder / "requirements-lock.txt") == names(
        second
    )
    assert pip(served, "-r", f"{served}sets/{sets[0].id}/pylock.toml") == names(first)
    page = (index / "jax/index.html").read_text()
    assert 'href="jax-0.4.35%2Bg77-py3-none-any.whl#sha256=' in page
    assert page.count('data-requires-python="&lt;4,&gt;=3.10"') == 3
    assert '<a href="jaxlib/">' in (index / "index.html").read_text()


def test_a_rebuilt_wheel_goes_beside_the_old_one_and_pip_takes_it(tmp_path, index, pip):
    old, new = night(tmp_path / "1", "aa"), night(tmp_path / "2", "aa", filler=b"rebuilt")
    add_to_index(old, index)
    before = snapshot(index / "jaxlib")
    requirements = add_to_index(new, index).folder / "requirements.txt"
    plain = names(old)[1]
    tagged = plain.replace("+kaa-", "+kaa-1-")
    assert listed(index, "jaxlib") == {plain: True, tagged: False}
    assert snapshot(index / "jaxlib")[index / "jaxlib" / plain] == before[index / "jaxlib" / plain]
    assert sha256_of(index / "jaxlib" / tagged) == sha256_of(new / plain)
    assert pip(index.as_uri(), "-r", requirements) == [names(old)[0], tagged]

    (index / "jaxlib" / plain).unlink()  # its name stays taken
    add_to_index(night(tmp_path / "3", "aa", filler=b"again"), index)
    assert listed(index, "jaxlib") == {tagged: True, plain.replace("+kaa-", "+kaa-2-"): False}


def test_publishing_a_set_again_is_a_no_op_or_a_rollback(tmp_path, index):
    old, new = night(tmp_path / "1", "aa"), night(tmp_path / "2", "bb", version="0.4.36")
    add_to_index(old, index)
    add_to_index(new, index)
    before = snapshot(index)
    add_to_index(new, index)
    after = snapshot(index)
    assert {file.name for file in after if after[file] != before[file]} <= {".jaxkiln.busy"}
    add_to_index(old, index)
    assert current(index, "jax") + current(index, "jaxlib") == names(old)
    assert len(StaticIndex(index).catalogue().sets) == 2


def test_another_pythons_set_stays_current_while_its_jax_does(tmp_path, index):
    for label, python in (("aa", "3.11"), ("aa", "3.12")):
        add_to_index(night(tmp_path / python, label, key=python[2:], python=python), index)
    assert len(current(index, "jaxlib")) == 2
    add_to_index(newer := night(tmp_path / "3", "bb", python="3.12"), index)
    assert current(index, "jax") + current(index, "jaxlib") == names(newer)


def publish(folder, index):
    return release(folder, read_manifest(folder), TESTED, index, folder.parent / "reports")


def test_uv_gets_each_pythons_set_and_the_public_jaxlib_elsewhere(tmp_path, index, served, public):
    def run(*args):
        done = subprocess.run([uv.find_uv_bin(), *args], cwd=tmp_path, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        return [line for line in done.stdout.decode().splitlines() if line.startswith("jax")]

    def jaxlib(python, platform, *args):
        target = (f"--python-version={python}", f"--python-platform={platform}")
        options = (f"--extra-index-url={served}", f"--python={sys.executable}", *target)
        jax, found = run("pip", "compile", *options, *args)
        assert jax == "jax==0.4.35+gaa"
        return found.removeprefix("jaxlib==")

    shutil.copytree(STORED / "index", index)
    (tmp_path / "wanted.txt").write_text("jax")
    for python in ("3.11", "3.12"):
        folder = night(tmp_path / python, "aa", key=python[2:], python=python, platform=LINUX)
        publish(folder, index)
    for python in ("3.11", "3.12"):
        for args in (["wanted.txt"], [index / "requirements.txt"]):
            assert jaxlib(python, "linux", *args) == f"0.4.35+k{python[2:]}"
    for target in (("3.13", "linux"), ("3.12", "macos")):
        assert jaxlib(*target, "wanted.txt", "-c", index / "constraints.txt") == "0.4.35"
    assert "0.4.33" not in (page := (index / "jaxlib/index.html").read_text())
    assert "0.4.36" not in page

    run("init", "--bare", "--name=mine", f"--python={sys.executable}")
    run(
        "add",
        "--no-sync",
        f"--python={sys.executable}",
        f"--index=ours={served}",
        "-r",
        index / "requirements.txt",
    )
    versions = {line.split()[0] for line in run("export", "--no-hashes", "--frozen")}
    assert versions == {"jax==0.4.35+gaa", "jaxlib==0.4.35+k11", "jaxlib==0.4.35+k12"}


def test_a_rollback_is_not_outranked_by_a_later_sets_public_wheels(tmp_path, index, public):
    publish(night(tmp_path / "1", "bb", version="0.4.36"), index)
    publish(night(tmp_path / "2", "aa"), index)
    links = Index(IndexSettings(indexes=(index.as_uri(),))).links("jaxlib")
    assert {link.yanked for link in links if "0.4.36" in link.name} == {True}


def test_a_server_takes_a_set_once_and_pip_installs_it(tmp_path, public, pip, closed_port):
    old, new = night(tmp_path / "1", "aa"), night(tmp_path / "2", "aa", filler=b"rebuilt")
    # Like a pypiserver with its defaults, it sends a request for an unknown project elsewhere.
    with pypi_server(tmp_path / "server", f"http://127.0.0.1:{closed_port}/") as server:
        first = publish(old, server.with_login)
        before = snapshot(server.packages)
        assert names(server.packages) == names(old) and first.index_url == f"{server.url}simple/"
        assert publish(old, f"{server.with_login}simple") == first
        assert snapshot(server.packages) == before

        second = publish(new, server.with_login)
        tagged = [names(new)[0], names(new)[1].replace("+kaa-", "+kaa-1-")]
        assert [wheel.file for wheel in second.wheels] == tagged
        assert before.items() < snapshot(server.packages).items()
        for done, expected in ((first, names(old)), (second, tagged)):
            lock = ("--require-hashes", "-r", done.folder / "requirements-lock.txt")
            assert pip(f"{server.with_login}simple/", *lock) == expected
    assert f'url = "{server.url}packages/jax-' in (second.folder / "pylock.toml").read_text()
    assert "s3cret" not in str(snapshot(tmp_path / "reports"))
    with pytest.raises(HostError, match="Cannot publish") as caught:
        check_index(server.with_login)
    assert "s3cret" not in str(caught.value)


@pytest.mark.parametrize("source", ["netrc", "TWINE", "UV_PUBLISH"])
def test_a_login_from_elsewhere_and_a_public_wheel_is_not_uploaded(
    tmp_path, public, monkeypatch, source
):
    folder = night(tmp_path / "1", "aa")
    next(folder.glob("jaxlib-*")).unlink()
    shutil.copy(public / "jaxlib/jaxlib-0.4.35-py3-none-any.whl", folder)
    write_manifest(folder, "prebuilt", cuda=None, cuda_runtime=())
    with pypi_server(tmp_path / "server") as server:
        with pytest.raises(InputError, match="needs a login"):
            publish(folder, server.url)
        if source == "netrc":
            (tmp_path / "netrc").write_text(f"machine 127.0.0.1 login {USER} password {PASSWORD}")
        else:
            monkeypatch.setenv(f"{source}_USERNAME", USER)
            monkeypatch.setenv(f"{source}_PASSWORD", PASSWORD)
        done = publish(folder, server.url)
    assert names(server.packages) == names(folder)[:1]
    assert f"{public.as_uri()}/jaxlib/" in (done.folder / "pylock.toml").read_text()


def test_runs_at_the_same_time_lose_no_set(tmp_path, index):
    script = "import sys, pathlib; from jaxkiln.publish.release import add_to_index as add\n"
    script += "for folder in sys.argv[2:]: add(pathlib.Path(folder), pathlib.Path(sys.argv[1]))"
    batches = [[night(tmp_path / f"{a}{n}", f"{a}{n}") for n in range(8)] for a in "ab"]
    with ThreadPoolExecutor() as pool:
        commands = ([sys.executable, "-c", script, index, *batch] for batch in batches)
        assert list(pool.map(subprocess.call, commands)) == [0, 0]
    assert len(listed(index, "jax")) == len(StaticIndex(index).catalogue().sets) == 16
    assert (
        current(index, "jax")[0].split("+g")[1][:2]
        == current(index, "jaxlib")[0].split("+k")[1][:2]
    )


def test_a_run_that_is_cut_short_shows_nothing_and_can_be_repeated(tmp_path, index, monkeypatch):
    old, new = night(tmp_path / "1", "aa"), night(tmp_path / "2", "bb")
    add_to_index(old, index)
    copy = shutil.copyfile

    def failing(source, target):
        copy(source, target)
        if "jaxlib" in source.name:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(shutil, "copyfile", failing)
        add_to_index(new, index)
    assert [*listed(index, "jax"), *listed(index, "jaxlib")] == names(old)
    assert not list(index.rglob("*.part"))
    add_to_index(new, index)
    assert current(index, "jax") + current(index, "jaxlib") == names(new)


def test_files_of_others_are_left_alone(tmp_path, index):
    wheels = night(tmp_path / "1", "aa")
    for name in (f"jax/{names(wheels)[0]}", "jaxtyping/index.html", "constraints.txt"):
        (index / name).parent.mkdir(parents=True, exist_ok=True)
        (index / name).write_text("theirs")
    before = snapshot(index)
    add_to_index(wheels, index)
    assert before.items() <= snapshot(index).items()
    assert current(index, "jax") == ["jax-0.4.35+gaa-1-py3-none-any.whl"]


@pytest.mark.parametrize(
    "name",
    ["", "index.html", "requirements.txt", "jaxlib", "jax-cuda12-pjrt/index.html", CATALOGUE],
)
def test_an_unusable_folder_is_refused_unchanged(tmp_path, index, name):
    wheels = night(tmp_path / "1", "aa")
    (index / name).parent.mkdir(parents=True, exist_ok=True)
    (index / name).write_text("theirs")
    before = snapshot(tmp_path)
    for attempt in (check_index, partial(add_to_index, wheels)):
        with pytest.raises(InputError) as caught:
            attempt(index)
        assert caught.value.cause == "bad-index"
    assert snapshot(tmp_path) == before


def test_a_lost_record_or_a_changed_wheel_is_refused(tmp_path, index):
    add_to_index(wheels := night(tmp_path / "1", "aa"), index)
    (index / CATALOGUE).unlink()
    with pytest.raises(InputError, match="is gone"):
        check_index(index)
    make_wheel(wheels, "jax", "0.4.35+gaa")
    with pytest.raises(StepError, match="sha256"):
        add_to_index(wheels, tmp_path / "other")
    assert not (tmp_path / "other").exists()


def test_a_newer_record_is_refused(index):
    index.mkdir()
    shutil.copy(STORED / "index" / CATALOGUE, index)
    replace_in(index / CATALOGUE, '"format": 1', '"format": 2')
    with pytest.raises(InputError, match="upgrade jaxkiln"):
        check_index(index)


@pytest.mark.slow
def test_the_task_publishes_no_set_that_has_not_passed(project, index):
    project.refused(2, "usage", "publish")
    project.refused(2, "bad-setting", "publish", "--index=ftp://127.0.0.1/simple")
    night(project.dist, "aa")
    project.refused(1, "smoke-failed", "publish", f"--index={index}")
    with pypi_server(project.folder / "server") as server:
        project.refused(1, "smoke-failed", "publish", f"--index={server.with_login}")
        wrong = server.with_login.replace("s3cret", "s3cret-not")
        for task in ("publish", "nightly"):
            project.refused(2, "login-refused", task, f"--index={wrong}")
            assert "s3cret" not in project.said
    assert not list(server.packages.iterdir())

    kernels = {"k.fatbin": make_fatbin("sm_70", "sm_80", "compute_80")}
    for part in ("plugin", "pjrt"):
        make_wheel(project.dist, f"jax-cuda12-{part}", "0.4.35+kaa", files=kernels)
    write_manifest(project.dist, python=PYTHON)
    project.env["CUDA_VISIBLE_DEVICES"] = ""
    project.refused(3, "cuinit-failed", "publish", f"--index={index}")
    project.refused(1, "smoke-failed", "publish", f"--index={index}", "--backend=cpu")
    assert "on the CPU only" in project.said

    make_wheel(project.dist, "jax-cuda12-pjrt", "0.4.35+kaa")
    write_manifest(project.dist, python=PYTHON)
    project.refused(1, "capability-missing", "publish", f"--index={index}")
    assert not index.exists()
