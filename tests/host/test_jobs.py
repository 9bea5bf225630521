"""Choosing the Python and the job count, and telling which files are native inputs."""

from dataclasses import replace
from pathlib import Path

import pytest

from jaxkiln.host.jobs import Tuning, choose_jobs, retuned
from jaxkiln.model.machine import Resources
from jaxkiln.model.plan import Jobs, Toolchain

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
