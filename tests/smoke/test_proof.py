"""JAX's tests and the user's own, on the miniature; and what a run leaves in reports/."""

import json
from xml.etree import ElementTree

import pytest

from tests.miniature import git
from tests.miniature.moving import with_numerics, without_bazel
from tests.support.project import BIN, FOUR, edit, new_file, replace_in, snapshot
from tests.support.pypi_server import pypi_server

TESTS = {
    "conftest.py": "import pytest\n@pytest.fixture\ndef four():\n    return 4\n",
    "tests/constants_test.py": "from jax import constants\ndef test_four(four):\n"
    "    assert constants.FOUR == four\n# end\n",
    "tests/fft_test.py": "import os, sys, jax\ndef test_it_is_the_wheel():\n"
    "    assert jax.__file__.startswith(sys.prefix) and os.environ['PYTEST_XDIST_WORKER']\n",
    "tests/tpu_test.py": "import pytest\ndef test_tpu():\n    pytest.skip('no TPU')\n",
}
FOURS_TEST = edit(
    "tests/constants_test.py",
    "    assert constants.FOUR == four",
    "    assert constants.FOUR == 11 * four",
    above="def test_four(four):",
    below="# end",
    line=2,
)


@pytest.fixture
def tested(forked, fork):
    without_bazel(fork)
    with_numerics(fork)
    fork.commit(TESTS)
    return forked


def cases(file):
    return {case.get("name") for case in ElementTree.parse(file).iter("testcase")}


def test_the_patched_tests_and_a_command_run_on_the_installed_wheels(tested, fork):
    patch = tested.add_patch(
        "four.patch", FOUR + FOURS_TEST + new_file("jax/x_test.py", "def test_x(): pass")
    )
    built = tested.invoke("build")
    patch.unlink()
    fork.commit({"tests/fft_test.py": "raise SystemExit\n"})
    tested.env |= {"PYTHONPATH": str(fork.path), "PYTEST_ADDOPTS": "-k nothing"}
    command = "--test=python -c 'import iniconfig, jax.constants as c; print(c.FOUR)' > seen"
    flags = ("--upstream-tests=patched,core", command, "--packages=iniconfig")
    report = tested.invoke("verify", *flags)
    assert report["tests"] == {"passed": 3, "failed": 0, "skipped": 0}
    assert report["upstream_tests"]["patched"] == ["jax/x_test.py", "tests/constants_test.py"]
    assert cases(report["reports"]["tests"]) == {"test_four", "test_x", "test_it_is_the_wheel"}
    assert {"import", "upstream_tests", "own_test"} <= cases(report["reports"]["junit"])
    assert (tested.root / "seen").read_text() == "44\n" and report["wheels"] == built["wheels"]
    assert "iniconfig" not in (tested.dist / "pylock.toml").read_text()

    assert "exit code 125" in tested.refused(1, "tests-failed", "verify", "--test=exit 125")
    assert not list(tested.dist.glob("*lock*"))
    assert not (tested.root / "reports/cpu_smoke.tests.xml").exists()
    skipped = tested.invoke("verify", "--upstream-tests=tpu_test.py", code=1)
    assert (skipped["error"]["cause"], skipped["tests"]["skipped"]) == ("no-tests-ran", 1)


def test_publish_runs_what_the_sets_profile_requires(tested, fork):
    profile = tested.root / "configs/strict.toml"
    profile.write_text('ref = "topic"\nupstream_tests = ["patched"]\n')
    tested.add_patch("four.patch", FOUR)
    tested.invoke("build", "--profile=strict")
    # As if from a source archive, in a home that has not fetched the commit.
    manifest = json.loads((tested.dist / "manifest.json").read_text())
    manifest |= {"commit": None, "source": None}
    manifest["source_archive"] = {"file": "jax.tar.gz", "sha256": "0" * 64}
    (tested.dist / "manifest.json").write_text(json.dumps(manifest))
    git(fork.path, "tag", "--force", f"jax-v{manifest['version']}")

    refused = tested.invoke("publish", "--index=index", "--profile=cpu", code=1)
    assert "constants_test.test_four: assert 44 == 4" in refused["error"]["message"]
    assert refused["tests"] == {"passed": 0, "failed": 1, "skipped": 0}
    report = json.loads((tested.root / "reports/publish.json").read_text())
    assert (report["passed"], report["wheels"]) == (False, manifest["wheels"])
    profile.unlink()
    assert "'strict'" in tested.refused(2, "unknown-profile", "publish", "--index=index")
    assert not (tested.root / "index").exists()

    # Another folder's profile of the same name cannot lower what the build recorded.
    profile.write_text('ref = "topic"\n')
    tested.refused(1, "tests-failed", "publish", "--index=index")
    manifest |= {"required_tests": [], "requires_command": True}
    (tested.dist / "manifest.json").write_text(json.dumps(manifest))
    assert "`test`" in tested.refused(2, "bad-profile", "publish", "--index=index")

    profile.write_text('ref = "topic"\ntest = "rm -r dist"\n')
    published = tested.invoke("publish", "--index=index")["wheels"]
    assert [w["sha256"] for w in published] == [w["sha256"] for w in manifest["wheels"]]


def test_a_night_without_patches_must_pass_the_core_tests(tested):
    profile = tested.root / "configs/nightly.toml"
    replace_in(profile, '["patched", "core"]', '["patched"]')
    tested.refused(2, "bad-setting", "nightly", "--skip=tests", "--index=index")
    untested = tested.invoke("nightly", "--skip=tests,bench")
    assert not (untested["good"] or untested["is_baseline"])
    with pypi_server(tested.folder / "server") as server:
        night = tested.invoke("nightly", "--skip=bench", f"--index={server.with_login}")
    assert {w.name for w in server.packages.iterdir()} == {w["file"] for w in night["wheels"]}
    kept = {**snapshot(tested.root / "reports"), **snapshot(tested.home / "logs")}
    assert "s3cret" not in f"{night}{tested.said}{kept}"
    last_good, (published,) = (
        tested.home / "nightly/nightly/last-good",
        tested.root.glob("*/sets/*"),
    )
    for folder in (tested.dist, last_good, published):
        assert night["wheels"][0]["sha256"] in (folder / "pylock.toml").read_text()
    assert night["good"] and night["tests"] == {"passed": 1, "failed": 0, "skipped": 0}
    assert cases(tested.root / "reports/cpu_smoke.tests.xml") == {"test_it_is_the_wheel"}
    assert night["wheels"][0]["sha256"] in (tested.root / "reports/nightly.md").read_text()

    tested.refused(1, "no-tests-ran", "verify", "--upstream-tests=patched")
    for task in ("verify", "bench"):
        for project in ("tensorflow", "torch"):
            assert project in tested.refused(2, "bad-setting", task, f"--project={project}")


SMOKE = ("cpu_smoke.json", "cpu_smoke.xml", "cpu_smoke.tests.xml")
BENCH = ("cpu_bench.json", "cpu_bench.md", "cpu_bench.compare.json")
NIGHT = ("nightly.json", "nightly.md", *SMOKE, *BENCH)
REPORTS = {*NIGHT, "gpu_smoke.json", "publish.json", "notes.txt"}


def plant_reports(folder):
    folder.mkdir()
    for name in REPORTS:
        (folder / name).write_text('{"passed": true}')


@pytest.mark.parametrize(
    ("command", "gone"),
    [
        ("verify --timeout=soon", SMOKE),
        ("verify --no-such-flag", SMOKE),
        ("verify --packages=pytest", SMOKE),
        ("verify --backend=tpu", (*SMOKE, "gpu_smoke.json")),
        ("verify --backend gpu --bundle=absent", ["gpu_smoke.json"]),
        ("bench --budget=0", BENCH),
        ("publish", ["publish.json"]),
        ("nightly --profile=absent", (*NIGHT, "gpu_smoke.json")),
        ("nightly --cpu --out=tasks.py", NIGHT),
        ("nightly --cpu --skip=all", NIGHT),
    ],
)
def test_a_refused_run_leaves_no_earlier_report(mini, command, gone):
    plant_reports(folder := mini.root / "kept")
    mini.invoke(*command.split(), "--reports", "kept", code=2)
    assert {file.name for file in folder.iterdir()} == REPORTS - {*gone}


def test_a_refused_session_leaves_no_earlier_report(project):
    plant_reports(folder := project.root / "reports")
    assert project.execute(BIN / "nox", "-s", "cpu_smoke", "--", "--backend=gpu").returncode
    assert {file.name for file in folder.iterdir()} == REPORTS - {*SMOKE}
