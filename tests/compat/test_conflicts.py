"""The known conflicts: each row, reported set-ups, and packagers' working recipes."""

import shutil
import tomllib
from pathlib import Path

import pytest

from jaxkiln.compat.combinations import combinations
from jaxkiln.config import tables
from jaxkiln.host.compiler import named_compiler, parts_of
from jaxkiln.model.findings import errors
from jaxkiln.model.known_conflicts import specifiers
from jaxkiln.model.machine import Compiler
from jaxkiln.upstream.releases import known_release
from tests import rig
from tests.compat.hosts import check, check_without_remedies, checked, host, with_software
from tests.compat.test_remedies import LACKS, fixes_in
from tests.compat.test_rules import context_of
from tests.miniature import git
from tests.miniature.kernels import set_version
from tests.support.project import new_file

HERE = Path(__file__).parent
CASES = tomllib.loads((HERE / "setups/cases.toml").read_text())["case"]
SOURCES = tomllib.loads((HERE / "recipes.toml").read_text())["source"]
GLOO = {"ref": "0.6.2", "cpu": True}


def outcomes(findings):
    return {f.conflict: (f.cause, f.severity) for f in findings if hasattr(f, "conflict")}


def test_each_row_is_about_a_known_release_and_has_its_own_id():
    rows = tables.conflicts().conflict
    versions = [release.checkout.jaxlib_version for release in tables.releases()]
    assert len({row.id for row in rows}) == len(rows)
    for row in rows:
        assert any(specifiers(row.jax).filter(versions)), row.id
        assert all(url.startswith("https://") for url in row.source)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["file"])
def test_a_reported_set_up(project, case):
    plan = ("build", "--dry-run", f"--host={HERE / 'setups' / case['file']}", *case["flags"])
    result = project.invoke(*plan, code=2 if case["outcome"] == "refused" else 0)
    found = {f.get("conflict", f["cause"]): f for f in result["findings"]}
    finding = found[case["finding"]]
    if case["outcome"] == "refused":
        # The first remedy that needs no installing gives a plan with no error and no conflict.
        flags = dict(flag[2:].partition("=")[::2] for flag in plan[2:])
        changes = next(c for programs, c in fixes_in(finding["remedy"]) if not programs)
        again = project.invoke(*plan[:2], *(f"--{k}={v}" for k, v in (flags | changes).items()))
        assert [f for f in again["findings"] if f["severity"] == "error"] == []
        assert "known-conflict" not in [f["cause"] for f in again["findings"]]
    else:
        assert {f["cause"] for f in found.values() if f["severity"] != "note"} == {"tool-missing"}
    if case["outcome"] == "cured":
        build_py = next(c["argv"] for c in result["commands"] if "build/build.py" in c["argv"])
        assert f"--bazel_options={case['option']}" in build_py
        assert case["option"] in finding["evidence"]


def test_no_working_recipe_is_refused():
    refused, tried = [], 0
    for url, recipe in ((s["url"], recipe) for s in SOURCES for recipe in s["recipes"]):
        if known_release(tables.releases(), recipe["jax"]) is None:
            continue
        flags = {
            k: recipe[k] for k in ("cuda", "cudnn", "toolkit", "compute", "python") if k in recipe
        }
        flags |= {"ref": recipe["jax"], "profile": "cpu"}
        if "conda-forge" in url:
            flags["bazel_options"] = ["--crosstool_top=//bazel_toolchain:toolchain"]
        machine = host(
            platform=recipe["platform"], capability=None, driver=None, cudnn=None, glibc=None
        )
        if "compiler" in recipe:
            name, version = recipe["compiler"].split()
            path = Path("/usr/bin/cc" if name == "apple-clang" else "/opt/bin/cc")
            machine = with_software(
                machine,
                compilers=(Compiler(name.removeprefix("apple-"), path, version),),
                compiler_parts={str(path): {k: recipe.get(k) for k in ("libstdcxx", "binutils")}},
            )
            flags["compiler"] = str(path)
        rows = [row for row in tables.conflicts().conflict if row.id in recipe.get("patched", ())]
        touched = [*recipe.get("edits", ()), *(row.files[0] for row in rows if row.files)]
        found = check_without_remedies(flags, machine, touched)
        # The made-up host lacks the packager's toolkit and Python.
        real = [f for f in errors(found) if f.cause not in LACKS]
        refused += [(recipe, finding.evidence) for finding in real]
        tried += 1
    assert not refused, "\n".join(map(str, refused))
    assert tried > 200


@pytest.mark.parametrize(
    ("flags", "touched", "outcome"),
    [
        ({}, [], ("known-conflict", "error")),
        ({}, ["gloo/types.h"], ("conflict-patched", "note")),
        ({}, ["gloo/other_types.h"], ("known-conflict", "error")),
        ({"allow_conflicts": "libstdcxx-15-gloo"}, [], ("conflict-allowed", "note")),
        ({"native": "partial"}, [], ("known-conflict", "warning")),
        ({"xla_commit": "ab" * 20}, [], ("known-conflict", "warning")),
        ({"native": "prebuilt"}, [], None),
        ({"ref": "0.7.2"}, [], None),  # Bazel's own clang brings its own headers
    ],
    ids=str,
)
def test_only_a_certain_failure_is_refused(flags, touched, outcome):
    findings = check(GLOO | flags, host(gcc="15.1.0"), touched)
    assert outcomes(findings).get("libstdcxx-15-gloo") == outcome


def test_a_patch_file_lifts_a_refusal(project):
    plan = ("build", "--dry-run", "--host=debian-rtx3060", "--ref=0.7.2", "--cudnn=9.8.0")
    assert "12.6.2" in project.refused(2, "known-conflict", *plan)
    project.add_patch("vendor.patch", new_file("jaxlib/gpu/vendor.h", "// guarded"))
    assert "conflict-patched" in [f["cause"] for f in project.invoke(*plan)["findings"]]
    assert "Did you mean" in project.refused(2, "bad-setting", *plan, "--allow-conflicts=xxd-0.9")


def test_a_conflict_is_refused_before_the_source_is_fetched(project, server):
    flags = ("--ref=0.7.2", "--cudnn=9.8.0", f"--source={server.url}/jax")
    project.refused(2, "known-conflict", "build", *flags)
    assert server.requests == []


def test_a_commit_between_releases_is_warned_about_and_the_default_has_its_fix():
    assert outcomes(check({}, host(clang="14.0.6"))) == {}
    assert outcomes(check({"cuda": "12.2.0"}, host())) == {
        "cuda-before-12.3-command-buffer": ("known-conflict", "warning")
    }
    assert outcomes(check({"ref": "0.4.35"}, host(clang="14.0.6"))) == {
        "missing-typename": ("known-conflict", "error")
    }


def test_a_cure_that_changes_code_is_in_the_native_key_and_one_for_a_warning_is_not(project):
    text = (project.root / "configs/hosts/debian-rtx3060.json").read_text()
    (project.root / "host.json").write_text(
        text.replace("12.2.0", "11.4.0").replace("14.0", "19.1")
    )
    plan = ("build", "--dry-run", "--host=host.json", "--cpu", "--ref=0.5.3")
    for compiler, row, is_same in (
        ("clang", "clang-19-upb", True),
        ("gcc", "gcc-11-avx512fp16", False),
    ):
        cured = project.invoke(*plan, f"--compiler={compiler}")
        plain = project.invoke(*plan, f"--compiler={compiler}", f"--allow-conflicts={row}")
        assert cured["commands"] != plain["commands"]
        assert (cured["native_key"] == plain["native_key"]) == is_same


def test_a_missing_tool_is_the_hosts_fault():
    machine = with_software(host(), traits={"missing_tools": "xxd"})
    problems = checked({"ref": "0.9.0", "cpu": True}, machine).problems
    assert [f.conflict for f in errors(problems.of_host)] == ["xxd-0.9.0"]
    assert "install xxd" in errors(problems.of_host)[0].remedy and not errors(problems.of_request)


def test_versions_leaves_out_what_conflicts():
    assert combinations(context_of("0.10.2"))[0].cuda == "12.6.2"
    assert combinations(context_of("0.4.31"))[-1].cuda == "12.6.3"


def test_the_headers_and_the_assembler_of_a_real_compiler(tools):
    gcc = named_compiler(shutil.which("gcc", path=":".join(map(str, rig.SEARCH_PATH))))
    parts = parts_of(gcc)
    assert parts["libstdcxx"] == gcc.version.partition(".")[0]
    assert parts["binutils"].startswith("2.")


@pytest.mark.parametrize(
    ("flags", "suggested"),
    [
        (["--host=debian-rtx3060", "--ref=0.4.35"], True),
        (["--host=jetson-orin", "--ref=0.5.3", "--cuda=12.6", "--cudnn=9.3"], False),
        (["--host=jetson-orin", "--ref=0.5.3", "--cpu"], True),
        (["--host=macos-x86_64", "--ref=0.5.3", "--cpu"], False),
        (["--host=debian-rtx3060", "--ref=0.4.13", "--cpu"], False),
    ],
    ids=str,
)
def test_prebuilt_wheels_are_suggested_only_where_they_would_be_accepted(project, flags, suggested):
    findings = project.invoke("build", "--dry-run", *flags)["findings"]
    assert ("prebuilt-would-do" in [finding["cause"] for finding in findings]) == suggested


@pytest.mark.parametrize("file", ["02.json", "08.json"])
def test_what_versions_recommends_has_no_conflict_on_that_host(project, file):
    on_host = f"--host={HERE / 'setups' / file}"
    flags = project.invoke("versions", on_host)["recommended"]["flags"]
    findings = project.invoke("build", "--dry-run", on_host, *flags)["findings"]
    assert [f for f in findings if f["severity"] == "error" or f["cause"] == "known-conflict"] == []


def test_a_conflict_that_depends_on_where_the_wheels_run_only_warns():
    flags = {"ref": "0.11.0", "cuda": "12.9.1", "cudnn": "9.8.0", "python": "3.12"}
    (warning,) = (f for f in check(flags, host()) if f.cause == "known-conflict")
    assert warning.severity == "warning" and "several GPUs" in warning.evidence
    assert fixes_in(warning.remedy)[0] == ([], {"cudnn": "9.10.1"})
    assert outcomes(check({"profile": "cuda-current"}, host())) == {}


@pytest.mark.parametrize(
    ("line", "cause", "said"),
    [
        ('compiler = ["clang<15"]', "known-conflict", "Ours."),
        ('cudaa = "<12"', "bad-table", "cudaa"),
        ('compiler = ["gcc 12"]', "bad-table", "gcc<13"),
        ('glibc = "2.36"', "bad-table", "2.36"),
    ],
)
def test_a_repositorys_own_row(project, line, cause, said):
    row = 'id = "own"\njax = ""\nproblem = "Ours."\nconfirmed = true\nsource = ["a log"]'
    (project.root / "configs/data").mkdir()
    (project.root / "configs/data/conflicts.toml").write_text(f"[[conflict]]\n{row}\n{line}\n")
    plan = ("build", "--dry-run", "--host=debian-rtx3060", "--cpu")
    assert said in project.refused(2, cause, *plan)


def test_a_jax_that_is_newer_than_the_tables_is_only_warned_about(project, fork):
    git(fork.path, "checkout", "--quiet", "-b", "later", fork.commits["jax-v0.8.1"])
    plan = ("build", "--dry-run", f"--source={fork.path}", "--ref=later", "--cudnn=9.5.0")
    project.refused(2, "known-conflict", *plan)
    set_version(fork, "90.0.0", "90.0.0")
    found = [f for f in project.invoke(*plan)["findings"] if f["cause"] == "known-conflict"]
    assert [finding["severity"] for finding in found] == ["warning"]


def test_a_patch_to_the_dependency_at_fault_lifts_a_refusal(project):
    text = (project.root / "configs/hosts/debian-rtx3060.json").read_text()
    (project.root / "host.json").write_text(text.replace("12.2.0", "15.1.0"))
    plan = ("build", "--dry-run", "--host=host.json", "--cpu", "--ref=0.6.2")
    project.refused(2, "known-conflict", *plan)
    assert "patches/external/gloo/" in project.said
    (project.patches / "external").mkdir(exist_ok=True)
    project.add_patch("external/gloo/cstdint.patch", new_file("gloo/types.h", "#include <cstdint>"))
    planned = project.invoke(*plan)
    assert "conflict-patched" in [finding["cause"] for finding in planned["findings"]]
    assert planned["fetch_commands"]
