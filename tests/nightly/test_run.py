import json
import os
import re
import subprocess

import pytest

from jaxkiln.cli.tasks import namespace
from jaxkiln.config.locks import read_lock
from jaxkiln.util.files import sha256_of
from tests import rig
from tests.miniature.moving import add_workload, with_numerics, without_bazel
from tests.support.project import (
    BIN,
    FOUR,
    REPOSITORY,
    TYPENAME,
    edit,
    new_file,
    origins,
    replace_in,
    snapshot,
)

NINE = edit(
    "jax/constants.py", "NINE = 9", "NINE = 99", above="EIGHT = 8", below="TEN = 10", line=10
)
TWO = edit("jax/constants.py", "TWO = 2", "TWO = 22", above="ONE = 1", below="THREE = 3", line=3)


@pytest.fixture
def nightly(forked, fork):
    with_numerics(fork)
    add_workload(forked)
    del forked.env["JAXKILN_REF"], forked.env["JAXKILN_SOURCE"]
    for file in (forked.root / "configs").glob("*.*"):
        file.unlink()
    (forked.root / "configs/nightly.toml").write_text(f'ref = "topic"\nsource = "{fork.path}"\n')
    forked.env |= {"JAXKILN_ONLY": "tanh", "JAXKILN_BUDGET": "10"}
    return forked


def statuses(night):
    return " ".join(step["status"] for step in night["steps"])


def section(project, title):
    text = (project.root / "reports/nightly.md").read_text().replace("\\", "")
    found = re.search(rf"^## .*{title}.*\n\n((?:- .*\n)+)", text, re.MULTILINE)
    return found[1] if found else ""


def change_constants(fork, **values):
    text = (fork.path / "jax/constants.py").read_text()
    for name, value in values.items():
        text = re.sub(rf"{name} = \d+", f"{name} = {value}", text)
    return fork.commit({"jax/constants.py": text})


def test_nights_with_upstream_moving_between_them(nightly, fork):
    (nightly.patches / "jax" / TYPENAME).unlink()
    for name, text in (("four", FOUR), ("nine", NINE), ("two", TWO)):
        nightly.add_patch(f"{name}.patch", text)
    nightly.add_patch("zero.patch", new_file("jax/mine.py", "MINE = 1"))
    index = nightly.folder / "index"
    first = nightly.invoke("nightly", f"--index={index}")
    assert first["good"] and statuses(first) == "passed " * 6 + "skipped passed"
    assert (first["upstream"], first["conflicts"], origins(first)) == ([], [], ["built"])
    assert json.loads((nightly.root / "reports/cpu_smoke.json").read_text())["passed"]

    (nightly.root / "configs/old.toml").write_text(f'ref = "topic"\nsource = "{fork.path}"\n')
    nightly.invoke("pin", "--profile=old")
    moved = change_constants(fork, FOUR=44, NINE=0, TWO=0)
    published = snapshot(index)
    second = nightly.invoke("nightly", f"--index={index}", code=1)
    assert statuses(second) == "passed failed" + " not-run" * 6 and not second["good"]
    assert (second["commit"], second["previous"], second["commits"]) == (moved, first["commit"], 1)
    assert read_lock(nightly.root / "configs/nightly.lock").commit == moved
    assert section(nightly, "can be deleted") == (
        "- four.patch, once these profiles move past it too: old\n"
    )
    assert re.findall(r"- (\w+).patch", section(nightly, "conflict")) == ["nine", "two"]
    assert snapshot(index) == published and not (nightly.root / "reports/cpu_smoke.json").exists()

    checked = nightly.invoke("patch.check", code=1)["profiles"]
    assert {p["profile"]: [x["state"] for x in p["patches"]] for p in checked} == {
        "nightly": ["already-upstream", "conflict", "conflict", "applied"],
        "old": ["applied"] * 4,
    }
    for name in ("nine", "two"):
        (nightly.patches / f"{name}.patch").unlink()
    nightly.invoke("patch.check")
    third = nightly.invoke("nightly", f"--index={index}")
    assert statuses(third) == " ".join(["passed"] * 8) and origins(third) == ["cached"]
    assert third["previous"] == first["commit"] and third["speed"] != "regression"
    assert section(nightly, "conflict") == "" and "four.patch" in section(nightly, "deleted")
    simple = next(index.rglob("jaxlib")).parent.as_uri()
    nightly.env = {k: v for k, v in nightly.env.items() if not k.startswith("PIP_")}
    nightly.env["PIP_CONFIG_FILE"] = os.devnull  # which may name further indexes
    python = nightly.pip_install(
        nightly.folder / "venv", "--no-deps", f"--index-url={simple}", "jax", "jaxlib"
    )
    listed = nightly.execute(python, "-m", "pip", "freeze").stdout.split()
    assert listed == [f"{wheel['name']}=={wheel['version']}" for wheel in third["wheels"]]


def test_a_slower_or_wrong_night_is_not_good(nightly, fork):
    without_bazel(fork)
    unproven = nightly.invoke("nightly", "--skip=smoke,bench")
    assert not unproven["good"] and "not proven" in (nightly.root / unproven["summary"]).read_text()
    nightly.refused(2, "bad-setting", "nightly", "--skip=smoke", "--index=index")
    good = nightly.invoke("nightly", "--skip=bench")
    assert good["good"] and good["previous"] is None

    source = (fork.path / "jax/numpy.py").read_text()
    fork.commit({"jax/numpy.py": source + "fft.fft = placed(np.fft.ifft)\n"}, "<b>x</b> | [a](b)")
    assert nightly.invoke("nightly", code=1)["error"]["cause"] == "smoke-failed"
    page = (nightly.root / "reports/nightly.md").read_text()
    assert f"--good={good['commit']}" in page and "<b>" not in page and "[a](b)" not in page

    slow = "import time\ntanh = placed(lambda x: time.sleep(0.004) or np.tanh(x))\n"
    fork.commit({"jax/numpy.py": source + slow})
    slower = nightly.invoke("nightly", code=1)
    assert (slower["speed"], slower["previous"], slower["commits"]) == (
        "regression",
        good["commit"],
        2,
    )
    assert nightly.invoke("nightly", "--accept")["good"]


def test_the_first_night_with_queued_calls_times_the_baseline_again(nightly, fork):
    without_bazel(fork)
    history = nightly.folder / "history"
    night = ("nightly", f"--history={history}")
    assert nightly.invoke(*night, "--budget=1")["is_baseline"]

    # On a clock of its own, the workload is now far faster than its stored, waited-for times.
    (nightly.root / "benchmarks/own.py").write_text(
        "import sys\nimport jax, jax.numpy as jnp\nfrom benchmarks.harness import Case\n"
        "from benchmarks import smoke\nclock = [0.0]\n"
        "def tick(*_):\n    clock[0] += 1e-4\n"
        "sys.modules['__main__'].perf_counter, smoke.wait = lambda: clock[0], tick\n"
        "jax.tree_util = type('trees', (), {'tree_leaves': lambda tree: [tree]})\n"
        "def bench_tanh():\n"
        "    return Case(lambda: tick() or jnp.tanh([0.0]), [0.0], queued=True)\n"
    )
    fork.commit({"jax/more.py": ""})
    after = nightly.invoke(*night, "--budget=60")
    assert (after["speed"], after["good"], after["is_baseline"]) == ("no-change", True, True)
    assert "waited for in the other: tanh" in (nightly.root / "reports/cpu_bench.html").read_text()


def hashes(folder):
    return {sha256_of(wheel) for wheel in folder.rglob("*.whl")}


def test_a_night_releases_only_the_bytes_that_it_tested_and_measured(nightly, fork):
    without_bazel(fork)
    index, history = nightly.folder / "index", nightly.folder / "history"
    night = ("nightly", f"--index={index}", f"--history={history}", "--budget=1")
    # The workload's set-up outlasts the budget, so each comparison has one process a side.
    replace_in(nightly.root / "benchmarks/own.py", "    return", "    time.sleep(0.6)\n    return")
    (nightly.root / "benchmarks/intruder.py").write_text(
        "import os, subprocess\nfrom benchmarks.own import bench_tanh as work\n"
        "def bench_intruder():\n"
        f"    argv = [{str(BIN / 'invoke')!r}, 'build', '--profile=nightly', '--patches=other']\n"
        f"    env = {{**os.environ, 'JAXKILN_HOME': {str(nightly.home)!r}}}\n"
        f"    subprocess.run(argv, cwd={str(nightly.root)!r}, env=env, check=True, stdout=2)\n"
        "    return work()\n"
    )
    (nightly.root / "other").mkdir()
    (nightly.root / "other/four.patch").write_text(FOUR)
    first = {wheel["sha256"] for wheel in nightly.invoke(*night, "--only=intruder")["wheels"]}
    assert hashes(index) == hashes(history) == first != hashes(nightly.dist)

    source = (fork.path / "jax/numpy.py").read_text()
    slow = "import time\ntanh = placed(lambda x: time.sleep(0.04) or np.tanh(x))\n"
    fork.commit({"jax/numpy.py": source + slow})
    slower = nightly.invoke(*night, code=1)
    assert (slower["speed"], slower["error"]["cause"]) == ("inconclusive", "likely-regression")
    assert hashes(index) == hashes(history) == first

    fork.commit({"jax/numpy.py": source + "# as fast as before\n"})
    replace_in(nightly.root / "benchmarks/own.py", "sleep(0.002)", "sleep(0.05)")
    unclear = nightly.invoke(*night)
    assert (unclear["speed"], unclear["good"], unclear["is_baseline"]) == (
        "inconclusive",
        True,
        False,
    )
    assert hashes(history) == first < hashes(index)


def test_the_workflows_pass_actionlint_and_use_flags_that_exist(tools):
    files = list((REPOSITORY / ".github/workflows").glob("*.yml"))
    folder = rig.ROOT / "actionlint/bin"
    argv = [folder / "actionlint", f"-shellcheck={folder}/shellcheck", *files]
    done = subprocess.run(argv, cwd=REPOSITORY, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr

    calls = [c for f in files for c in re.findall(r"kiln (?!nox)([\w.]+)(.*)", f.read_text())]
    assert {"nightly", "patch.check"} <= {task for task, _ in calls}
    for task, flags in calls:
        known = {argument.name for argument in namespace[task].get_arguments()}
        assert set(re.findall(r" --([\w-]+)", flags)) <= {name.replace("_", "-") for name in known}
