"""build --from-manifest."""

import json
import shutil

import pytest

from tests.support.project import FOUR, XLA_LEVEL, edit, findings, new_file, replace_in

TOKEN = "t0ken-0f-the-team"


def test_a_source_build_is_repeated_elsewhere_from_the_manifest_alone(forked, fork):
    forked.add_patch("four.patch", "Caf\xe9\n".encode("latin-1") + FOUR.encode())
    forked.add_patch("xla/level.patch", XLA_LEVEL)
    del forked.env["JAXKILN_CPU"]
    options = ("--bazel-options=--copt=-O1", f"--bazel-options=--action_env=MY_TOKEN={TOKEN}")
    planned = forked.invoke("build", "--dry-run", "--compute=8.6", options[0])
    first = forked.invoke("build", "--compute=8.6", *options)
    assert {"prepare", "jax wheel", "native wheels", "audit"} == {s["name"] for s in first["steps"]}
    assert first["host"]["cores"] > 0 and "clang" in first["toolchain"]["compiler"]
    manifest = shutil.move(forked.dist / "manifest.json", forked.folder / "kept.json")
    assert TOKEN not in manifest.read_text()

    fork.commit({"jaxlib/BUILD": "upstream has moved on"})
    for folder in (forked.patches, forked.dist):
        shutil.rmtree(folder)
    forked.env |= {"JAXKILN_HOME": str(forked.folder / "other"), "JAXKILN_CUDA": "12.3.2"}
    del forked.env["JAXKILN_SOURCE"]
    repeat = ("build", f"--from-manifest={manifest}")
    without = forked.invoke(*repeat, "--dry-run")
    assert without["native_key"] == planned["native_key"]
    assert "Bazel's options" in findings(without)["not-the-same-build"]["evidence"]
    assert "--action_env=MY_TOKEN=***" in findings(without)["options-not-recorded"]["remedy"]

    again = forked.invoke(*repeat, options[1])
    for field in ("commit", "native_key", "patches", "cuda", "xla", "flags", "wheels"):
        assert again[field] == first[field]
    assert again["identical"] and "not-the-same-build" not in findings(again)
    forked.refused(2, "bad-setting", *repeat, "--cuda=12.3.2")
    replace_in(manifest, "FOUR = 44", "FOUR = 45")
    assert "four.patch" in forked.refused(2, "patch-missing", *repeat)
    forked.refused(2, "bad-manifest", "build", "--from-manifest=tasks.py")


@pytest.mark.slow
def test_a_manifest_without_the_patches_texts_finds_them_by_hash(project):
    patch = project.add_patch("mine.patch", new_file("jax/mine.py", "MINE = 1"))
    first = project.invoke("build", "--profile=quick")
    stored = json.loads((project.dist / "manifest.json").read_text())
    for field in ("series", "toolchain", "native_inputs"):
        del stored[field]
    (project.dist / "manifest.json").write_text(json.dumps(stored))
    repeat = ("build", "--from-manifest=dist", "--out=again")

    project.add_patch("later.patch", new_file("jax/later.py", "LATER = 1"))
    again = project.invoke(*repeat)
    assert again["identical"] and again["patches"] == first["patches"]
    replace_in(patch, "= 1", "= 2")
    assert "mine.patch" in project.refused(2, "patch-missing", *repeat)


@pytest.mark.slow
def test_a_manifest_and_a_bundle_keep_the_order_of_a_series_file(project):
    (shared := project.folder / "shared").mkdir()
    (project.patches / "team").symlink_to(shared)
    project.add_patch("team/z.patch", new_file("deep/jax/mine.py", "MINE = 1"))
    project.add_patch("#1.patch", edit("jax/mine.py", "MINE = 1", "MINE = 2", line=1))
    project.add_patch("off.patch", FOUR)
    project.add_patch("series", "team/z.patch -p2\n# off.patch\n./#1.patch\n")
    first = project.invoke("build", "--profile=quick")
    applied = [(p["name"], p["files"]) for p in first["patches"] if p["state"] == "applied"]
    assert applied == [("z.patch", ["jax/mine.py"]), ("#1.patch", ["jax/mine.py"])]
    bundle = project.invoke("bundle", "--profile=quick")["bundle"]

    for folder in (project.patches, shared):
        shutil.rmtree(folder)
    for flag in ("--from-manifest=dist", f"--bundle={bundle}"):
        again = project.invoke("build", flag, "--dry-run")["patches"]
        assert [(p["name"], p["files"]) for p in again if p["state"] == "applied"] == applied
