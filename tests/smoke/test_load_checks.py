"""The smoke test's load checks, venv and GPU handling, on a fake jax that wraps NumPy."""

import difflib
import os
import subprocess
from pathlib import Path

import pytest

from jaxkiln.host.python import running_python
from jaxkiln.model.machine import Cuda
from jaxkiln.model.manifest import PatchFile
from jaxkiln.model.patch import PatchState
from jaxkiln.patches.parse import parse_patch
from jaxkiln.util.files import remove
from tests.logs import FOLDER
from tests.support.made_wheels import make_wheel, write_manifest
from tests.support.project import BIN, REPOSITORY, write_script

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("whole-set")]

NUMERIC = REPOSITORY / "tests/miniature/numeric"
START = "from jax.api import config, grad, jit, lax\n"
STOCK = {
    **{f"jax/{file.name}": file.read_text() for file in NUMERIC.glob("jax/*.py")},
    "jax/__init__.py": START,
    "jax/base.py": "ONE = 1\nTWO = 2\n",
    "jax/user.py": "from jax.base import ONE\n",
    "jax/early.py": "import jax.late\nEARLY = 1\n",
    "jax/late.py": "LATE = 1\n",
    "jax/to_tf.py": "import tensorflow as tf\nclass Model(tf.Module): pass\n",
    "jax/rotten.py": "import jaxlib\njaxlib.binding\n",
    "jaxlib/__init__.py": "",
    "jaxlib/solver.cc": "binding\n",
}
# With this, the results are on a GPU, which takes only the checks that NumPy can compute.
ON_A_GPU = """
import ctypes, os, sys, types, jax.numpy
gpu = types.SimpleNamespace(platform="gpu", device_kind="miniature")
jax.numpy.Array.devices = lambda self: [gpu]
sys.modules["__main__"].further_checks = lambda backend: ([], {"pallas": "it is NumPy"})
ctypes.CDLL(os.environ.get("CUDNN") or jax.__path__[0] + "/../nvidia/cudnn/lib/libcudnn.so.9")
ctypes.CDLL("libcuda.so.1")
"""
DRIVER = (
    "int cuInit(int f) { return 0; } int cuGetErrorName(int e, char** s) { return 0; }"
    "int cuDeviceGetCount(int* n) { *n = 1; return 0; }"
    "int cuDriverGetVersion(int* v) { *v = 12040; return 0; }"
)


@pytest.fixture(scope="module")
def shared_home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture
def kiln(project, shared_home):
    project.env["JAXKILN_HOME"] = str(shared_home)
    return project


def make_set(project, changes=(), stock=STOCK, libraries=(), **fields):
    """`changes` are the files of mine.patch, with None for one that it deletes."""
    changes, diff = dict(changes), ""
    for path, text in changes.items():
        names = (
            f"a/{path}" if path in stock else "/dev/null",
            f"b/{path}" if text else "/dev/null",
        )
        texts = (stock.get(path, "").splitlines(True), (text or "").splitlines(True))
        diff += "".join(difflib.unified_diff(*texts, *names))
    files = {p: t.encode() for p, t in (stock | changes).items() if t is not None and ".py" in p}
    files |= dict(libraries)
    remove(project.dist)
    for name in ("jax", "jaxlib"):
        own = {path: data for path, data in files.items() if path.startswith(f"{name}/")}
        make_wheel(project.dist, name, "0.4.1", files=own, headers=["Requires-Dist: numpy"])
    patches = [parse_patch(Path("mine.patch"), "jax", diff.encode())] if diff else []
    defaults = {
        "version": "0.4.1",
        "python": running_python().version,
        "interpreter": None,
        "cuda": None,
        "constraints": (),
        "cuda_runtime": (),
        "patches": tuple(patch.result(PatchState.APPLIED, "") for patch in patches),
        "series": tuple(PatchFile.of(patch, Path()) for patch in patches),
    }
    write_manifest(project.dist, **defaults | fields)


def compiled(file, source, *options):
    file.parent.mkdir(parents=True, exist_ok=True)
    argv = ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", file, *options]
    subprocess.run(argv, input=source, text=True, check=True)
    return file.read_bytes()


@pytest.mark.parametrize("fields", [{}, {"series": None}], ids=["built", "published"])
def test_a_module_that_also_fails_unpatched_is_reported_separately(kiln, fields):
    changes = {"jax/base.py": "ONE = 1\n", "jax/to_tf.py": STOCK["jax/to_tf.py"] + "MINE = 1\n"}
    make_set(kiln, changes, **fields)
    assert kiln.invoke("verify")["modules"] == {
        "imported": 8,
        "failed": {},
        "missing_optional": {"jax.to_tf": "tensorflow"},
        "fail_unpatched": {
            "jax.rotten": "AttributeError: module 'jaxlib' has no attribute 'binding'"
        },
    }


@pytest.mark.parametrize(
    ("changes", "module", "error"),
    [
        ({"jax/base.py": "TWO = 2\n"}, "jax.user", "cannot import name 'ONE'"),
        ({"jax/base.py": None}, "jax.user", "No module named 'jax.base'"),
        ({"jax/user.py": "import tensorflow\n"}, "jax.user", "No module named 'tensorflow'"),
        ({"jax/new/mine.py": "import nunpy\n"}, "jax.new.mine", "No module named 'nunpy'"),
        ({"jax/rotten.py": "import nunpy\n"}, "jax.rotten", "No module named 'nunpy'"),
        ({"jax/to_tf.py": STOCK["jax/to_tf.py"] + "import nunpy\n"}, "jax.to_tf", "'nunpy'"),
        ({"jax/user.py": "import jax\njax.base.ONE\n"}, "jax.user", "no attribute 'base'"),
        ({"jax/early.py": "import os\nos.abort()\n"}, "jax.early", "crashed: signal SIGABRT"),
        ({"jaxlib/solver.cc": "renamed\n"}, "jax.rotten", "no attribute 'binding'"),
    ],
    ids=[
        *("deleted-name", "deleted-module", "absent-package", "new-module", "fails-differently"),
        *("behind-an-absent-package", "only-after-another", "crash", "deleted-binding"),
    ],
)
def test_a_module_that_a_patch_breaks_fails_the_set(kiln, changes, module, error):
    make_set(kiln, changes)
    report = kiln.invoke("verify", code=1)
    assert list(report["modules"]["failed"]) == [module]
    message = report["error"]["message"]
    assert f"{module.replace('.', '/')}.py does not import" in message
    assert error in message and "mine.patch" in message


def test_a_failure_of_an_earlier_set_does_not_excuse_one_from_a_patch(kiln):
    broken = {"jax/user.py": "from jax.base import THREE\n"}
    make_set(kiln, {"jax/late.py": "LATE = 2\n"}, stock=STOCK | broken)
    assert "jax.user" in kiln.invoke("verify")["modules"]["fail_unpatched"]
    make_set(kiln, broken)
    assert list(kiln.invoke("verify", code=1)["modules"]["failed"]) == ["jax.user"]


def test_a_cycle_that_fails_from_one_side_only_is_found(kiln):
    stock = STOCK | {"jax/early.py": "EARLY = 1\n", "jax/late.py": "import jax.early\nLATE = 1\n"}
    make_set(kiln, {"jax/early.py": "EARLY = 1\nfrom jax.late import LATE\n"}, stock)
    assert list(kiln.invoke("verify", code=1)["modules"]["failed"]) == ["jax.late"]


def test_every_library_that_does_not_load_is_named(kiln):
    file, vendor = kiln.folder / "a.so", kiln.folder / "libcudart.so.99"
    compiled(vendor, "int cuda() { return 1; }", "-Wl,-soname,libcudart.so.99")
    sources = {
        "libcrash": ("__attribute__((constructor)) void f() { __builtin_trap(); }",),
        "libgpu": ("int cuda(); int f() { return cuda(); }", "-xnone", vendor),
        "liblacks": ("int gone(); int f() { return gone(); }",),
        "libsound": ("int f() { return 1; }",),
        "_no_init": ("int f() { return 1; }",),
    }
    make_set(kiln, libraries={f"jaxlib/{n}.so": compiled(file, *s) for n, s in sources.items()})
    report = kiln.invoke("verify", code=1)
    assert report["error"]["cause"] == "library-not-loadable"
    assert "patches" not in report["error"]["remedy"]  # the set has none
    crashed, lacks = (
        report["libraries"]["failed"].pop(f"jaxlib/lib{n}.so") for n in ("crash", "lacks")
    )
    assert crashed.startswith("crashed: signal") and lacks.endswith("undefined symbol: gone")
    waiting = {"jaxlib/libgpu.so": "libcudart.so.99"}
    assert report["libraries"] == {"loaded": 2, "failed": {}, "need_gpu_software": waiting}
    assert list(report["modules"]["failed"]) == ["jaxlib._no_init"]


def test_the_tested_code_gets_no_login(kiln):
    logins = {"JAXKILN_INDEX": "https://me:hush@127.0.0.1/", "TWINE_PASSWORD": "hush"}
    kiln.env |= {**logins, "UV_PUBLISH_TOKEN": "hush"}
    looks = "import os\nassert 'hush' not in str(os.environ)\n"
    make_set(kiln, {"jax/__init__.py": START + looks})
    assert kiln.invoke("verify")["passed"]


def test_edits_do_not_leak_between_venvs(kiln):
    def mend(venv):
        (file,) = Path(venv).glob("lib/*/site-packages/jax/__init__.py")
        assert "1 / 0" in file.read_text()
        file.write_text(START)
        return file

    make_set(kiln, {"jax/__init__.py": START + "1 / 0\n"})
    report = kiln.invoke("verify", code=1)
    assert "jax/__init__.py is changed by mine.patch" in report["error"]["message"]
    assert all(file.stat().st_nlink == 1 for file in Path(report["venv"]).rglob("__init__.py"))
    mend(report["venv"])

    # The user's own venv links into uv's cache, and still gets the wheel's bytes.
    own = kiln.folder / "own"
    kiln.make_venv(own, "--link-mode=hardlink", "-r", Path(report["venv"], "installed.txt"))
    mend(own)
    kiln.refused(1, "smoke-failed", "verify")


@pytest.fixture
def gpu(kiln):
    """Makes a CUDA set, on a host with a driver that claims a GPU."""
    compiled(kiln.folder / "driver/libcuda.so.550.1", DRIVER)
    (kiln.folder / "driver/libcuda.so.1").symlink_to("libcuda.so.550.1")
    cudnn = compiled(kiln.folder / "system/libcudnn.so.9.14.0", "int cudnn;")
    files = {"nvidia/cudnn/lib/libcudnn.so.9": cudnn}
    make_wheel(kiln.folder / "links", "nvidia-cudnn-cu12", "9.99.0", files=files)
    kiln.env |= {
        "LD_LIBRARY_PATH": str(kiln.folder / "driver"),
        "PIP_FIND_LINKS": f"{kiln.folder / 'links'} {os.environ.get('PIP_FIND_LINKS', '')}",
        "PATH": f"{kiln.folder / 'driver'}{os.pathsep}{kiln.env['PATH']}",
    }

    def make(code="", free=70000):
        write_script(kiln.folder / "driver/nvidia-smi", f"echo '0, GPU-1a, {free} MiB'")
        stock = STOCK | {"jax/__init__.py": START + ON_A_GPU + code}
        make_set(
            kiln, stock=stock, cuda=Cuda("12.4.0"), cuda_runtime=("nvidia-cudnn-cu12==9.99.0",)
        )

    return make


def test_nvidias_libraries_must_be_the_sets_own_and_are_copied_once(kiln, gpu):
    def loaded(report):
        return {row["name"]: (row["version"], row["origin"]) for row in report["nvidia_libraries"]}

    gpu()
    report = kiln.invoke("verify", "--backend=gpu")
    assert loaded(report) == {"libcuda": ("550.1", "driver"), "libcudnn": ("9.99.0", "venv")}
    assert report["lacking"] == {"pallas": "it is NumPy"}
    own = next(Path(row["path"]) for row in report["nvidia_libraries"] if row["origin"] == "venv")
    first, content = own.stat(), own.read_bytes()

    kiln.env["CUDNN"] = str(kiln.folder / "system/libcudnn.so.9.14.0")
    message = kiln.refused(1, "system-cuda-loaded", "verify", "--backend=gpu")
    assert f"libcudnn 9.14.0 came from {kiln.env['CUDNN']}" in message
    assert own.stat().st_ctime_ns == first.st_ctime_ns

    own.write_bytes(bytes(len(content)))
    os.utime(own, ns=(first.st_atime_ns, first.st_mtime_ns))
    kiln.invoke("verify", "--backend=gpu", code=1)
    assert own.read_bytes() == content

    report = kiln.invoke("verify", "--backend=gpu", "--system-cuda")
    assert loaded(report)["libcudnn"] == ("9.14.0", "system") and not own.exists()


@pytest.mark.parametrize(
    ("log", "free", "code", "cause"),
    [
        ("memory-held-by-another-job", 700, 3, "gpu-out-of-memory"),
        ("memory-held-by-another-job", 70000, 1, "gpu-out-of-memory"),
        ("cusolver-missing", 700, 3, "gpu-out-of-memory"),
        ("cusolver-missing", 70000, 1, "cusolver-init-failed"),
    ],
)
def test_a_gpu_that_other_jobs_have_filled_is_the_hosts_fault(kiln, gpu, log, free, code, cause):
    said = (FOLDER / f"gpu/{log}.log").read_text()
    failing = f"def fail(*_):\n    print({said!r})\n    raise RuntimeError('INTERNAL')\n"
    gpu(failing + "jax.numpy.linalg.solve = fail\n", free)
    message = kiln.refused(code, cause, "verify", "--backend=gpu")
    assert ("only 700 MiB" in message) == (code == 3)


def test_a_nox_session_takes_the_venv_from_a_flag_or_a_variable(kiln):
    make_set(kiln)
    kiln.env["JAXKILN_VENV"] = str(kiln.folder / "variable")
    for name, flags in (("variable", ()), ("flag", (f"--venv={kiln.folder / 'flag'}",))):
        kiln.execute(BIN / "nox", "-s", "cpu_smoke", "--", *flags)
        assert list((kiln.folder / name).glob("lib/*/site-packages/jax/__init__.py"))
