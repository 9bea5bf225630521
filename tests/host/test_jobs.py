"""Choosing the Python and the job count, and telling which files are native inputs."""

from dataclasses import replace
from pathlib import Path

import pytest

from jaxkiln.compat.choose import choose_python
from jaxkiln.config import tables
from jaxkiln.host.jobs import Tuning, choose_jobs, retuned
from jaxkiln.model.machine import Python, Resources
from jaxkiln.model.plan import Jobs, Toolchain
from jaxkiln.upstream.native import is_native_in_jax as is_native
from jaxkiln.upstream.releases import known_release


def checkout(ref):
    return known_release(tables.releases(), ref).checkout


def test_the_running_python_is_chosen_unless_the_checkout_cannot_use_it():
    assert choose_python(None, Python("3.11"), checkout("0.10.2")) == (Python("3.11"), ())
    for running, ref, chosen in (("3.11", "0.11.0", "3.12"), ("3.14", "0.4.35", "3.13")):
        python, (warning,) = choose_python(None, Python(running), checkout(ref))
        assert python.version == chosen and chosen in warning.evidence
    _, (problem,) = choose_python(Python("3.11"), Python("3.13"), checkout("0.11.0"))
    assert problem.severity == "error" and "--python=3.12" in problem.remedy


HOST = Resources(
    cores=24, memory_gib=64, available_gib=60, limit_gib=None, swap_gib=0, disk_free_gib=99
)


@pytest.mark.parametrize(
    ("asked", "host", "learnt", "jobs", "reason"),
    [
        (None, {}, None, 24, "each core"),
        (None, {"available_gib": 8}, None, 2, "8 GiB of available memory"),
        (None, {"available_gib": 8, "swap_gib": 64}, None, 4, "64 GiB of swap"),
        (None, {"available_gib": 8, "swap_gib": 64, "limit_gib": 9}, None, 2, "container's limit"),
        (None, {"available_gib": 1}, 6, 1, "limited by"),
        (None, {}, 6, 6, "earlier build"),
        (12, {"available_gib": 1}, 6, 12, "as asked"),
    ],
)
def test_the_job_count_and_its_reason(asked, host, learnt, jobs, reason):
    chosen = choose_jobs(asked, replace(HOST, **host), Tuning(learnt))
    assert chosen.count == jobs and reason in chosen.reason


@pytest.mark.parametrize(
    ("retry", "tried"),
    [
        ("fewer-jobs", [(6, None), (3, None), (1, None)]),
        ("more-heap", [(12, 4096), (12, 6144)]),
        ("less-heap", [(12, 1024), (12, 512), (12, 256)]),
    ],
)
def test_retries_come_to_an_end(retry, tried):
    toolchain, found = Toolchain(Path(), Jobs(12, "")), []
    while toolchain := retuned(toolchain, retry, replace(HOST, limit_gib=8)):
        found.append((toolchain.jobs.count, toolchain.heap_mib))
    assert found == tried


def test_native_inputs():
    native = ["jaxlib/lapack.py", "jax_plugins/x.py", ".bazelrc", "jax/version.py", "unheard/of"]
    plain = ["jax/_src/api.py", "tests/api_test.py", "docs/index.md", "setup.py"]
    assert [path for path in native + plain if is_native(path, "0.6.0")] == native
    packer = "jax/tools/build_utils.py"
    assert (is_native(packer, "0.4.35"), is_native(packer, "0.6.0")) == (True, False)
