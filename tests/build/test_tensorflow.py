"""TensorFlow's recipe: on its miniature with real Bazel, and each era's plan from the tables."""

import json
import zipfile

import pytest

from jaxkiln.host.python import running_python
from jaxkiln.index import published
from jaxkiln.index.client import Index
from jaxkiln.index.settings import read_settings
from jaxkiln.model.checkout import Checkout
from jaxkiln.smoke.checks import RunningChecks
from jaxkiln.util.files import link_or_copy
from jaxkiln.wheels.output_folder import describe_set
from tests import rig
from tests.miniature.tensorflow_history import make_tensorflow
from tests.support.project import FOUR, edit, findings, replace_in, write_script

TWO = edit("tensorflow/ops.py", "TWO = 2", "TWO = 22", above="ONE = 1", below="THREE = 3", line=1)
TARGET = "//tensorflow/tools/pip_package:"


@pytest.fixture
def tensorflow(project, tools):
    tree = make_tensorflow(project.folder / "tensorflow")
    project.env |= {"JAXKILN_SOURCE": str(tree.path), "JAXKILN_PROJECT": "tensorflow"}
    project.add_patch("tensorflow/two.patch", TWO)
    project.add_patch("for-jax.patch", FOUR)
    project.commits = tree.commits
    return project


def test_the_wheel_target_with_cuda_then_the_store_and_a_patch_that_does_not_compile(tensorflow):
    assert tensorflow.invoke("pin")["commit"] == tensorflow.commits["2.21.0"]
    build = ("build", "--compute=8.6", "--cuda=12.4.0")
    result = tensorflow.invoke(*build)
    (wheel,) = result["wheels"]
    assert (result["era"], wheel["name"], wheel["origin"]) == (
        "tensorflow-hermetic",
        "tensorflow",
        "built",
    )
    assert [(p["name"], p["state"]) for p in result["patches"]] == [("two.patch", "applied")]
    assert b"TWO = 22" in zipfile.ZipFile(tensorflow.dist / wheel["file"]).read("tensorflow/ops.py")
    assert "CUDA 12.5" in str(
        [f for f in result["findings"] if f["cause"] == "untested-configuration"]
    )
    assert tensorflow.invoke("audit", "--compute=8.6")["wheels"][0]["sm"] == [86]
    assert tensorflow.invoke(*build, "--bazel=/absent")["wheels"] == [wheel | {"origin": "cached"}]
    assert tensorflow.invoke("build", "--from-manifest=dist")["identical"]

    replace_in(tensorflow.tree() / "tensorflow/core.cc", "WITH_XLA;", "WITH_XLA")
    assert "/patches/tensorflow/" in tensorflow.invoke("patch.new", "--name=broken")["files"][0]
    assert "core.cc:2" in tensorflow.refused(1, "build-failed", *build)
    assert "Compiling tensorflow\n" not in tensorflow.said and tensorflow.leftovers() == []


def test_the_clang_config_brings_neither_tensorrt_nor_its_own_capabilities(tensorflow):
    flags = ("--ref=2.16.1", "--cuda=12.4", f"--cuda-path={rig.COMPILERS}", "--compute=8.6")
    tensorflow.invoke("build", *flags)
    assert tensorflow.invoke("audit")["wheels"][0]["sm"] == [86]


def test_the_packing_script_without_xla_and_with_the_output_elsewhere(tensorflow):
    root = tensorflow.folder / "other-disk"
    flags = ("--ref=2.12.0", "--cpu", "--enable-xla=off", f"--output-root={root}")
    planned = tensorflow.invoke("build", "--dry-run", *flags[:2])
    result = tensorflow.invoke("build", *flags)
    assert result["era"] == "tensorflow-packager" and result["native_key"] != planned["native_key"]
    python = tensorflow.pip_install(
        tensorflow.folder / "venv", "--no-deps", tensorflow.dist / result["wheels"][0]["file"]
    )
    library = "tensorflow.__path__[0] + '/libtensorflow.so'"
    code = f"import ctypes, tensorflow; print(ctypes.CDLL({library}).with_xla())"
    assert tensorflow.execute(python, "-Ic", code).stdout == "0\n"
    assert any(root.glob("*/execroot"))
    tensorflow.invoke("clean", "--max-size=0")
    assert list(root.iterdir()) == []


@pytest.mark.parametrize(
    ("ref", "cuda", "target", "options", "answers"),
    [
        ("1.15.0", "10.0", "build_pip_package", [], {"TF_CUDA_COMPUTE_CAPABILITIES": "7.0"}),
        ("r2.10", "11.2", "build_pip_package", [], {"TF_CUDNN_VERSION": "8", "TF_NEED_CLANG": "0"}),
        ("v2.16.1", "12.3", "build_pip_package", ["--repo_env=TF_PYTHON_VERSION=3.11"], {}),
        ("v2.17.0", "12.3", "wheel", ["--repo_env=TF_CUDA_COMPUTE_CAPABILITIES=sm_70"], {}),
        (
            "v2.17.0",
            "12.3",
            "wheel",
            ["--repo_env=WHEEL_NAME=tensorflow"],
            {"TF_CUDA_VERSION": "12.3"},
        ),
        ("v2.18.0", "12.5", "wheel", ["--config=cuda_wheel"], {"HERMETIC_CUDNN_VERSION": "9.3.0"}),
        ("v2.20.0", "12.5", "wheel", ["--repo_env=USE_PYWRAP_RULES=1"], {"TF_CUDA_CLANG": "1"}),
        ("v2.21.0", "12.5", "wheel", ["--config=clang_local"], {}),
    ],
)
def test_each_eras_target_options_and_answers(project, ref, cuda, target, options, answers):
    (project.root / "configs/mine.toml").write_text(f'project = "tensorflow"\nref = "{ref}"\n')
    plan = project.invoke("build", "--dry-run", "--profile=mine", f"--cuda={cuda}", "--compute=7.0")
    configure, bazel = (
        next(c for c in plan["commands"] if w in c["argv"])
        for w in ("configure.py", "--config=cuda")
    )
    assert bazel["argv"][-1] == TARGET + target and set(options) <= set(bazel["argv"])
    assert ("--config=cuda_wheel" in bazel["argv"]) == (ref >= "v2.18")
    assert answers.items() <= configure["env"].items()
    untested = [f["evidence"] for f in plan["findings"] if f["cause"] == "untested-configuration"]
    assert not [text for text in untested if "CUDA" in text or "cuDNN" in text or "Python" in text]


def test_what_tensorflow_cannot_do_is_refused(project):
    flags = ("build", "--dry-run", "--project=tensorflow")
    project.refused(2, "bad-setting", *flags, "--native=prebuilt")
    project.refused(2, "bad-setting", *flags, "--profile=quick")
    project.refused(2, "platform-unsupported", *flags, "--rocm=6")
    project.refused(2, "unknown-ref", *flags, "--ref=9.9.9")
    project.refused(2, "bad-setting", "bundle", "--project=tensorflow")
    assert "untested-configuration" in findings(project.invoke(*flags, "--python=3.9"))


def test_the_published_cpu_wheel_passes_on_the_cpu_and_never_on_a_gpu(project, tools):
    wanted = Checkout("2.21.0", "2.21.0", "2.21.0")
    (wheel,) = published.native_wheels(
        Index(read_settings()), ["tensorflow-cpu"], wanted, running_python()
    )
    link_or_copy(wheel, project.dist / wheel.name)
    write_script(project.root / "tensorflow/__init__.py", "raise SystemExit('the source tree')")
    project.env["PYTHONPATH"] = str(project.root)
    # Where `bench` puts its own, so that TensorFlow's bytecode is compiled once for both.
    venv = project.home / "venvs/cpu_bench-a"
    report = project.invoke("verify", "--project=tensorflow", f"--venv={venv}")
    assert {(c["status"], c["device"]) for c in report["checks"][1:]} == {("passed", "cpu")}
    assert "without CUDA" in project.refused(1, "cpu-only-install", "verify", "--backend=gpu")

    # Were the host to have a GPU and the wheel to claim CUDA, the checks would still refuse.
    with RunningChecks(
        venv / "bin/python", describe_set(project.dist), "gpu", project.folder / "log", 120
    ) as running:
        checks = running.results().checks
    assert checks[0].status == "failed" and "built without CUDA, sees no GPU" in checks[0].message

    project.invoke("bench", "--only=matmul/float32-highest/256", "--budget=1")
    (timing,) = json.loads((project.root / "reports/cpu_bench.json").read_text())["workloads"]
    assert (timing["status"], timing["device"], timing["flops"]) == ("passed", "cpu", 2 * 256**3)
