import pytest

from jaxkiln.smoke import test_selection
from jaxkiln.util.errors import InputError

NAMES = """api core fft scipy_fft lax lax_numpy lax_numpy_reducers lax_autodiff linalg scipy_stats
lax_scipy_special_functions lax_control_flow pallas/pallas pallas/ops multiprocess/pjit pjit"""
TESTS = [*(f"tests/{name}_test.py" for name in NAMES.split()), "jaxlib/pytree_test.py"]
TEXTS = {"tests/api_test.py": "from jax._src.interpreters import mlir, partial_eval as pe\n"}


def select(*asked, changed=(), core_if_empty=False):
    return test_selection.select(
        asked, TESTS, changed, lambda test: TEXTS.get(test, ""), core_if_empty=core_if_empty
    )


@pytest.mark.parametrize(
    ("path", "names"),
    [
        ("jax/_src/lax/special.py", "lax_scipy_special_functions"),
        ("jax/_src/numpy/fft.py", "fft"),
        ("jax/_src/numpy/reductions.py", "lax_numpy_reducers"),
        ("jax/_src/scipy/stats/_core.py", "scipy_stats"),
        ("jax/_src/lax/control_flow/loops.py", "lax_control_flow"),
        ("jax/_src/pjit.py", "pjit"),
        ("jax/_src/interpreters/partial_eval.py", "api"),
        ("jaxlib/gpu/solver_kernels.cc", "linalg"),
        ("tests/pallas/ops_test.py", "pallas/ops"),
        ("tests/deleted_test.py", ""),
        ("docs/fft.md", ""),
    ],
)
def test_a_patched_file_selects_its_tests(path, names):
    found = select("patched", changed=[path])
    assert found.patched == tuple(f"tests/{name}_test.py" for name in names.split())
    assert (found.core, found.untested) == ((), ())


def test_no_file_runs_twice_and_a_module_without_tests_is_named():
    changed = ["jax/_src/core.py", "jax/_src/lonely.py", "jaxlib/pytree_test.py"]
    assert select("core", "patched", "fft_test", changed=changed) == test_selection.Selection(
        named=("tests/fft_test.py",),
        patched=("jaxlib/pytree_test.py", "tests/core_test.py"),
        core=("tests/linalg_test.py",),
        untested=("jax/_src/lonely.py",),
    )


def test_a_required_run_takes_core_only_if_the_patches_select_nothing():
    assert select("patched").core == ()
    assert "tests/fft_test.py" in select("patched", core_if_empty=True).core
    assert select("patched", changed=["jax/_src/api.py"], core_if_empty=True).core == ()


def test_names_may_be_folders_or_single_tests_and_must_exist():
    assert select("pallas/", "./tests/api_test.py::A::b").named == (
        *("tests/pallas/ops_test.py", "tests/pallas/pallas_test.py", "tests/api_test.py::A::b"),
    )
    with pytest.raises(InputError, match=r"linalg_test\.py"):
        select("linalg_tests.py")


def test_the_users_packages_replace_upstreams_pins():
    listed = "# note\nabsl-py\npytest<9.0  # why\nmpmath==1.3.0\nauditwheel\n--index-url=x\n"
    found = test_selection.requirements(listed, ["MPMath>=1.4"])
    assert found[3:] == ["absl-py", "pytest<9.0", "MPMath>=1.4"] and "pytest-xdist" in found


@pytest.mark.parametrize(
    ("host_gib", "gpus", "count"),
    [
        (128, None, 16),
        (5, None, 2),
        (128, [11.5], 3),
        (128, [80, 7], 4),
        (128, [1], 1),
        (64, [], 1),
    ],
)
def test_workers_fit_the_free_memory_of_host_and_gpus(host_gib, gpus, count):
    assert test_selection.workers(16, host_gib, gpus) == count
