"""Real JAX from the configured package index: prebuilt builds, and the smoke sessions."""

import hashlib
import json
import os
import re
import shlex
import shutil
import sys
import tomllib
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import pytest
from packaging.version import Version

from jaxkiln.config.formats import read_manifest
from jaxkiln.publish.release import release as release_set
from tests import rig
from tests.speed._spoiled import cut_short, spoil, undefined_symbol
from tests.support.project import (
    BIN,
    REPOSITORY,
    XLA_LEVEL,
    Project,
    edit,
    new_file,
    snapshot,
    write_script,
)

pytestmark = pytest.mark.xdist_group("real-jax")

CHECKS = [
    "import",
    "matmul_2x2",
    "matmul_large",
    "jit",
    "grad",
    "convolution",
    "solve",
    "svd",
    "fft",
    "libraries",
    "modules",
]
# JAX 0.4.35 has no wheels for the newest Pythons.
OLD = ("--ref=0.4.35", *([f"--python={rig.PYTHON}"] if sys.version_info >= (3, 14) else []))


@pytest.fixture(scope="module")
def shared_home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture
def quick(project, shared_home):
    project.env |= {"JAXKILN_HOME": str(shared_home), "JAXKILN_PROFILE": "quick"}
    # Bytecode is kept by a venv's path, so tests that share their venvs compile JAX only once.
    (shared_home / "venvs").mkdir(exist_ok=True)
    (project.root / ".nox").symlink_to(shared_home / "venvs")
    return project


def use_old_venv(project):
    """0.4.35 has its own, or its bytecode and the other release's would replace each other."""
    project.env["JAXKILN_VENV"] = f"{project.env['JAXKILN_HOME']}/venvs/old"
    return project.env["JAXKILN_VENV"]


def append_to_jax(project, *lines, flags=()):
    """Drop a patch into patches/ that runs `lines` at the end of `import jax`."""
    (project.patches / "mine.patch").unlink(missing_ok=True)
    old = (
        (project.tree(*(f for f in flags if "--ref" in f)) / "jax/__init__.py")
        .read_text()
        .splitlines()
    )
    hunk = f"@@ -{len(old)} +{len(old)},{len(lines) + 1} @@\n {old[-1]}\n"
    added = "".join(f"+{line}\n" for line in lines)
    project.add_patch("mine.patch", f"--- a/jax/__init__.py\n+++ b/jax/__init__.py\n{hunk}{added}")


def nox(project, session, *args):
    """The session's JSON report, after checking that its exit code and its JUnit XML agree."""
    done = project.execute(BIN / "nox", "-s", session, "--", *args)
    project.said = done.stderr
    assert "Traceback" not in done.stderr
    report = json.loads((project.root / f"reports/{session}.json").read_text())
    suite = ElementTree.parse(project.root / f"reports/{session}.xml").find("testsuite")
    assert report["passed"] == (done.returncode == 0) and suite.get("skipped") == "0"
    assert report["passed"] == (suite.get("failures") == suite.get("errors") == "0")
    return report


def evaluate(project, report, expression):
    """In the session's venv, with the bytecode that the session has compiled."""
    return project.evaluate(Path(report["venv"], "bin/python"), expression, bytecode(project))


def bytecode(project):
    return f"-Xpycache_prefix={project.env['JAXKILN_HOME']}/bytecode"


def statuses(report):
    return {check["name"]: check["status"] for check in report["checks"]}


@pytest.mark.parametrize(
    "release",
    ["quick", *(pytest.param(name, marks=pytest.mark.slow) for name in ("0.4.35", "newest"))],
)
def test_a_dropped_patch_is_in_the_venv_and_cpu_smoke_passes(quick, release, request):
    flags, venv = (), quick.root / ".nox/cpu_smoke"
    if release == "0.4.35":
        flags, venv = OLD, use_old_venv(quick)
    if release == "newest":
        request.getfixturevalue("tools")
        flags = (f"--python={rig.PYTHON}",)
        pinned = quick.invoke("pin", "--ref=latest", *flags)
        assert Version(pinned["version"]) >= Version("0.12.1") and len(pinned["commit"]) == 40
    append_to_jax(quick, "KILN = 'patched'", flags=flags)
    manifest = quick.invoke("build", *flags)
    assert [wheel["origin"] for wheel in manifest["wheels"]] == ["built", "prebuilt"]
    assert [patch["state"] for patch in manifest["patches"]] == ["not-applicable", "applied"]
    archive = next(Path(quick.env["JAXKILN_HOME"]).rglob(manifest["source_archive"]["file"]))
    assert hashlib.sha256(archive.read_bytes()).hexdigest() == manifest["source_archive"]["sha256"]

    # None of these may be what gets installed or imported.
    (quick.dist / "jax-99.0-py3-none-any.whl").write_text("not in the manifest")
    for folder in (quick.root, quick.folder / "leak"):
        write_script(folder / "jax/__init__.py", "raise SystemExit('the wrong jax')")
    quick.env |= {"PYTHONPATH": str(quick.folder / "leak"), "JAX_PLATFORMS": "tpu"}
    quick.env["XLA_FLAGS"] = "--xla_force_host_platform_device_count=3"
    report = nox(quick, "cpu_smoke")
    assert statuses(report) == dict.fromkeys([*CHECKS, "collective"], "passed")
    assert {check["device"] for check in report["checks"][1:-2]} == {"cpu"}
    assert report["libraries"]["loaded"] > 15 and report["modules"]["imported"] > 400
    assert report["modules"]["missing_optional"]["jax.experimental.jax2tf"] in (
        "absl",
        "tensorflow",
    )

    assert Path(report["venv"]).samefile(venv)
    seen = evaluate(quick, report, "[jax.KILN, jax.__version_info__]")
    assert seen == ["patched", list(Version(manifest["version"]).release)]

    locked = tomllib.loads((quick.dist / "pylock.toml").read_text())["packages"]
    listing = quick.uv("pip", "list", "--format=json", f"--python={report['venv']}")
    assert {(p["name"], p["version"]) for p in locked} == {
        (p["name"], p["version"]) for p in json.loads(listing)
    }


def test_quick_is_the_newest_release_for_python_3_11(quick):
    lock = (quick.root / "configs/quick.lock").read_text()
    quick.invoke("pin", "--ref=latest", "--python=3.11")
    assert (quick.root / "configs/quick.lock").read_text().replace('"latest"', '"0.10.2"') == lock


@pytest.mark.slow
def test_pip_installs_a_patched_wheel_over_a_stock_one_and_back(quick):
    venv = quick.folder / "venv"
    assert "+" not in quick.invoke("build")["wheels"][0]["version"]
    python = quick.pip_install(venv, "--no-compile", "-r", quick.dist / "requirements.txt")
    for value in (1, 2):
        append_to_jax(quick, f"KILN = {value}")
        quick.pip_install(
            venv, "--no-compile", quick.dist / quick.invoke("build")["wheels"][0]["file"]
        )
        assert quick.evaluate(python, "jax.KILN") == value
    assert quick.execute(python, "-m", "pip", "check").returncode == 0

    (quick.patches / "mine.patch").unlink()
    quick.invoke("build")
    quick.pip_install(venv, "--no-compile", "-r", quick.dist / "requirements.txt")
    assert quick.evaluate(python, "hasattr(jax, 'KILN')") is False


def example(language):
    page = (REPOSITORY / "docs/how-to/publish.md").read_text()
    return re.search(rf"```{language}\n(.*?)```", page, re.DOTALL)[1]


def run_dockerfile(project, python):
    """Run the manual's Dockerfile with a venv for its base image. Returns its last output."""
    env = project.env | {"PATH": f"{python.parent}{os.pathsep}{project.env['PATH']}"}
    env["PIP_NO_COMPILE"] = "0"  # which is how pip spells --no-compile
    for line in example("dockerfile").replace("/opt/", f"{project.folder}/").splitlines()[1:]:
        verb, *words = shlex.split(line)
        if verb == "COPY":
            shutil.move(project.root / words[0], words[1])
        elif verb == "ENV":
            env |= dict(word.split("=") for word in words)
        else:
            done = project.execute(*words, env=env, cwd=project.folder)
            assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
def test_the_patched_jax_outlasts_flax_and_optax_with_pip_and_with_uv(quick):
    def check(venv):
        (site,) = venv.glob("lib/*/site-packages")
        wanted = ("flax", "optax", "jax/mine.py", f"jax-{built['wheels'][0]['version']}.dist-info")
        assert [name for name in wanted if not (site / name).exists()] == []

    quick.add_patch("mine.patch", new_file("jax/mine.py", "MINE = 1"))
    built = quick.invoke("build")
    nox(quick, "cpu_smoke")
    index = release_set(quick.dist, read_manifest(quick.dist), None, quick.folder / "index", Path())

    image = quick.folder / "image"
    record = json.loads(run_dockerfile(quick, quick.make_venv(image, "pip") / "python"))
    patches = [{"name": "mine.patch", "sha256": built["patches"][1]["sha256"]}]
    assert (record["commit"], record["patches"]) == (built["commit"], patches)
    check(image)

    moved, venv = quick.folder / "jax-set", quick.folder / "uv"
    quick.make_venv(venv, "-r", moved / "pylock.toml")
    add = ("pip", "install", f"--python={venv}", "flax", "optax", "--reinstall-package=jax")
    quick.uv(*add, "-c", moved / "constraints.txt")
    check(venv)
    quick.uv(*add)  # so it was the constraints that kept it
    assert not list(venv.glob("lib/*/site-packages/jax/mine.py"))

    text = example("toml").replace("https://wheels.example.com/", index.index_url)
    (train := quick.folder / "train").mkdir()
    (train / "pyproject.toml").write_text(text)
    done = quick.execute(BIN / "uv", "sync", f"--python={sys.executable}", cwd=train)
    assert done.returncode == 0, done.stderr
    check(train / ".venv")


@pytest.mark.slow
def test_the_same_inputs_give_the_same_jax_wheel(quick):
    other = Project(quick.folder / "else where")
    other.env |= {"TZ": "Asia/Tokyo", "SOURCE_DATE_EPOCH": "1700000000"}
    wheels = []
    for project, umask in ((quick, 0o022), (other, 0o077)):
        project.add_patch("mine.patch", new_file("jax/mine.py", "MINE = 1"))
        done = project.execute(BIN / "invoke", "build", "--profile=quick", umask=umask)
        assert done.returncode == 0, done.stderr
        wheels += [(file.name, file.read_bytes()) for file in project.dist.glob("jax-*")]
    assert len(wheels) == 2 and wheels[0] == wheels[1]


def test_a_wheel_made_from_a_cached_one_equals_the_one_that_setuptools_builds(quick):
    quick.invoke("build")
    append_to_jax(quick, "KILN = 'from the cache'")
    derived = quick.invoke("build")
    assert "from a cached wheel" in quick.said
    built = quick.invoke("build", "--rebuild")
    assert "bdist_wheel" in Path(built["log"]).read_text() and derived["wheels"] == built["wheels"]


def test_what_prebuilt_wheels_cannot_do_is_refused(quick):
    for name, text in [
        (
            "native.patch",
            new_file("jax/fine.py", "X = 1") + new_file("jaxlib/gpu/new.cc", "int x;"),
        ),
        ("xla/level.patch", XLA_LEVEL),
    ]:
        file = quick.add_patch(name, text)
        assert file.name in quick.refused(2, "native-patch-needs-source", "build")
        file.write_text(f"Applies-To: <0.5\n\n{text}")
        assert quick.states()[file.name] == "not-applicable"
    quick.refused(2, "unknown-ref", "build", "--ref=0.4.99")
    quick.refused(2, "no-prebuilt-wheel", "build", "--ref=0.5.0", "--rocm=7")
    for unpackaged in ("tests/", "docs/"):
        quick.add_patch("tests.patch", XLA_LEVEL.replace("xla/", unpackaged))
        assert quick.states()["tests.patch"] == "applied"
    quick.add_patch("tests.patch", edit("jax/missing.py", "A = 1", "A = 2", line=1))
    assert "jax/missing.py" in quick.refused(1, "patch-conflict", "build")
    assert not quick.dist.exists()


def test_a_lock_refuses_another_archive_and_a_warm_build_needs_no_index(quick, closed_port):
    quick.invoke("build")
    built = snapshot(quick.dist)
    quick.env |= dict.fromkeys(("HTTPS_PROXY", "https_proxy"), f"http://127.0.0.1:{closed_port}")
    quick.env |= {"NO_PROXY": "", "no_proxy": ""}
    quick.invoke("build")
    assert {f: v[0] for f, v in snapshot(quick.dist).items()} == {f: v[0] for f, v in built.items()}

    other = Project(quick.folder / "other")
    lock = other.root / "configs/quick.lock"
    lock.write_text(lock.read_text().replace("bf77428a", "00000000"))
    other.refused(1, "checksum-mismatch", "build", "--profile=quick")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "cause", "expected"),
    [
        (
            "import jax.numpy as j; _f = j.fft.fft; j.fft.fft = lambda x: _f(x) * 1.01",
            "smoke-failed",
            {"svd": "passed", "fft": "failed"},
        ),
        (
            "import jax.numpy as j, os; j.linalg.solve = lambda a, b: os.kill(os.getpid(), 11)",
            "smoke-crashed",
            {"convolution": "passed", "solve": "crashed", "svd": "not-run"},
        ),
        ("import os; os._exit(0)", "smoke-crashed", {"import": "crashed"}),
        ("import atexit, os; atexit.register(os.abort)", "smoke-crashed", {"exit": "crashed"}),
        ("import time; time.sleep(600)", "smoke-hung", {"import": "hung", "fft": "not-run"}),
        ("raise ImportError('\\x1b<broken>')", "smoke-failed", {"import": "failed"}),
    ],
    ids=["wrong", "segfault", "quits", "aborts-at-exit", "hangs", "no-import"],
)
def test_a_bad_wheel_fails_the_smoke_test(quick, code, cause, expected):
    append_to_jax(quick, code)
    quick.invoke("build")
    timeout = f"--timeout={5 if cause == 'smoke-hung' else 600}"
    report = nox(quick, "cpu_smoke", timeout)
    assert report["error"]["cause"] == cause
    assert expected.items() <= statuses(report).items()


@pytest.mark.slow
def test_a_bad_import_in_a_module_that_jax_does_not_import_names_the_file_and_the_patch(quick):
    path = "jax/experimental/sparse/linalg.py"
    lines = (quick.tree() / path).read_text().splitlines()
    row = lines.index("import numpy as np")
    hunk = f"@@ -{row},3 +{row},3 @@\n {lines[row - 1]}\n-{lines[row]}\n+import nunpy as np\n"
    quick.add_patch("typo.patch", f"--- a/{path}\n+++ b/{path}\n{hunk} {lines[row + 1]}\n")
    quick.invoke("build")
    message = quick.refused(1, "smoke-failed", "verify")
    assert f"Raised at {path}:{row + 1}." in message and "No module named 'nunpy'" in message
    assert f"{path} is changed by typo.patch." in message


@pytest.mark.slow
def test_cached_bytecode_never_hides_a_patch(quick):
    for line, code in (("KILN = 1 / 1", 0), ("KILN = 1 / 0", 1)):  # of one length
        append_to_jax(quick, line)
        quick.invoke("build")
        quick.invoke("verify", code=code)


@pytest.mark.slow
def test_a_set_that_differs_from_its_manifest_is_not_installed(quick):
    assert nox(quick, "cpu_smoke")["error"]["cause"] == "bad-manifest"
    jax, _ = (quick.dist / wheel["file"] for wheel in quick.invoke("build")["wheels"])
    quick.refused(2, "bad-setting", "verify", f"--venv={quick.patches}")
    assert (quick.patches / "README.md").exists()

    jax.write_bytes(jax.read_bytes() + b"\0")
    assert nox(quick, "cpu_smoke")["error"]["cause"] == "checksum-mismatch"
    jax.unlink()
    quick.refused(1, "wheel-missing", "verify")


def test_gpu_smoke_fails_on_a_cpu_set(quick):
    quick.invoke("build")
    assert nox(quick, "gpu_smoke")["error"]["cause"] == "cpu-only-install"
    assert quick.execute(BIN / "nox", "-s", "gpu_smoke", "--", "--backend=cpu").returncode


def test_a_cuda_set_resolves_and_never_passes_gpu_smoke_on_the_cpu(quick, tools):
    use_old_venv(quick)
    manifest = quick.invoke("build", *OLD, "--cuda=12.4.0", "--cudnn=9.5.0")
    names = ["jax", "jaxlib", "jax-cuda12-plugin", "jax-cuda12-pjrt"]
    assert {w["name"]: w["version"] for w in manifest["wheels"]} == dict.fromkeys(names, "0.4.35")
    python = f"--python-version={manifest['python']}"
    resolved = quick.uv("pip", "compile", python, quick.dist / "requirements.txt")
    for pin in ("cuda-runtime-cu12==12.4.99", "cuda-nvcc-cu12==12.4.99", "cudnn-cu12==9.5.0.50"):
        assert f"nvidia-{pin}\n" in resolved
    assert nox(quick, "cpu_smoke")["passed"]

    # NVIDIA's own stub stands for a driver that does not work.
    driver = quick.folder / "driver/libcuda.so.1"
    driver.parent.mkdir()
    shutil.copy(rig.STUB_DRIVER, driver)
    quick.env |= {"LD_LIBRARY_PATH": str(driver.parent), "CUDA_VISIBLE_DEVICES": ""}
    assert nox(quick, "gpu_smoke")["error"]["cause"] == "cuinit-failed"
    assert "No usable GPU" in quick.said

    # A driver that claims a GPU gets past that, to a JAX that quietly takes the CPU.
    for version, cause in ((11080, "driver-too-old"), (12040, "cpu-fallback")):
        source = (
            "int cuInit(int f) { return 0; } int cuGetErrorName(int e, char** s) { return 0; }"
            "int cuDeviceGetCount(int* n) { *n = 1; return 0; }"
            f"int cuDriverGetVersion(int* v) {{ *v = {version}; return 0; }}"
        )
        quick.execute("gcc", "-shared", "-fPIC", "-xc", "-", "-o", driver, input=source, check=True)
        report = nox(quick, "gpu_smoke", "--system-cuda")
        assert not report["passed"]
        # With a real GPU's device files at hand, JAX tries them and fails in its own way.
        assert report["error"]["cause"] == cause or Path("/dev/nvidiactl").exists()

    (driver.parent / "libcudnn.so.9.1.0").touch()
    assert nox(quick, "gpu_smoke")["error"]["cause"] == "cudnn-runtime-mismatch"

    # The GPU's own checks give the right values on the CPU, and lower to their libraries.
    del quick.env["LD_LIBRARY_PATH"]
    quick.env["JAX_PLATFORMS"] = "cpu"
    script = REPOSITORY / "tests/support/cuda_on_cpu.py"
    done = quick.execute(Path(report["venv"], "bin/python"), "-I", bytecode(quick), script)
    assert done.returncode == 0, done.stderr
    taken = json.loads(done.stdout)
    assert list(taken["lacking"]) == ["hybrid_solver"] and taken["calls"] == {
        "matmul_complex": [],  # XLA chooses cuBLAS later, as it compiles
        "rnn": ["cudnn_rnn"],
        "tridiagonal": ["cusparse_gtsv2_f32"],
        "callback": ["xla_python_gpu_callback"],
        "pallas": ["__gpu$xla.gpu.triton"],
    }

    # JAX needs neither of these on the CPU, and hides the failure of both on a GPU.
    damages = {
        "jax_cuda12_plugin/_prng.so": cut_short,
        "jax_cuda12_plugin/_triton.so": undefined_symbol,
    }
    spoil(quick.dist, quick.folder / "spoiled", damages)
    report = nox(quick, "cpu_smoke", f"--wheels={quick.folder / 'spoiled'}")
    assert report["error"]["cause"] == "library-not-loadable"
    assert not {"C++", "patches"} & {*report["error"]["remedy"].replace(":", " ").split()}
    assert list(report["libraries"]["failed"]) == list(damages)
    assert "_prng.so does not load: crashed" in quick.said and "undefined symbol" in quick.said


@pytest.mark.slow
def test_a_patch_to_jaxlibs_python_is_in_the_published_wheel_and_the_set_passes(quick):
    quick.invoke("build")
    with zipfile.ZipFile(next(quick.dist.glob("jaxlib-*.whl"))) as wheel:
        first = wheel.read("jaxlib/lapack.py").decode().partition("\n")[0]
    quick.add_patch("mine.patch", edit("jaxlib/lapack.py", first, "PATCHED = 7", line=1))
    jaxlib = quick.invoke("build")["wheels"][1]
    assert jaxlib["replaced"] == ["jaxlib/lapack.py"] and "+p" in jaxlib["version"]
    report = nox(quick, "cpu_smoke")
    assert report["passed"] and evaluate(quick, report, "jax._src.lib.lapack.PATCHED") == 7
