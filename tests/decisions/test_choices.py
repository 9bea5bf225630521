"""CUDA, Python, jobs, and what counts as native."""

import pytest

from jaxkiln.base import tables
from jaxkiln.base.config import load_request
from jaxkiln.base.errors import InputError
from jaxkiln.base.model import Python
from jaxkiln.decisions.cuda import choose_cuda
from jaxkiln.decisions.native import is_native
from jaxkiln.decisions.python import choose_python
from jaxkiln.decisions.releases import known_release
from jaxkiln.decisions.resources import choose_jobs


def checkout(ref):
    return known_release(tables.releases(), ref).checkout


def cuda(ref, gpus=(), **flags):
    request = load_request({"profile": "cpu", **flags})
    return choose_cuda(request, checkout(ref), gpus, tables.nvidia())


@pytest.mark.parametrize(
    ("typed", "spelled"),
    [
        (("12.6", "9.5"), ("12.6.0", "9.5.0")),
        (("12.1", "8.9.7"), ("12.1.1", "8.9.7.29")),
        (("12.99", "9.5.0.50"), ("12.99.0", "9.5.0")),
    ],
)
def test_versions_are_spelled_as_bazel_looks_them_up(typed, spelled):
    chosen, notes = cuda("0.6.0", cuda=typed[0], cudnn=typed[1])
    assert (chosen.version, chosen.cudnn) == spelled
    assert [spelled[i] in notes[i].evidence for i in (0, 1)] == [True, True]


def test_upstreams_capabilities_are_cut_to_what_this_cuda_knows():
    old, new, newest = (cuda("0.10.2", cuda=v)[0] for v in ("12.4.0", "12.9.1", "13.0.0"))
    assert old.compute == ("sm_50", "sm_60", "sm_70", "sm_80", "compute_90")
    assert (old.compute_is_default, new.compute_is_default) == (False, True)
    assert (newest.compute[0], newest.cudnn) == ("sm_75", "9.12.0")


@pytest.mark.parametrize(
    ("ref", "flags", "gpus", "says"),
    [
        ("0.7.1", {"cuda": "13.0.0"}, (), "CUDA 12, not 13"),
        ("0.4.35", {"cuda": "11.8"}, (), "CUDA 12, not 11"),
        ("0.4.30", {"cuda": "12.4.0", "toolkit": "hermetic"}, (), "before hermetic"),
        ("0.6.0", {"cuda": "12.4.0"}, ("sm_120",), "this host's GPU"),
        ("0.8.0", {"cuda": "13.0.0", "compute": "7.0"}, (), "cannot compile for sm_70"),
    ],
)
def test_what_cannot_build_is_refused(ref, flags, gpus, says):
    with pytest.raises(InputError, match=says):
        cuda(ref, gpus, **flags)


def test_python_is_ours_unless_the_tree_cannot_use_it():
    assert choose_python(None, Python("3.11"), checkout("0.10.2")) == (Python("3.11"), ())
    for running, ref, chosen in (("3.11", "0.11.0", "3.12"), ("3.14", "0.4.35", "3.13")):
        python, (warning,) = choose_python(None, Python(running), checkout(ref))
        assert python.version == chosen and chosen in warning.evidence
    with pytest.raises(InputError, match=r"--python=3\.12"):
        choose_python(Python("3.11"), Python("3.13"), checkout("0.11.0"))


@pytest.mark.parametrize(
    ("asked", "cores", "free_gib", "jobs"),
    [(None, 24, 64, 24), (None, 8, 8, 2), (None, 6, 1, 1), (12, 2, 1, 12)],
)
def test_jobs(asked, cores, free_gib, jobs):
    assert choose_jobs(asked=asked, cores=cores, free_gib=free_gib).count == jobs


def test_native_inputs():
    native = ["jaxlib/lapack.py", "jax_plugins/x.py", ".bazelrc", "jax/version.py", "unheard/of"]
    plain = ["jax/_src/api.py", "tests/api_test.py", "docs/index.md", "setup.py"]
    assert [path for path in native + plain if is_native(path, "0.6.0")] == native
    packer = "jax/tools/build_utils.py"
    assert (is_native(packer, "0.4.35"), is_native(packer, "0.6.0")) == (True, False)
