"""tables.update, on an index, a mirror and a repository of our own."""

import hashlib
import io
import json
import shutil
import tarfile
import tomllib

import pytest

from jaxkiln.build.dry_run import dry_run
from jaxkiln.config import paths, tables
from jaxkiln.config.loading import load_request
from jaxkiln.index.settings import IndexSettings
from jaxkiln.model.versions import find_release
from jaxkiln.refresh import run
from jaxkiln.source import clone, contents
from jaxkiln.upstream.releases import known_release
from jaxkiln.upstream_check.checks import check_table
from jaxkiln.util.errors import HostError, InputError
from tests.miniature import git
from tests.miniature.kernels import set_version
from tests.support.file_server import answer
from tests.support.made_wheels import make_wheel

LINUX = "cp313-cp313-manylinux_2_27_x86_64"
CUDA = {
    "cuda_nvcc": {"version": "90.0.11"},
    "libcublas": {"version": "90.0.0.5"},
    "nvidia_driver": {"version": "900.12.03"},
}
CUDNN = {"cudnn": {"version": "90.1.0.7", "cuda_variant": ["13", "90"]}}


class World:
    """A user's repository, and the sources, which have nothing new at first."""

    def __init__(self, folder, server, source):
        self.server, self.source, self.index = server, source, folder / "index"
        self.data = folder / "repository/configs/data"
        self.data.parent.mkdir(parents=True)
        make_wheel(self.index, "jax", "0.4.35")
        self.manifests("cuda", {"12.4.0": {}})
        self.manifests("cudnn", {"9.5.0": {}, "8.9.7.29": {}})

    def manifests(self, product, by_label):
        folder = f"/compute/{product}/redist/"
        names = {f"redistrib_{label}.json": json.dumps(m).encode() for label, m in by_label.items()}
        self.server.files |= {folder + name: content for name, content in names.items()}
        self.server.files[folder] = "".join(f"<a href='{n}'>{n}</a>" for n in names).encode()

    def wheel(self, name, version, *requires, tag="py3-none-any", files=()):
        headers = [f"Requires-Dist: {line}" for line in requires]
        return make_wheel(self.index, name, version, tag, files, headers)

    def sdist(self, version, commit):
        texts = {
            "jax/version.py": f'_version = "{version}"\n_git_hash: str = "{commit}"\n',
            "setup.py": "python_requires='>=3.10'",
        }
        with tarfile.open(self.index / f"jax-{version}.tar.gz", "w:gz") as archive:
            for name, text in texts.items():
                (member := tarfile.TarInfo(f"jax-{version}/{name}")).size = len(text)
                archive.addfile(member, io.BytesIO(text.encode()))

    def update(self, **options):
        return run.data(run.refresh(str(self.source), self.server.url, **options))

    def texts(self):
        return {file.name: file.read_bytes() for file in self.data.glob("*.toml")}


@pytest.fixture
def world(tmp_path, server, monkeypatch):
    git(tmp_path, "init", "--quiet", "old")
    git(tmp_path / "old", "commit", "--quiet", "--allow-empty", "--message=Old")
    git(tmp_path / "old", "tag", "jax-v0.4.35")
    world = World(tmp_path, server, tmp_path / "old")
    monkeypatch.chdir(world.data.parents[1])
    monkeypatch.setattr(run, "read_settings", lambda: IndexSettings.only(world.index))
    return world


def names(entries):
    return [entry["name"] for entry in entries]


def new_release(fork):
    git(fork.path, "checkout", "--quiet", "-B", "main", fork.commits["jax-v0.8.1"])
    git(fork.path, "tag", "--delete", *git(fork.path, "tag").split())
    set_version(fork, "90.0.0", "90.0.0")
    git(fork.path, "tag", "jax-v90.0.0")
    return git(fork.path, "rev-parse", "HEAD").strip()


def test_a_release_comes_from_the_index_and_is_filled_in_from_its_tag(world, fork, caplog):
    world.sdist("90.0.0", commit := new_release(fork))
    (added,) = world.update()["added"]
    assert (added["row"]["commit"], added["row"]["python_min"]) == (commit, "3.10")
    assert {"xla", "bazel", "era"} <= set(added["unread"]) and "xla" not in added["row"]
    assert known_release(tables.releases(), "90.0.0").checkout.xla is None

    flags = {"ref": "90.0.0", "cuda": "13.5.1", "cudnn": "9.29.0", "xla_commit": "a" * 40}
    plan = dry_run(load_request({**flags, "python": "3.99", "host": "rocm"}))
    assert plan.commit == commit and "assumed to build like" in caplog.text

    file, world.source = world.data / "jax-releases.toml", fork.path
    file.write_text(file.read_text().replace("[[release]]", "# Ours.\n[[release]]") + "# End.\n")
    second = world.update()
    assert (names(second["filled"]), second["not_read"]) == (["JAX 90.0.0"], [])
    assert "# Ours.\n" in file.read_text() and "# End.\n" in file.read_text()
    tree = contents.read_checkout(clone.open_clone("jax"), commit, "jax")
    release = known_release(tables.releases(), "90.0.0")
    assert release.checkout.unread is None and not list(check_table(release, commit, tree))

    assert tables.hermetic_lists()[tree.cuda_rules.pin.commit].exact

    before, third = world.texts(), world.update()
    assert (third["added"], third["filled"], world.texts()) == ([], [], before)


def test_a_tag_at_another_commit_than_the_release_is_not_read(world, fork):
    new_release(fork)
    world.source = fork.path
    world.sdist("90.0.0", "b" * 40)
    result = world.update()
    assert [finding["cause"] for finding in result["findings"]] == ["tag-differs"]
    assert known_release(tables.releases(), "90.0.0").commit == "b" * 40


def test_a_floor_is_recorded_from_the_release_that_raised_it(world):
    world.wheel("jax", "90.3.0", 'jax-cuda13-plugin; extra == "cuda13"')
    for version, cudnn in {
        "90.1.0": "9.90.0.1",
        "90.2.0": "9.91.2.3",
        "90.3.0": "9.91.2.3",
    }.items():
        needs = ("nvidia-cuda-runtime>=13.1.48", f"nvidia-cudnn-cu13<10,>={cudnn}")
        world.wheel("jax-cuda13-plugin", version, *needs, tag=LINUX)
    world.update()
    found = [(row.since, row.major, row.cuda, row.cudnn) for row in tables.support()[-2:]]
    assert found == [("90.1.0", 13, "13.1", "9.90"), ("90.2.0", 13, "13.1", "9.91.2")]
    assert world.update()["added"] == []


def test_tensorflow_is_read_from_a_part_of_its_wheel(world, httpserver, monkeypatch):
    files = {
        "tensorflow/libtensorflow.so": b"".join(
            hashlib.sha512(b"%d" % n).digest() for n in range(2**14)
        ),
        "tensorflow/include/cuda/cuda_config.h": b'#define TF_CUDA_VERSION "13.1.1"',
    }
    wheel = world.wheel(
        "tensorflow", "90.1.0", "nvidia-cudnn-cu13>=9.20.0.48", tag=LINUX, files=files
    )
    content, sent = wheel.read_bytes(), []

    def serve(request):
        from werkzeug import Response

        response = Response(content).make_conditional(request, True, len(content))
        sent.append(response.content_length)
        return response

    httpserver.expect_request(f"/{wheel.name}").respond_with_handler(serve)
    wheel.unlink()
    (world.index / "index.html").write_text(f'<a href="{httpserver.url_for(wheel.name)}">x</a>')
    assert names(world.update()["added"]) == ["TensorFlow 90.1"]
    row = tables.tensorflow("linux")[-1]
    assert (row.python, row.cuda, row.cudnn, row.compiler) == (("3.13",), "13.1", "9.20", None)
    assert "bazel" in row.unread and sum(sent) < len(content) / 4


def test_cuda_and_cudnn_come_from_the_manifests_and_the_index(world):
    world.manifests("cuda", {"12.4.0": {}, "90.0.0": CUDA})
    world.manifests("cudnn", {"90.1.0.7": CUDNN})
    assert names(world.update()["added"]) == ["CUDA 90.0.0", "cuDNN 90.1.0"]
    cuda, cudnn = tables.nvidia().cuda[-1], tables.nvidia().cudnn[-1]
    assert (cuda.driver, cuda.branch, cuda.max_gcc) == ("900.12.03", 900, None)
    assert cuda.wheels == {"cuda-nvcc": "90.0.11", "cublas": "90.0.0.5"}
    assert cuda.manifest_sha256 == hashlib.sha256(json.dumps(CUDA).encode()).hexdigest()
    assert (cudnn.full, cudnn.manifest, cudnn.cuda_majors) == ("90.1.0.7", "90.1.0.7", (13, 90))
    assert "compute" not in tomllib.loads(world.texts()["nvidia.toml"].decode())["cuda"][0]
    flags = {"ref": "0.10.2", "cuda": "90.0.0", "cudnn": "90.1.0", "compute": "6.1"}
    plan = dry_run(load_request({**flags, "toolkit": "local", "host": "rocm"}))
    found = {finding.cause: finding.severity for finding in plan.findings}
    assert found["unsupported-gpu-architecture"] == "warning"

    header = b"gcc versions later than 30 are not supported; clang version must be less than 40"
    world.wheel("nvidia-cuda-crt", "90.0.11", tag=LINUX, files={"a/crt/host_config.h": header})
    world.wheel(
        "cuda-toolkit", "90.0.1.0", "nvidia-cuda-nvcc==90.0.12.*", "nvidia-nvjitlink<91,>=90.0.3"
    )
    second = world.update()
    assert (names(second["added"]), names(second["filled"])) == (["CUDA 90.0.1"], ["CUDA 90.0.0"])
    cuda, update = tables.nvidia().cuda[-2:]
    assert (cuda.max_gcc, cuda.max_clang, cuda.unread) == (30, 39, ("compute",))
    assert update.wheels == {"cuda-nvcc": "90.0.12", "nvjitlink": "90.0.3"}
    assert update.max_gcc == 30 and "max_gcc" in update.unconfirmed


def test_a_source_that_fails_does_not_stop_the_others(world, caplog):
    world.manifests(
        "cuda", {"90.0.0": CUDA, "90.0.1": {"cuda_nvcc": {"version": "x"}}, "90.0.2": []}
    )
    world.server.faults["/compute/cudnn/redist/"].append(answer(403))
    (world.index / "jax-90.0.0.tar.gz").write_bytes(b"cut short")
    result = world.update()
    assert names(result["added"]) == ["CUDA 90.0.0"]
    assert result["not_read"] == [
        "jax-90.0.0.tar.gz",
        "the manifest of CUDA 90.0.1",
        "the manifest of CUDA 90.0.2",
        "NVIDIA's manifests of cuDNN",
    ]
    assert find_release(tables.nvidia().cuda, "90.0.0") and "bundled row" not in caplog.text


def test_it_fails_if_no_source_answers(world, monkeypatch):
    for project in ("jax", "tensorflow", "cuda-toolkit"):
        world.server.faults[f"/{project}/"].append(answer(401))
    monkeypatch.setattr(run, "read_settings", lambda: IndexSettings((world.server.url,)))
    world.server.files.clear()
    git(world.source, "tag", "--delete", "jax-v0.4.35")
    with pytest.raises(HostError, match="No source could be read"):
        world.update()
    world.source /= "absent"
    with pytest.raises(InputError, match="not a git repository"):
        world.update()
    assert not world.data.exists()


def test_a_dry_run_and_a_file_that_cannot_be_edited_change_nothing(world):
    world.sdist("90.0.0", "b" * 40)
    world.manifests("cuda", {"90.0.0": CUDA})
    assert len(world.update(dry_run=True)["added"]) == 2 and not world.data.exists()
    world.data.mkdir()
    (world.data / "nvidia.toml").write_text('cuda = [{ version = "89.0.0" }]\n')
    before = world.texts()
    with pytest.raises(InputError, match=r"nvidia\.toml"):
        world.update()
    assert world.texts() == before


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_whole_table_gains_only_the_new_lines_in_their_place(world, newline, caplog):
    shutil.copytree(paths.bundled("configs", "data"), world.data)
    file = world.data / "nvidia.toml"
    file.write_text(old := file.read_text("utf-8"), "utf-8-sig", newline=newline)
    world.manifests("cuda", {"12.90.0": CUDA})
    world.manifests("cudnn", {"90.1.0": CUDNN})
    world.update()
    new = file.read_bytes().decode().replace(newline, "\n")
    kept = [
        block for block in new.split("\n\n") if "90.0.11" not in block and "90.1.0" not in block
    ]
    assert "\n\n".join(kept) + "\n" == old
    assert tomllib.loads(new) == tables.load("nvidia") and "bundled row" not in caplog.text
