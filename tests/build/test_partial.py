"""--native=partial on the miniature, with real Bazel and compilers."""

import json
import random
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.build.test_from_source import architectures
from tests.miniature import Upstream, git
from tests.miniature.kernels import (
    COMMON,
    GPU_SPARSE,
    LAPACK,
    LINES,
    PACKED,
    behaviour,
    changed,
    publish,
    tag_release,
    with_kernels,
)
from tests.support.project import XLA_LEVEL, Project, edit, findings, new_file, origins

pytestmark = pytest.mark.xdist_group("partial")

PARTIAL = ("build", "--native=partial")
PLUGIN = "jax_cuda12_plugin"
SETTINGS = ("--cuda=12.4.0", "--cudnn=9.1.1", "--compute=8.6")


@dataclass(frozen=True)
class Release:
    source: Upstream
    index: Path
    store: Path
    stock: dict


@pytest.fixture(scope="module")
def release(upstream, tools, tmp_path_factory):
    """90.0.0, built once from source: as published wheels, and as a stored set."""
    builder = Project(tmp_path_factory.mktemp("release"))
    source = upstream.copy(builder.folder / "jax")
    with_kernels(source)
    tag_release(source, "90.0.0")
    builder.invoke("build", f"--source={source.path}", "--ref=90.0.0", *SETTINGS)
    publish(builder.dist, builder.folder / "index")
    return Release(
        source, builder.folder / "index", builder.home / "store", behaviour(builder.dist)
    )


@pytest.fixture
def cold(project, release):
    """A machine that has built nothing, and whose index has the release."""
    project.env |= {
        "JAXKILN_SOURCE": str(release.source.path),
        "JAXKILN_REF": "90.0.0",
        "PIP_FIND_LINKS": str(release.index),
    }
    return project


def replaced(result):
    return [member for wheel in result["wheels"] for member in wheel["replaced"]]


def test_only_the_reached_libraries_are_compiled_and_replaced_in_every_wheel(cold, release):
    cold.add_patch("lapack.patch", changed(LAPACK, 7))
    cold.add_patch("common.patch", changed(COMMON, 3))
    cold.refused(
        2, "native-patch-needs-source", "build", "--native=prebuilt", *(at := by_id(release))
    )
    assert "--native=partial" in cold.said
    planned = cold.invoke(*PARTIAL, "--dry-run")
    result = cold.invoke(*PARTIAL)

    patched = {
        "jaxlib/_common.so": 3,
        "jaxlib/_lapack.so": 7,
        f"{PLUGIN}/_common.so": 3,
        f"{PLUGIN}/_hybrid.so": 70,
    }
    assert behaviour(cold.dist) == release.stock | patched
    assert (
        replaced(result) == list(patched) and origins(result) == origins(planned) == ["partial"] * 3
    )
    # Four files are compiled and three libraries linked.
    assert result["actions"] == {"local": 7}
    assert result["native_base"]["release"] == "90.0.0" and result["native_base"]["key"] is None
    assert result["cuda"]["compute"] == ["sm_86"] and "base-cuda-used" in findings(result)
    assert all("+k" in wheel["version"] for wheel in result["wheels"][1:])
    python = cold.pip_install(cold.folder / "venv", "--no-index", *cold.dist.glob("*.whl"))
    assert cold.evaluate(python, "jax.singular_values([-2])") == [2]
    assert not [f for f in cold.invoke("audit")["findings"] if f["severity"] != "note"]

    again = cold.invoke(*PARTIAL, *at)
    assert (origins(again), again["actions"]) == (["cached"] * 3, {})
    assert replaced(again) == list(patched)
    repeat = ("--from-manifest=dist", "--out=again")
    assert cold.invoke("build", *repeat)["identical"]
    full = cold.invoke("build", "--dry-run", *SETTINGS)
    assert origins(full) == ["built"] * 3


def by_id(release):
    return (f"--ref={git(release.source.path, 'rev-parse', 'jax-v90.0.0').strip()}",)


def test_a_kernel_is_compiled_for_the_bases_capabilities_in_both_wheels_that_pack_it(cold):
    old = "  if (i < n) out[i] = fabs(in[i]);"
    cold.add_patch("kernel.patch", edit("jaxlib/cuda/kernel.cu", old, old[:-1] + " + 1;", line=3))
    result = cold.invoke(*PARTIAL, "--cuda=12.3.2")
    assert (result["cuda"]["version"], result["cuda"]["cudnn"]) == ("12.4.0", "9.1.1")
    assert replaced(result) == [f"{PLUGIN}/kernel.fatbin", "jax_cuda12_pjrt/kernel.fatbin"]
    assert architectures(cold, result["wheels"][3]) == {"sm_86"}
    assert result["actions"] == {"local": 1}


def test_a_library_that_the_wheels_target_has_and_does_not_pack_is_left_alone(cold, release):
    cold.add_patch("sparse.patch", changed(GPU_SPARSE, 5))
    result = cold.invoke(*PARTIAL, "--cpu")
    assert (replaced(result), result["actions"]) == ([], {})
    assert "nothing-reached" in findings(result)
    assert behaviour(cold.dist)["jaxlib/_sparse.so"] == 1


def test_a_patch_may_add_a_source_file_to_a_build_file(cold):
    rule = 'cc_library(name = "kernels", srcs = ["lapack_kernels.cc"])'
    cold.add_patch(
        "other.patch",
        edit("jaxlib/cpu/BUILD", rule, rule.replace("lapack_kernels", "other"), line=2)
        + new_file("jaxlib/cpu/other.cc", "int lapack() { return 4; }"),
    )
    cold.invoke(*PARTIAL)
    answers = behaviour(cold.dist)
    assert (answers["jaxlib/_lapack.so"], answers[f"{PLUGIN}/_hybrid.so"]) == (4, 40)


def test_a_partial_set_behaves_as_the_full_build_of_the_same_tree(cold, release):
    """On a stored set, which comes from a shared store."""
    del cold.env["PIP_FIND_LINKS"]
    whole = Project(cold.folder / "whole")
    whole.env |= {name: cold.env[name] for name in ("JAXKILN_SOURCE", "JAXKILN_REF")}
    store = (f"--store={release.store}", "--store-read-only")
    chance, untried = random.Random(0), set(LINES)
    for _ in range(3):
        files = chance.sample(sorted(LINES), chance.randint(1, 4))
        untried -= set(files)
        series = "".join(changed(path, chance.randint(2, 9)) for path in files)
        for project in (cold, whole):
            project.add_patch("series.patch", series)
        result = cold.invoke(*PARTIAL, *SETTINGS, *store)
        whole.invoke("build", *SETTINGS)
        expected = behaviour(whole.dist)
        assert behaviour(cold.dist) == expected, files
        assert set(replaced(result)) == {m for m in expected if expected[m] != release.stock[m]}
        assert result["native_base"]["key"]
    assert not untried


def test_a_stored_base_supplies_the_capabilities_and_other_settings_must_match(cold, release):
    del cold.env["PIP_FIND_LINKS"]
    shutil.copytree(release.store, cold.home / "store")
    cold.env["JAXKILN_CUDNN"] = "9.1.1"
    asked = PARTIAL
    assert origins(cold.invoke(*asked)) == ["cached"] * 3

    cold.add_patch("python.patch", changed(PACKED, 2))
    result = cold.invoke(*asked, "--bazel=/absent")
    assert (replaced(result), result["cuda"]["compute"]) == ([PACKED], ["sm_86"])
    assert behaviour(cold.dist) == release.stock | {PACKED: 2}
    assert not [f for f in cold.invoke("audit")["findings"] if f["severity"] != "note"]

    for flags, reason in (
        (["--compute=9.0"], "the compute capabilities (sm_86 to sm_90)"),
        (["--cuda=12.3.2"], "CUDA (12.4.0 to 12.3.2)"),
        (["--bazel-options=--copt=-O1"], "Bazel's options"),
    ):
        assert reason in cold.refused(2, "partial-needs-source", *asked, *flags)


def test_what_the_published_wheels_cannot_take_is_refused_with_the_reason(cold, release):
    def reason(*flags):
        return cold.refused(2, "partial-needs-source", *PARTIAL, *flags)

    cold.add_patch("lapack.patch", changed(LAPACK, 7))
    assert "no code for sm_70" in reason("--compute=7.0")
    assert "your --copt" in reason("--bazel-options=--copt=-O1")
    assert "ROCm" in reason("--rocm=6.4")
    for name, text, expected in (
        ("xla/level.patch", XLA_LEVEL, "level.patch changes XLA"),
        ("rc.patch", new_file("third_party/new.bzl", "X = 1"), "third_party/new.bzl is changed"),
        ("new.patch", new_file("jaxlib/new.py", "X = 1"), "jaxlib/new.py is added"),
    ):
        file = cold.add_patch(name, text)
        assert expected in reason()
        cold.refused(2, "native-patch-needs-source", "build", "--native=prebuilt", *by_id(release))
        file.unlink()

    later = release.source.copy(cold.folder / "later")
    git(later.path, "checkout", "--quiet", "-b", "later", "jax-v90.0.0")
    later.commit({COMMON: "// newer than the release\n"})
    flags = (f"--source={later.path}", "--ref=later")
    assert f"not release 90.0.0: they differ in {COMMON}" in reason(*flags)
    cold.refused(2, "native-patch-needs-source", "build", "--native=prebuilt", *flags)
    assert "--native=partial" not in cold.said
    assert not cold.dist.exists() and not list(cold.home.glob("work/*/bazel"))


def test_without_native_patches_the_published_wheels_are_taken_as_they_are(cold, release):
    result = cold.invoke(*PARTIAL, "--bazel=/absent")
    assert origins(result) == ["prebuilt"] * 3
    manifest = json.loads((cold.dist / "manifest.json").read_text())
    assert {w["file"] for w in manifest["wheels"][1:]} == {f.name for f in release.index.iterdir()}
