"""The store of wheel sets, incremental builds, and clean."""

import json
import os
import shutil
import time
from pathlib import Path

import pytest

from jaxkiln.upstream import native
from jaxkiln.util.files import locked
from tests.miniature.history import SOLVER
from tests.miniature.moving import without_bazel
from tests.support.project import FOUR, XLA_LEVEL, findings, origins, replace_in, write_script


def test_only_a_native_change_starts_bazel_and_it_compiles_only_that(forked, fork):
    first = forked.invoke("build")
    assert origins(first) == ["built"] and "one for each core" in forked.said
    python = forked.pip_install(
        forked.folder / "venv", "--no-index", "-r", forked.dist / "requirements.txt"
    )
    (forked.dist / "notes.txt").write_text("mine")

    commit = fork.commit({"docs/page.md": "text", "jax/later.py": "LATER = 1"})
    forked.add_patch("four.patch", FOUR)
    tripwire = write_script(forked.folder / "bazel", f"touch {forked.folder}/started")
    planned = forked.invoke("build", "--dry-run")
    second = forked.invoke("build", f"--bazel={tripwire}", "--jobs=7")
    assert not (forked.folder / "started").exists() and "build.py" not in str(planned["commands"])
    assert second["wheels"][1] == first["wheels"][1] | {"origin": "cached"}
    assert (second["commit"], second["native_commit"]) == (commit, first["commit"])
    expected = {
        "manifest.json",
        "requirements.txt",
        "constraints.txt",
        "sbom.cdx.json",
        "notes.txt",
    }
    assert {f.name for f in forked.dist.iterdir()} == expected | {
        w["file"] for w in second["wheels"]
    }
    forked.pip_install(forked.folder / "venv", "--no-index", "-r", forked.dist / "requirements.txt")
    assert forked.execute(python, "-m", "pip", "check").returncode == 0
    assert forked.evaluate(python, "__import__('jax.constants').constants.FOUR") == 44
    assert Path(forked.invoke("build")["log"]).read_text() == ""

    objects = {f: f.stat().st_mtime_ns for f in forked.home.glob("work/*/bazel/execroot/**/*.o")}
    replace_in(forked.tree() / SOLVER, "Buffer s{out}", "volatile int spare = 1;\n  Buffer s{out}")
    forked.invoke("patch.new", "--name=native")
    third = forked.invoke("build")
    assert origins(third) == ["built"] and SOLVER in findings(third)["cache-miss"]["evidence"]
    recompiled = [f.name for f, before in objects.items() if f.stat().st_mtime_ns != before]
    assert len(objects) == 2 and recompiled == ["solver_kernels_ffi.pic.o"]

    missed = findings(
        forked.invoke("build", "--dry-run", "--python=3.12", "--bazel-options=--copt=-g")
    )
    assert (
        "Python (cp3" in missed["cache-miss"]["evidence"]
        and "options" in missed["cache-miss"]["evidence"]
    )
    unseen = forked.invoke("build", "--dry-run", "--bazel-options=--override_repository=xla=/mine")
    assert "store-not-used" in findings(unseen)


def test_a_damaged_set_is_made_again_from_bazels_cache_and_no_stale_wheel_is_taken(forked):
    forked.env["JAXKILN_REF"] = "0.8.1"
    forked.add_patch("xla/level.patch", XLA_LEVEL)
    wheel = forked.invoke("build")["wheels"][1]
    stored = next(forked.home.glob(f"store/wheels/*/{wheel['file']}"))
    stored.write_bytes(stored.read_bytes()[:-1] + b"!")
    made = forked.home / "work/default/jax/bazel-bin/jaxlib/tools/dist"
    (made / "jaxlib-0.8.1-py3-none-any.whl").write_text("stale")
    for objects in forked.home.glob("work/*/bazel/execroot/*/bazel-out/*/bin/**/_objs"):
        shutil.rmtree(objects)

    again = forked.invoke("build")
    assert again["wheels"][1] == wheel and "damaged" in forked.said
    assert again["actions"].keys() == {"disk cache hit"}
    entry = next(forked.home.glob("store/sets/*.json"))
    entry.write_text(entry.read_text()[:-9])
    assert origins(forked.invoke("build", "--dry-run")) == ["built"]


def test_a_second_build_says_what_it_waits_for_and_then_compiles_nothing(forked):
    with forked.start("build", "--json") as first:
        assert any(line.startswith("Log:") for line in first.stderr)
        second = forked.invoke("build")
        assert origins(json.loads(first.communicate()[0])) == ["built"]
    assert f"Waiting for a build of the profile default (process {first.pid}," in forked.said
    assert origins(second) == ["cached"]


@pytest.fixture
def quick(forked, fork):
    """Its build.py writes a wheel without Bazel, whose content is the commit's BUILD file."""
    script = """# add_subparsers
import runpy, sys
sys.argv = ["", "jax/version.py", "jaxlib/BUILD", sys.argv[-1]]
sys.argv += ["--name=jaxlib", "--tag=py3-none-any"]
runpy.run_path("jaxlib/tools/pack.py")"""
    fork.commit({"build/build.py": script})
    return forked


def test_a_users_wheel_of_the_same_name_is_neither_replaced_nor_adopted(quick):
    name = quick.invoke("build")["wheels"][1]["file"]
    mine = write_script(quick.root / "other" / name, "mine")
    assert name in quick.refused(2, "bad-output-folder", "build", "--out=other")
    assert list(mine.parent.iterdir()) == [mine] and "mine" in mine.read_text()


def test_pin_works_when_git_requires_explicit_bare_repositories(quick):
    (config := quick.folder / "gitconfig").write_text("[safe]\nbareRepository = explicit\n")
    quick.env["GIT_CONFIG_GLOBAL"] = str(config)
    assert quick.invoke("pin")["version"] == "0.4.38"


def test_another_machine_reuses_a_set_from_a_shared_folder(quick):
    shared = quick.folder / "team"
    quick.invoke("build", f"--store={shared}", "--store-read-only")
    assert not shared.exists()
    built = quick.invoke("build", f"--store={shared}")["wheels"]

    quick.env |= {"JAXKILN_HOME": str(quick.folder / "other"), "JAXKILN_STORE": str(shared)}
    assert origins(quick.invoke("build", "--dry-run")) == ["cached"]
    assert quick.invoke("build", "--bazel=/absent")["wheels"] == built

    quick.env["JAXKILN_HOME"] = str(quick.folder / "third")
    next(shared.glob("wheels/*/*.whl")).write_text("damaged")
    result = quick.invoke("build")
    assert origins(result) == ["built"] and "store-entry-damaged" in findings(result)
    quick.env["JAXKILN_HOME"] = str(quick.folder / "fourth")
    assert origins(quick.invoke("build")) == ["cached"]


def test_a_shared_entry_cannot_name_a_file_elsewhere(quick, server, closed_port):
    key = quick.invoke("build", "--dry-run")["native_key"]
    wheel = {"file": "../../../canary", "sha256": "0" * 64, "name": "jaxlib"}
    entry = {"format": 1, "key": key, "commit": None, "tree": None, "inputs": {}, "wheels": [wheel]}
    server.files[f"/sets/{key}.json"] = json.dumps(entry).encode()
    result = quick.invoke("build", f"--store={server.url}", "--store-read-only")
    assert "plain file name" in findings(result)["store-entry-damaged"]["evidence"]
    assert len(server.requests) == 1
    assert "store-unreachable" in findings(
        quick.invoke("build", f"--store=http://127.0.0.1:{closed_port}")
    )


def test_clean_shows_sizes_and_evicts_by_age_and_size(quick, fork):
    def sizes(*flags):
        quick.invoke("clean", *flags)
        return {area["name"]: area["size"] for area in quick.invoke("clean")["areas"]}

    old = quick.invoke("build")
    fork.commit({"jaxlib/BUILD": "changed"})
    quick.invoke("build")
    mine = [
        write_script(quick.home / name, "true")
        for name in ("logs/my.log", "downloads/a/b", "venvs/x/y")
    ]
    before = sizes()
    assert before["wheel sets"] > 0 and sizes("--older-than=30d") == before
    assert quick.invoke("clean", "--max-size=0", "--dry-run")["evicted"] > 0 and sizes() == before

    long_ago = time.time() - 31 * 86400
    os.utime(quick.home / f"store/sets/{old['native_key']}.json", (long_ago, long_ago))
    one_set = sizes("--older-than=30d")["wheel sets"]
    assert 0 < one_set < before["wheel sets"]
    assert sizes(f"--max-size={one_set}").keys() == {
        "wheel sets",
        "clones and work trees",
        "toolkits",
    }
    assert origins(quick.invoke("build")) == ["cached"]

    assert "wheel sets" not in sizes("--max-size=0") and all(map(Path.exists, mine))
    assert origins(quick.invoke("build")) == ["built"]
    quick.refused(2, "bad-setting", "clean", "--max-size=lots")


def test_clean_leaves_what_a_running_build_may_use(quick):
    quick.invoke("build")
    with locked(quick.home / "work/default"):
        result = quick.invoke("clean", "--max-size=0")
    assert result["evicted"] == 0 and result["in_use"] > 0


def test_a_set_stored_when_more_files_counted_as_native_is_still_taken(forked, fork):
    without_bazel(fork)
    built = forked.invoke("build")
    (file,) = forked.home.glob("store/sets/*.json")
    entry = json.loads(file.read_text())
    entry["inputs"]["sources"] = "0" * 64
    entry["key"] = native.digest(entry["inputs"])
    file.rename(file.with_stem(entry["key"])).write_text(json.dumps(entry))

    fork.commit({"pyproject.toml": "", ".pre-commit-config.yaml": "", "cloud_tpu_colabs/a.md": ""})
    again = forked.invoke("build")
    assert (origins(again), again["native_key"]) == (["cached"], built["native_key"])
    assert file.exists()
