"""patches/external/, with real Bazel."""

import ctypes
import json
import shlex
import shutil
import zipfile
from pathlib import Path

from tests.miniature.dependencies import add_dependencies
from tests.miniature.history import BZLMOD
from tests.support.project import edit, origins, replace_in

SCALE = edit(
    "scale.cc",
    "  return 20 + OFFSET;",  # the archive has 10, and upstream's own patch makes it 20
    "  return 30 + OFFSET;",
    above='extern "C" int scale() {',
    below="}",
    line=2,
)
CONFLICT = """
[[conflict]]
id = "units"
jax = ""
problem = "units.cc is wrong."
repository = "com_example_units"
files = ["units.cc"]
confirmed = true
source = ["a log"]
"""


def computed(project, result):
    with zipfile.ZipFile(project.dist / result["wheels"][-1]["file"]) as wheel:
        file = wheel.extract("jaxlib/libsolver.so", project.folder / result["native_key"])
    library = ctypes.CDLL(file)
    return library.scale(), library.units()


def on_branch(forked, fork, start):
    add_dependencies(fork, start)
    forked.env["JAXKILN_REF"] = "deps"
    forked.add_patch("external/README.md", "")


def test_in_a_workspace_a_patch_changes_the_result_and_the_key_until_it_is_removed(forked, fork):
    on_branch(forked, fork, "jax-v0.4.38")
    patch = forked.add_patch("external/scale_archive/more.patch", SCALE)
    planned = forked.invoke("build", "--dry-run")
    patched = forked.invoke("build")
    assert computed(forked, patched) == (30, 1)
    assert patched["native_key"] == planned["native_key"]
    fetching = next(forked.home.glob("logs/*-fetch.log")).read_text()
    assert shlex.join(planned["fetch_commands"][-2]["argv"]) in fetching
    assert shlex.join(planned["commands"][-2]["argv"]) in Path(patched["log"]).read_text()
    (sbom,) = forked.dist.glob("*.cdx.json")
    component = next(c for c in json.loads(sbom.read_text())["components"] if "scale" in c["name"])
    assert component["pedigree"]["patches"][0]["diff"]["url"] == "external/scale_archive/more.patch"

    shutil.copy(forked.dist / "manifest.json", manifest := forked.folder / "manifest.json")
    patch.unlink()
    plain = forked.invoke("build")
    assert computed(forked, plain) == (20, 1)
    assert plain["native_key"] != patched["native_key"]

    # As on a machine that has only the store: nothing is remembered, and yet Bazel does not run.
    shutil.rmtree(next(forked.home.glob("*/external.git")) / "refs/external")
    again = forked.invoke("build", f"--from-manifest={manifest}")
    assert origins(again) == ["cached"] and "Having Bazel" not in forked.said
    assert again["patches"] == patched["patches"]
    assert forked.leftovers() == []


def test_with_bzlmod_edits_become_patches_for_a_module_and_for_an_extension(forked, fork):
    on_branch(forked, fork, BZLMOD)
    plain_key = forked.invoke("build", "--dry-run")["native_key"]
    # A known conflict in a dependency stops the build, but not the patching that lifts it.
    (forked.root / "configs/data").mkdir()
    (forked.root / "configs/data/conflicts.toml").write_text(CONFLICT)
    forked.refused(2, "known-conflict", "build")
    trees = forked.invoke("patch", "--external=com_example_units,scale_archive")["external_trees"]
    replace_in(Path(trees["com_example_units"], "units.cc"), "return 1", "return 2")
    replace_in(Path(trees["scale_archive"], "offset.h"), "OFFSET 0", "OFFSET 5")  # a linked file
    forked.invoke("patch.new", "--name=more")
    patched = forked.invoke("build")
    assert "Having Bazel" not in forked.said
    assert computed(forked, patched) == (25, 2) and patched["native_key"] != plain_key

    # A declared repository that the wheels do not need would leave them unpatched.
    forked.add_patch("external/never_used/more.patch", SCALE)
    assert "never_used" in forked.refused(2, "unknown-repository", "build")
