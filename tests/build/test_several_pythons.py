"""build with a list of Pythons, and the check that the wheels' Python is on the host."""

import json
import sys

import pytest

from tests import rig
from tests.support.made_wheels import make_wheel, write_manifest
from tests.support.namespaces import without_network
from tests.support.project import findings, new_file, origins, snapshot


@pytest.mark.slow
def test_each_python_gets_a_set_and_what_they_share_is_made_once(mini, tools):
    (newer := mini.folder / "a,b/python").parent.mkdir()
    newer.symlink_to(rig.PYTHON)
    mini.env |= {"JAXKILN_PYTHON": f"{newer},3.11", "JAXKILN_REF": "0.4.35"}
    mini.env["JAXKILN_COMPUTE"] = "RTX 3060"
    make_wheel(mini.dist, "jax", "0.1")
    write_manifest(mini.dist)
    (mini.dist / "notes.txt").write_text("mine")
    older_set = snapshot(mini.dist)

    # Only the second Python rejects this line, and the first one's compile does not start.
    patch = mini.add_patch("alias.patch", new_file("jax/alias.py", "type Number = int"))
    assert "with Python 3.11" in mini.refused(1, "syntax-error", "build")
    assert "Compiling" not in mini.said and snapshot(mini.dist) == older_set
    mini.refused(1, "stale-set", "verify")
    patch.unlink()

    planned = mini.invoke("build", "--dry-run", "--rebuild")["sets"]
    with without_network(mini):
        first, second = built = mini.invoke("build", "--rebuild")["sets"]
    assert mini.said.count("Building jax") == 1 and first["wheels"][0] == second["wheels"][0]
    assert ["raw-jax" in str(plan["commands"]) for plan in planned] == [True, False]
    assert sorted(f.name for f in mini.dist.iterdir()) == ["notes.txt", "python3.11", "python3.13"]
    for result, plan, python in zip(built, planned, ("3.13", "3.11"), strict=True):
        folder = mini.dist / f"python{python}"
        assert json.loads((folder / "manifest.json").read_text()).items() <= result.items()
        assert result["out"] == plan["out"] == str(folder) and origins(result) == ["built"] * 3
        assert (result["python"], result["native_key"]) == (python, plan["native_key"])
        assert f"cp{python.replace('.', '')}" in result["wheels"][1]["file"]
        assert result["cuda"]["compute"] == ["sm_86"]
        mini.invoke("audit", f"--wheels={folder}")
    assert first["actions"]["local"] and "local" not in second["actions"]

    for task in ("verify", "bench", "audit"):
        mini.refused(2, "several-sets", task)
        assert f"--wheels={mini.dist}/python3.13" in mini.said
    mini.refused(2, "several-sets", "build", "--from-manifest=dist", "--dry-run")
    again = mini.invoke("build", "--from-manifest=dist/python3.11", "--dry-run")
    assert again["native_key"] == second["native_key"]

    mini.refused(2, "python-version-unsupported", "build", "--python=3.11,3.9")
    mini.refused(1, "stale-set", "verify")


def test_the_problems_of_all_the_pythons_are_reported_at_once(project):
    for task in (("build", "--dry-run"), ("doctor",)):
        message = project.refused(2, "python-version-unsupported", *task, "--python=3.11,3.9,3.8")
        assert "not 3.9" in message and "not 3.8" in message
    twice = ("build", "--profile=quick", "--dry-run", f"--python=3.11,{sys.executable}")
    assert "twice" in project.refused(2, "bad-setting", *twice)


def test_a_task_that_needs_one_python_says_so(project):
    bisect = ("bisect", "--good=a", "--bad=b", "--test=true")
    for task in (("nightly",), bisect, ("bundle",), ("verify",)):
        assert "3.12,3.13" in project.refused(2, "several-pythons", *task, "--python=3.12,3.13")


def test_a_python_that_the_host_lacks_is_known_before_the_compile(forked, fork):
    locks = {f"build/requirements_lock_3_{minor}.txt": "" for minor in (11, 29)}
    fork.commit({**locks, ".bazelrc": "build:cross_compile_linux_aarch64 --cpu=aarch64\n"})
    flags = ("--python=3.29", "--profile=cpu")
    warning = findings(forked.invoke("build", "--dry-run", *flags))["python-missing"]
    assert warning["severity"] == "warning" and "python install 3.29" in warning["remedy"]
    for other in (("--python=3.11",), ("--python=3.29", "--target=linux-aarch64")):
        assert "python-missing" not in findings(forked.invoke("build", "--dry-run", *other))
    forked.refused(3, "python-missing", "nightly", *flags)
    assert not list(forked.home.glob("work/*/bazel"))
