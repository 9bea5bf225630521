"""bench: its mechanics on a fake JAX, and every workload once on real JAX."""

import json
import time
from functools import partial

import psutil
import pytest

from jaxkiln.bench import sampling
from jaxkiln.bench.comparison import compare
from jaxkiln.bench.published_set import release_for
from jaxkiln.bench.results import read_history, read_run
from jaxkiln.bench.run import BenchRequest, benchmark, select_workloads
from jaxkiln.index.settings import IndexSettings
from jaxkiln.model.machine import Python
from tests.support.bench_results import stand_in_set
from tests.support.project import BIN, new_file

pytestmark = pytest.mark.slow
WORKLOADS = """
import itertools, os, pathlib, time
import jax
from benchmarks.harness import Case

def bench_good__changed():
    print("noise on stdout")
    assert os.environ["JAX_ENABLE_COMPILATION_CACHE"] == "false"
    return Case(lambda: jax.Array(1), 1, flops=1000)

def bench_good__same():
    return Case(
        lambda untimed: [jax.Array(0, cost=0.002)],
        0,
        prepare=lambda: jax.Array(0, cost=1).block_until_ready(),
        value=lambda results: results[0],
    )

def bench_bad__value():
    return Case(lambda: jax.Array(2), 1)

def bench_bad__later():
    calls = itertools.count(1)
    return Case(lambda: jax.Array(next(calls)), 1)

def bench_bad__device():
    return Case(lambda: jax.Array(1, platform="tpu"), 1)

def bench_bad__crash():
    return Case(os.abort, 1)

def bench_hang():
    pathlib.Path(__file__).with_name("hanging").touch()
    time.sleep(600)
"""


@pytest.fixture
def own(project, monkeypatch):
    """A project with workloads of its own, which is also the current folder."""
    (project.root / "benchmarks").mkdir()
    (project.root / "benchmarks/mine.py").write_text(WORKLOADS)
    monkeypatch.chdir(project.root)
    return project


def test_a_slower_set_is_a_regression_and_sampling_stops_when_that_is_clear(own):
    stand_in_set(own.dist, cost=0.0015)
    stand_in_set(own.root / "old")
    said = own.invoke("bench", "--against=old", "--only=good", code=1)
    assert said["error"]["cause"] == said["verdict"] == "regression"
    rows = [(row["name"], row["verdict"], round(row["ratio"], 3)) for row in said["workloads"]]
    assert rows == [("good/changed", "regression", 1.5), ("good/same", "no-change", 1)]

    base, new = (read_run(own.root / f"reports/cpu_bench{end}.json") for end in (".base", ""))
    assert [timing.seconds for timing in base.workloads] == [0.001, 0.002]
    assert base.workloads[0].flops_per_second == 1e6
    assert {len(side) for t in base.workloads for side in (t.processes, t.control)} == {3}
    assert compare(base, new).rows[0].change.low == said["workloads"][0]["low"]
    assert read_history(own.home / "history/bench", "cpu") == [new]


def test_each_bad_workload_is_named_and_the_others_go_on(own):
    measured = benchmark(BenchRequest(stand_in_set(own.dist), "cpu", only=("bad", "good/same")))
    found = {t.name: (t.status, t.message.rpartition(": ")[2]) for t in measured.new.workloads}
    assert found.pop("bad/later")[0] == "failed"
    assert found == {
        "good/same": ("passed", ""),
        "bad/value": ("failed", "the result is off by 1; 0.0001 is allowed"),
        "bad/device": ("failed", "the result is on the tpu, not on the cpu"),
        "bad/crash": ("crashed", "signal SIGABRT"),
    }
    assert len(measured.new.by_name["good/same"].processes) == sampling.PROCESSES_ALONE
    assert measured.error.exit_code == 1 and "bad/crash" in measured.error.message


def test_a_base_that_cannot_be_imported_is_no_pass(own):
    old = stand_in_set(own.root / "old", then="raise ImportError('broken')")
    measured = benchmark(BenchRequest(stand_in_set(own.dist), "cpu", old, only=("good",)))
    assert measured.comparison.verdict == "inconclusive" and not measured.new.failures
    assert "base set: import jax: ImportError: broken" in measured.error.message


def test_a_workload_that_hangs_is_stopped(own, monkeypatch):
    monkeypatch.setattr(sampling, "sample", partial(sampling.sample, timeout=2))
    measured = benchmark(BenchRequest(stand_in_set(own.dist), "cpu", only=("hang",)))
    assert measured.error.cause == "bench-hung" and not own.leftovers()


def test_an_interrupted_run_leaves_no_pass_and_no_process(own):
    stand_in_set(own.dist)
    (stale := own.root / "reports/cpu_bench.json").parent.mkdir()
    stale.touch()
    with own.start("bench", "--only=hang") as running:
        while not (own.root / "benchmarks/hanging").exists():
            assert running.poll() is None, running.stderr.read()
            time.sleep(0.05)
        assert not stale.exists()
        workers = psutil.Process(running.pid).children()
        running.terminate()
        assert running.wait() == 130
    assert workers and not any(worker.is_running() for worker in workers)


def test_bad_input_is_refused_before_a_venv_is_made(own):
    stand_in_set(own.dist)
    assert "good/same" in own.refused(2, "unknown-workload", "bench", "--only=good,matmull")
    assert "nowhere" in own.refused(2, "bad-manifest", "bench", "--against=nowhere")
    own.refused(2, "bad-setting", "bench", "--history=tasks.py")
    done = own.execute(BIN / "nox", "-s", "gpu_bench")
    assert done.returncode and "cpu-only-install" in done.stderr
    assert not (own.home / "venvs").exists()


def test_an_unpublished_version_is_compared_with_the_release_before_it(tmp_path, caplog):
    for version in ("0.4.9", "0.4.35", "0.5.0"):
        (tmp_path / f"jax-{version}.tar.gz").touch()
    choose = partial(release_for, python=Python("3.11"), settings=IndexSettings.only(tmp_path))
    assert choose("0.4.35") == "0.4.35" and "not published" not in caplog.text
    assert choose("0.4.36") == "0.4.35" and "0.4.36 is not published" in caplog.text


@pytest.mark.xdist_group("real-jax")
def test_every_workload_passes_on_real_jax_and_pypi_is_the_unpatched_release(project):
    project.add_patch("mine.patch", new_file("jax/mine.py", "MINE = 1"))
    version = project.invoke("build", "--profile=quick")["version"]
    done = project.execute(BIN / "nox", "-s", "cpu_bench", "--", "--budget=1")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "findfont" not in done.stderr and "Try --budget=" in done.stderr
    stored = json.loads((project.root / "reports/cpu_bench.json").read_text())["workloads"]
    assert [row["name"] for row in stored] == [w.name for w in select_workloads((), "cpu", "jax")]
    for row in stored:
        assert (row["status"], row["device"]) == ("passed", None if row["reference"] else "cpu")
        assert row["flops_per_second"] or not row["name"].startswith("matmul")
        is_latency = row["reference"] or row["name"].startswith(("jit", "dispatch"))
        assert row["timed"] == ("waited" if is_latency else "queued") and row["latency"]

    said = project.invoke("bench", "--against=pypi", "--only=dispatch/jitted", "--budget=1")
    sides = [(said[side]["version"], said[side]["patches"]) for side in ("base", "new")]
    assert sides == [(version, []), (version, ["mine.patch"])]
    assert said["interleaved"] and said["workloads"][0]["ratio"] > 0
