"""What a user stored with the release at 0783662 must open, whole, in every later release.

That release wrote the files in 0783662/. If a test here fails, change the code and not the files.
"""

import json
import os
import platform
import re
import shutil
import sys
import tarfile
import tomllib
import zipfile
from dataclasses import asdict
from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet

from jaxkiln.bench.results import read_history, read_run, run_data
from jaxkiln.bisect.journal import Journal
from jaxkiln.bundle.archive import unpack
from jaxkiln.config.formats import read_manifest, read_stored
from jaxkiln.config.loading import load_request
from jaxkiln.config.locks import read_downloads, read_lock, write_lock
from jaxkiln.host.host_file import read_host_file
from jaxkiln.host.receipts import read_receipts
from jaxkiln.model.plan import WheelSpec
from jaxkiln.nightly.report import Night
from jaxkiln.patches.parse import parse_patch
from jaxkiln.publish.release import add_to_index
from jaxkiln.smoke.checks import Check
from jaxkiln.store.folder import FolderStore
from jaxkiln.util.files import sha256_of
from jaxkiln.wheels.label import relabel
from tests.stored import STORED
from tests.support.project import BIN, edit, origins, snapshot, write_script

USED = {STORED / "README.md"}


def files(*patterns):
    found = sorted(file for pattern in patterns for file in STORED.glob(pattern) if file.is_file())
    assert found, patterns
    USED.update(found)
    return found


def each(name, found):
    return pytest.mark.parametrize(name, found, ids=[str(f.relative_to(STORED)) for f in found])


PROFILES = files("repository/configs/*.toml")
LOCKS = files("repository/configs/*.lock", "locks/*.lock")
TYPENAME, NEW_PATCH = files("repository/patches/jax/*.patch")
ENTRY_POINTS = files("repository/*.py.txt")
WORKFLOWS = files("repository/.github/workflows/*.yml")
(REQUIREMENT,) = files("repository/jaxkiln.txt")
MANIFESTS = files("**/manifest.json")
(ENTRY,), (STORE_WHEEL,) = files("home/store/sets/*.json"), files("home/store/wheels/*/*.whl")
PREBUILT_BUNDLE, SOURCE_BUNDLE = files("bundles/*.tar")
(INSTALLED,) = files("home/installed.json")
(HOST,) = files("host.json")
INDEX = files("index/**/*")
(SMOKE,) = files("reports/cpu_smoke.json")
BASE_RUN, COMPARISON, NEW_RUN = files("reports/cpu_bench*.json")
PAST_RUNS = files("home/history/bench/*.json", "home/nightly/mini/benchmarks/*.json")
NIGHTS = files("home/nightly/mini/nights/*.json", "reports/nightly.json")
BASELINE = files("home/nightly/mini/last-good/*")
(JOURNAL,) = files("home/work/mini/bisect/*.json")

LAST_GOOD = BASELINE[0].parent
MINI = "--profile=mini"
THIS_PYTHON = "--python={}.{}".format(*sys.version_info)


def load(file):
    return json.loads(file.read_text())


def assert_holds(opened, stored, where="the file"):
    """All that was stored is there. Later releases add optional fields at any depth."""
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert key in opened, f"{where} has lost {key}"
            assert_holds(opened[key], value, f"{where} > {key}")
    elif isinstance(stored, list):
        assert len(opened) == len(stored), where
        for number, pair in enumerate(zip(opened, stored, strict=True)):
            assert_holds(*pair, f"{where} > {number}")
    else:
        assert (str(opened) if isinstance(opened, Path) else opened) == stored, where


@pytest.fixture
def user(project):
    """The user's repository and JAXKILN_HOME, with no package index to reach."""
    shutil.rmtree(project.root)
    shutil.copytree(STORED / "repository", project.root)
    for file in ENTRY_POINTS:
        (project.root / file.name).rename(project.root / file.stem)
    shutil.copytree(STORED / "home", project.home)
    project.env["PIP_NO_INDEX"] = "1"
    return project


@pytest.fixture
def source(tmp_path):
    """The flag for the miniature that the user built, whose history is in the bundle."""
    with tarfile.open(SOURCE_BUNDLE) as tar:
        for member in (member for member in tar if member.name.startswith("source/")):
            (file := tmp_path / member.name).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(tar.extractfile(member).read())
    return f"--source={tmp_path}/source/jax.git"


@pytest.fixture
def clang(project):
    """It only tells its version, which is the one that the user had."""
    macros = {"major": 14, "minor": 0, "patchlevel": 6}
    body = "\n".join(f"echo '#define __clang_{name}__ {n}'" for name, n in macros.items())
    for name in ("clang", "clang++"):
        write_script(project.folder / "llvm" / name, body)
    project.env["PATH"] = os.pathsep.join([str(project.folder / "llvm"), project.env["PATH"]])


def test_every_file_is_used():
    assert {file for file in STORED.rglob("*") if file.is_file()} == USED


@each("file", PROFILES)
def test_a_profile(user, monkeypatch, file):
    monkeypatch.chdir(user.root)
    request = asdict(load_request({"profile": file.stem}))
    for part in ("sources", "gpu", "tools", "caches", "installers", "profile_ref"):
        request |= request[part]
    stored = tomllib.loads(file.read_text())
    settings = {key: stored[key] for key in stored.keys() - {"format", "description"}}
    if "compute" in settings:
        settings["compute"] = ["sm_" + n.replace(".", "") for n in settings["compute"].split(",")]
    assert_holds(request | {"host": request["profile_host"]}, settings)


@each("file", LOCKS)
def test_a_lock(tmp_path, file):
    write_lock(tmp_path / file.name, read_lock(file), read_downloads(file))
    assert (tmp_path / file.name).read_text() == file.read_text()


@pytest.mark.parametrize("profile", ["default", "quick"])
def test_a_profile_is_planned_at_its_lock(user, profile):
    lock = tomllib.loads((user.root / f"configs/{profile}.lock").read_text())
    before = snapshot(user.root)
    planned = user.invoke("build", "--dry-run", f"--profile={profile}")
    assert (planned["commit"], planned["version"]) == (lock["commit"], lock["version"])
    assert snapshot(user.root) == before


def test_the_headers_of_a_patch():
    headers = parse_patch(TYPENAME, "jax", TYPENAME.read_bytes()).headers
    assert headers.applies_to == SpecifierSet(">=0.4.34,<=0.4.36")
    assert (headers.applies_if, headers.build_fix) == ("auto s_data", True)
    assert headers.upstream == "218f7632556f9af187d273fd2a33628f4b9411f7"


def test_the_patches_apply_as_they_did(user, source):
    patched, stored = user.invoke("patch", MINI, source), load(LAST_GOOD / "manifest.json")
    assert [patch["name"] for patch in stored["patches"]] == [TYPENAME.name, NEW_PATCH.name]
    assert_holds(patched, {key: stored[key] for key in ("commit", "version", "patches")})
    assert "FOUR = 44\n" in Path(patched["tree"], "jax/constants.py").read_text()


@each("file", MANIFESTS)
def test_a_manifest(file):
    assert_holds(asdict(read_manifest(file.parent)), load(file))


@pytest.mark.parametrize("folder", ["cuda", "home/nightly/mini/last-good"])
def test_a_build_is_planned_from_its_manifest(project, source, folder):
    stored = load(manifest := STORED / folder / "manifest.json")
    planned = project.invoke("build", "--dry-run", f"--from-manifest={manifest}", source)
    assert_holds(planned, {key: stored[key] for key in ("commit", "cuda", "patches")})


def test_a_store_entry():
    stored = FolderStore(STORED / "home/store").get(ENTRY.stem, ["jaxlib"])
    assert_holds(asdict(stored.entry), load(ENTRY))
    assert list(stored.files) == [STORE_WHEEL]


def test_a_stored_set_is_not_compiled_again(user, source, clang):
    planned = user.invoke("build", "--dry-run", MINI, source, "--python=3.11")
    is_alike = platform.libc_ver()[1] == load(ENTRY)["inputs"]["glibc"]
    assert origins(planned) == ["cached" if is_alike else "built"], planned["findings"]


def test_clean_counts_what_is_stored_and_evicts_none_of_it(user):
    before = snapshot(user.home)
    areas = {area["name"]: area["size"] for area in user.invoke("clean")["areas"]}
    assert areas["wheel sets"] >= STORE_WHEEL.stat().st_size
    assert before.items() <= snapshot(user.home).items()


@each("file", [PREBUILT_BUNDLE, SOURCE_BUNDLE])
def test_a_bundle(file):
    contents, folder = unpack(file)
    with tarfile.open(file) as tar:
        members = {member.name: tar.extractfile(member).read() for member in tar}
    assert_holds(asdict(contents), json.loads(members["bundle.json"]))
    assert {name: (folder / name).read_bytes() for name in members} == members


def test_a_source_build_is_planned_from_its_bundle(project, clang):
    settings = unpack(SOURCE_BUNDLE)[0].settings
    planned = project.invoke("build", "--dry-run", f"--bundle={SOURCE_BUNDLE}")
    assert planned["commit"] == settings["ref"]
    assert [patch["state"] for patch in planned["patches"]] == ["applied"] * 2
    assert all(option in str(planned["commands"]) for option in settings["bazel_options"])


def test_a_prebuilt_set_is_built_from_its_bundle(project):
    built = project.invoke("build", f"--bundle={PREBUILT_BUNDLE}", THIS_PYTHON)
    stored = load(STORED / "prebuilt/manifest.json")
    # The jax wheel has gained its record of commit and patches. Without that, it is the same bytes.
    jax = built["wheels"][0]
    with (
        zipfile.ZipFile(project.dist / jax["file"]) as new,
        zipfile.ZipFile(bare := project.folder / jax["file"], "w") as old,
    ):
        for member in new.infolist():
            if not member.filename.endswith(".dist-info/jaxkiln.json"):
                old.writestr(member, new.read(member))
    spec = WheelSpec("jax", jax["version"], "built")
    jax["sha256"] = sha256_of(relabel(bare, spec, (), project.root))
    assert_holds(built, {key: stored[key] for key in ("source_archive", "patches", "wheels")})


def test_the_record_of_installs(user):
    assert_holds(list(map(asdict, read_receipts())), load(INSTALLED)["installed"])


def test_purge_would_remove_what_was_installed(user):
    moved = INSTALLED.read_text().replace("/tmp/user", str(user.folder))
    (user.home / INSTALLED.name).write_text(moved)
    *unpacked, packaged = json.loads(moved)["installed"]
    steps = str(user.invoke("purge", "--dry-run")["steps"])
    assert all(receipt["folder"] in steps for receipt in unpacked)

    for name in packaged["files"]:
        write_script(Path(packaged["root"] + name), "")
    steps = user.invoke("purge", "--dry-run", f"--root={packaged['root']}")["steps"]
    words = {word for step in steps for word in step["argv"]}
    assert words >= {*packaged["packages"], *packaged["files"]}


def test_a_host_file(user):
    stored = load(HOST)
    assert_holds(read_host_file(HOST).as_json()["host"], stored["host"])
    planned = user.invoke("build", "--dry-run", f"--host={HOST}")
    assert_holds(planned["cuda"], stored["cuda"])
    assert stored["host"]["compiler"]["path"] in str(planned["commands"])


def test_an_index_keeps_its_sets_when_another_is_published(tmp_path):
    index = shutil.copytree(STORED / "index", tmp_path / "index")
    wheels = shutil.copytree(LAST_GOOD, tmp_path / "wheels")
    (wheels / "manifest.json").write_text(
        json.dumps(load(LAST_GOOD / "manifest.json") | {"constraints": ["numpy<9"]})
    )
    add_to_index(wheels, index)
    *opened, _ = load(index / "jaxkiln-index.json")["sets"]
    assert_holds(opened, load(STORED / "index/jaxkiln-index.json")["sets"])
    for file in INDEX:
        now = index / file.relative_to(STORED / "index")
        if file.suffix == ".html":
            assert all(
                link in now.read_text() for link in re.findall('href=".*?"', file.read_text())
            )
        elif file.parent.name != "index":
            assert now.read_bytes() == file.read_bytes()


def test_a_smoke_report(project):
    """Only other programs read one, so a new report must still have its fields."""
    stored = load(SMOKE)
    assert_holds([asdict(Check(**check)) for check in stored["checks"]], stored["checks"])
    project.invoke("build", f"--bundle={PREBUILT_BUNDLE}", THIS_PYTHON)
    project.invoke("verify", "--backend=cpu", code=1)  # that jax computes nothing
    new = load(project.root / "reports" / SMOKE.name)
    assert new["format"] == stored["format"] and new.keys() >= stored.keys()
    for key in ("wheels", "checks"):
        assert new[key][0].keys() >= stored[key][0].keys()


@each("file", [BASE_RUN, NEW_RUN, *PAST_RUNS])
def test_a_benchmark_result(file):
    assert_holds(run_data(read_run(file)), load(file))


@pytest.mark.parametrize("folder", ["history/bench", "nightly/mini/benchmarks"])
def test_a_benchmark_history(folder):
    runs = [read_run(file) for file in PAST_RUNS if file.parent == STORED / "home" / folder]
    assert read_history(STORED / "home" / folder, "cpu") == runs != []


def test_two_results_compare_as_they_did(user):
    user.invoke("compare", f"--base={BASE_RUN}", f"--new={NEW_RUN}")
    stored = load(COMPARISON)
    del stored["log"], stored["reports"]  # where that run wrote
    again = json.loads((user.root / "reports/compare.json").read_text(), parse_float=rounded)
    assert_holds(again, json.loads(json.dumps(stored), parse_float=rounded))


def rounded(number):
    """The last digits of an interval depend on SciPy's version."""
    return round(float(number), 9)


@each("file", NIGHTS)
def test_a_night(file):
    assert_holds(asdict(read_stored(file, Night, json.loads, 1, "", "")), load(file))


def test_the_next_night_starts_from_the_baseline(user, source):
    user.add_patch("stop.patch", edit("jax/constants.py", "ABSENT = 1", "ABSENT = 2"))
    before = snapshot(user.home / "nightly")
    night = user.invoke("nightly", MINI, source, "--ref=HEAD", code=1)  # before it would compile
    assert night["conflicts"] == ["stop.patch"]
    assert (night["previous"], night["commits"]) == (load(LAST_GOOD / "manifest.json")["commit"], 7)
    assert before.items() <= snapshot(user.home / "nightly").items()


def test_a_bisection_journal():
    assert_holds(list(map(asdict, Journal(JOURNAL).steps)), load(JOURNAL)["steps"])


def test_the_same_bisection_carries_on(user, source, clang):
    """Between two commits that it has found good, so that nothing needs to be built."""
    first, _, last = (step["commit"] for step in load(JOURNAL)["steps"])
    test = "--test=python -c 'import jax.constants as c; assert c.ONE == 1'"
    ends = (f"--good={first}", f"--bad={last}")
    assert "is good" in user.refused(2, "bad-range", "bisect", MINI, source, *ends, test)
    assert "Carrying on after 3 steps" in user.said and "Trying" not in user.said


def test_the_repository_that_init_started_lists_its_tasks_and_sessions(user):
    tasks = user.execute(BIN / "invoke", "--list").stdout.split()
    assert {"build", "verify", "nightly", "patch.new"} <= set(tasks)
    sessions = user.execute(BIN / "nox", "--list").stdout.split()
    assert {"cpu_smoke", "gpu_smoke", "cpu_bench", "gpu_bench"} <= set(sessions)


@each("file", WORKFLOWS)
def test_the_tasks_and_flags_of_a_workflow_exist(project, file):
    calls = re.findall(r"run: \./kiln (?!nox)([\w.]+)(.*)", file.read_text())
    assert calls
    for task, flags in calls:
        done = project.run_task("--help", task)
        assert done.returncode == 0
        assert set(re.findall(r"--[\w-]+", flags)) <= set(re.findall(r"--[\w-]+", done.stdout))


def test_init_keeps_the_users_files(user):
    before = snapshot(user.root)
    assert REQUIREMENT.name in user.invoke("init")["kept"]
    assert before.items() <= snapshot(user.root).items()
