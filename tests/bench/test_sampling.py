"""The real worker and sampler, on a simulated GPU whose kernel times are known."""

import os
import sys

import pytest

from jaxkiln.bench import sampling
from jaxkiln.bench.budget import Costs, processes_to_decide, shortfall
from jaxkiln.bench.results import Timing
from jaxkiln.bench.workloads import find_workloads, select
from jaxkiln.util.command import Command
from tests.support.project import REPOSITORY

# It has a clock of its own. A call takes the host 10 us and queues a kernel; a wait adds 40 us.
# No result is freed before a wait, which is the worst case for memory.
JAX = """
import pathlib, sys, types
import numpy

sys.prefix = str(pathlib.Path(__file__).parent)
now = busy_until = held = 0
sys.modules["__main__"].perf_counter = lambda: now
tree_util = types.SimpleNamespace(tree_leaves=lambda tree: [tree])
config = types.SimpleNamespace(jax_enable_compilation_cache=False, jax_compilation_cache_dir=None)
config.update = lambda name, value: setattr(config, name, value)
sys.modules["jax._src.compilation_cache"] = types.SimpleNamespace(reset_cache=lambda: None)
gpu = types.SimpleNamespace(
    platform="gpu", device_kind="simulated", memory_stats=lambda: {"bytes_limit": 48e9}
)
devices = lambda: [gpu]

class Array:
    def __init__(self, kernel, nbytes=4, value=1):
        global now, busy_until, held
        now += 10e-6
        busy_until = max(busy_until, now) + kernel
        held += nbytes
        assert held <= 16e9, "out of memory"
        self.nbytes, self.value, self.ready, self.devices = nbytes, value, busy_until, devices

    def __array__(self, dtype=None, copy=None):
        return numpy.asarray(self.value)

    def block_until_ready(self):
        global now, held
        now, held = max(now, self.ready) + 40e-6, 0
"""
WORKLOADS = """
import itertools, os, pathlib
import jax
from benchmarks.harness import Case, saved, variants

SIDE = os.environ["SIDE"]

def note(name):
    with pathlib.Path(__file__).with_name(name).open("a") as notes:
        notes.write(SIDE + " ")
    return 1

def compiled(name):
    folder = jax.config.jax_enable_compilation_cache and jax.config.jax_compilation_cache_dir
    if not (folder and os.path.exists(folder + "/code")):
        note(name)
    if folder:
        os.makedirs(folder, exist_ok=True)
        pathlib.Path(folder, "code").touch()

@variants(micros=[2, 32, 300, 1450, 22000])
def bench_time__kernel(micros):
    return Case(lambda: jax.Array(micros * 1e-6), 1, queued=True)

def bench_time__large():
    return Case(lambda: jax.Array(400e-6, nbytes=1e9), 1, queued=True)

def bench_time__waited():
    return Case(lambda: jax.Array(32e-6), 1)

def bench_time__wrong():
    calls = itertools.count(1)
    return Case(lambda: jax.Array(32e-6, value=next(calls)), 1, queued=True)

def bench_time__prepared():
    return Case(lambda _: jax.Array(0), 1, prepare=dict, queued=True)

def bench_reuse__same():
    compiled("same")
    return Case(lambda: jax.Array(1e-3), saved("expected", lambda: note("expected")), queued=True)

def bench_reuse__slower():
    compiled("slower")
    return Case(lambda: jax.Array(38e-6 if SIDE == "new" else 32e-6), 1, queued=True)

def bench_reuse__compile():
    def run(_):
        assert not jax.config.jax_enable_compilation_cache
        return jax.Array(1e-3)
    return Case(run, 1, prepare=dict)
"""


def sample(folder, only, sides, budget):
    for name, text in (("jax", JAX), ("jaxlib", ""), ("mine", WORKLOADS)):
        (folder / f"{name}.py").write_text(text)
    argv = (sys.executable, str(REPOSITORY / "benchmarks/worker.py"), "gpu", str(folder))
    env = {"PYTHONPATH": os.fspath(folder)}
    commands = {side: Command(argv, folder, env | {"SIDE": side}) for side in sides}
    workloads = select(find_workloads([folder], "gpu"), [only])
    return sampling.sample(commands, workloads, budget, folder / "log").timings


def test_queued_calls_give_the_time_of_a_plain_loop_and_latency_is_kept(tmp_path, caplog):
    found = sample(tmp_path, "time", ["new"], budget=0.01)["new"]
    for micros in (2, 32, 300, 1450, 22000):
        timing, loop = found[f"time/kernel/{micros}"], max(micros, 10) + (40 + min(micros, 10)) / 50
        assert timing.timed == "queued" and timing.seconds * 1e6 == pytest.approx(loop, rel=0.01)
        assert timing.latency * 1e6 == pytest.approx(micros + 50)
    assert found["time/large"].seconds == pytest.approx(401e-6, rel=0.05)
    assert (found["time/waited"].timed, found["time/waited"].seconds) == ("waited", 82e-6)
    assert found["time/wrong"].fault == "wrong-value"
    assert "cannot be `queued`" in found["time/prepared"].message
    assert "Try --budget=" in caplog.text


def test_a_side_reuses_its_own_code_only_while_all_processes_agree(tmp_path, caplog):
    found = sample(tmp_path, "reuse", ["new", "base", "control"], budget=600)
    assert [len(timing.processes) for timing in found["new"].values()] == [3, 3, 3]
    for name, times in (("same", 1), ("expected", 1), ("slower", 3)):
        assert sorted((tmp_path / name).read_text().split()) == sorted(
            ["new", "base", "control"] * times
        )
    assert found["new"]["reuse/slower"].seconds / found["base"]["reuse/slower"].seconds > 1.18
    assert "budget" not in caplog.text.replace(str(tmp_path), "")


@pytest.mark.parametrize(
    ("budget", "done", "needed", "avoidable", "says"),
    [
        (110, 1, 3, 0, "at least 3. Try --budget=230, or keep the budget with --only=quick."),
        (20, 1, 3, 0, "Try --budget=230."),
        (110, 1, 3, 20, None),
        (120, 1, 3, 0, None),
        (300, 3, 12, 0, "quick needs about 12 processes. Try --budget=890, or keep the budget"),
    ],
)
def test_a_small_budget_gets_a_warning_with_flags_that_fit(budget, done, needed, avoidable, says):
    costs, names = Costs(3, {"quick": 2, "slow": 32}, avoidable), ("quick", "slow")
    warning = shortfall(budget, 37 * done, done, dict.fromkeys(names, needed), costs)
    assert says in warning if says else warning is None


def test_noisier_samples_need_more_processes():
    def needed(noise):
        base = Timing(name="x", processes=((1,),) * 3, control=((1,), (1 + noise,), (1 - noise,)))
        new = Timing(name="x", processes=((1 + noise,), (1 - noise,), (1,)))
        return processes_to_decide(base, new, 0.01)

    assert needed(0.01) == 6 < needed(0.1) < needed(0.2)
