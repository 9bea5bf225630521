"""patches/external/, without Bazel: a folder stands for the repository that Bazel has fetched."""

import shutil

import pytest

from jaxkiln.build.dry_run import dry_run
from jaxkiln.config import paths
from jaxkiln.config.loading import load_request
from jaxkiln.patches import authoring, external, trees
from jaxkiln.patches.folder import load_series
from jaxkiln.upstream import repositories
from jaxkiln.util.errors import InputError, KilnError
from tests.support.project import FOUR, edit, new_file, replace_in

GLOO = "external/gloo"


def change(old, new, path="level.cc"):
    return edit(path, old, new, above="{", below="}", line=1)


class Repository:
    def __init__(self, folder, project):
        self.folder, self.project, self.fetches = folder, project, 0
        folder.mkdir(parents=True)
        for name in ("level.cc", "BUILD", "BUILD.bazel", "MODULE.bazel"):
            (folder / name).write_text("{\none\n}\n")

    def fetch(self, request, patched, projects):
        self.fetches += 1
        return {p: external.take_snapshot(p, "", self.folder, self.folder.parent) for p in projects}

    def request(self, **flags):
        return load_request({"cpu": True, "ref": "0.4.38", **flags})

    def patch(self, *also):
        return trees.patch(self.request(), self.fetch, also=also, set_aside=False)


@pytest.fixture
def gloo(mini, tmp_path, monkeypatch):
    monkeypatch.chdir(mini.root)
    monkeypatch.setenv("JAXKILN_SOURCE", mini.env["JAXKILN_SOURCE"])
    (mini.patches / GLOO).mkdir(parents=True)
    return Repository(tmp_path / "fetched/xla++third_party+gloo", mini)


def test_each_repository_has_its_own_series_after_jax_and_xla(tmp_path):
    for name in (f"{GLOO}/a", f"{GLOO}/b", f"{GLOO}/off", "external/absl/z", "xla/x", "jax/y"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / f"{name}.patch").write_text(FOUR)
    (tmp_path / GLOO / "series").write_text("b.patch\n# off.patch\na.patch\n")
    assert [(patch.project, patch.path.stem) for patch in load_series(tmp_path)] == [
        *[("jax", "y"), ("xla", "x"), ("external/absl", "z"), (GLOO, "b"), (GLOO, "a")]
    ]


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        ("external/a.patch", "misplaced-patch"),
        ("external/gloo/more/a.patch", "misplaced-patch"),
        ("external/@gloo/a.patch", "unknown-repository"),
    ],
)
def test_a_patch_that_names_no_repository_is_refused(tmp_path, file, cause):
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text(FOUR)
    with pytest.raises(InputError) as refusal:
        load_series(tmp_path)
    assert refusal.value.cause == cause


@pytest.mark.parametrize(
    ("name", "canonical"),
    [
        ("com_google_absl", ["abseil-cpp+"]),
        ("abseil-cpp", ["abseil-cpp+"]),
        ("re2", ["re2~2024-07-02"]),
        ("gloo", ["xla++third_party+gloo"]),
        ("pypi", ["rules_python~~pip~xla_pypi"]),
        ("config", ["+_repo_rules+config", "xla++ext+config"]),
        ("xla++ext+config", ["xla++ext+config"]),
        ("com_github_grpc_grpc", None),  # declared, but the build has not fetched it
    ],
)
def test_names_with_bzlmod(name, canonical):
    fetched = ["abseil-cpp+", "re2~2024-07-02", "xla++third_party+gloo", "xla++ext+config"]
    fetched += ["rules_python~~pip~xla_pypi", "+_repo_rules+config"]
    modules = [
        'bazel_dep(name = "abseil-cpp", repo_name = "com_google_absl")\n'
        'bazel_dep(name = "grpc", repo_name = "com_github_grpc_grpc")',
        'use_repo(pip, "mods", pypi = "xla_pypi")\n'
        'bazel_dep(name = "re2", repo_name = "com_google_absl")',
    ]
    assert repositories.names_of(fetched, modules).get(name) == canonical


def test_states_are_decided_on_the_fetched_repository(gloo):
    gloo.project.add_patch(f"{GLOO}/1.patch", "Applies-To: <0.4\n\n" + change("one", "old"))
    assert gloo.patch().results[-1].state == "not-applicable" and gloo.fetches == 0
    gloo.project.add_patch(f"{GLOO}/2.patch", change("zero", "one"))
    gloo.project.add_patch(f"{GLOO}/3.patch", change("one", "two"))
    gloo.project.add_patch(f"{GLOO}/4.patch", "Applies-If: nine\n\n" + change("two", "ten"))
    patched = gloo.patch()
    states = [result.state for result in patched.results if result.project == GLOO]
    assert states == ["not-applicable", "already-upstream", "applied", "not-applicable"]
    assert patched.canonical_names == {GLOO: "xla++third_party+gloo"}
    assert (paths.workdir(gloo.request()).tree(GLOO) / "level.cc").read_text() == "{\ntwo\n}\n"


@pytest.mark.parametrize(
    ("diff", "cause", "words"),
    [
        (change("five", "six"), "patch-conflict", "does not apply to gloo"),
        (change("one", "two", "BUILD"), "patch-not-used", "reads BUILD.bazel"),
        (change("one", "two", "MODULE.bazel"), "patch-not-used", "only MODULE.bazel"),
    ],
)
def test_a_patch_that_would_not_reach_the_wheels_is_an_error(gloo, diff, cause, words):
    gloo.project.add_patch(f"{GLOO}/a.patch", diff)
    with pytest.raises(KilnError, match=words) as refusal:
        gloo.patch()
    assert refusal.value.cause == cause


def test_edits_are_guarded_saved_and_refreshed(gloo):
    request = gloo.request()
    gloo.patch(GLOO)
    replace_in(file := paths.workdir(request).tree(GLOO) / "level.cc", "one", "two")
    with pytest.raises(InputError, match="in no patch"):
        gloo.patch()
    (saved,) = authoring.new_patch(request, "more", any_profile=True)
    assert saved == gloo.project.patches / GLOO / "0001-more.patch"
    replace_in(file, "two", "three")
    authoring.refresh_patch(request, "more", gloo.fetch, any_profile=True)
    assert "-one\n+three\n" in saved.read_text()

    (gloo.folder / "level.cc").write_text("a\nb\nc\nd\n{\none\n}\n")
    authoring.refresh_patch(request, "more", gloo.fetch, any_profile=True)
    assert "@@ -3,5 +3,5 @@" in saved.read_text()


def test_a_snapshot_needs_nothing_outside_itself(gloo, tmp_path):
    (outside := tmp_path / "xla").mkdir()
    (outside / "config.h").write_text("linked")
    (outside / "loop").symlink_to(outside)
    (gloo.folder / "config.h").symlink_to(outside / "config.h")
    (gloo.folder / "include").symlink_to(outside)
    (gloo.folder / "alias.cc").symlink_to(gloo.folder / "level.cc")
    gloo.project.add_patch(f"{GLOO}/a.patch", change("one", "two"))
    commit = gloo.patch().trees[GLOO].record.base
    for folder in (outside, gloo.folder):
        shutil.rmtree(folder)
    tree = paths.workdir(gloo.request()).tree(GLOO)
    texts = [(tree / name).read_text() for name in ("config.h", "include/config.h", "alias.cc")]
    assert texts == ["linked", "linked", "{\ntwo\n}\n"]
    assert external.remembered(GLOO, "") == external.Snapshot(commit, gloo.folder.name)


def test_a_repository_that_names_the_scratch_folder_is_refused(gloo):
    (gloo.folder / "paths.bzl").write_text(f'CC = "{gloo.folder.as_posix()}/cc"\n')
    with pytest.raises(InputError, match=r"paths\.bzl"):
        gloo.patch(GLOO)
    assert external.remembered(GLOO, "") is None


def test_one_patched_repository_may_not_hide_the_patches_to_another(gloo):
    upb = Repository(gloo.folder.with_name("upb+"), gloo.project)
    (upb.folder / "linked.cc").symlink_to(gloo.folder / "level.cc")
    gloo.fetch = lambda *given, own=gloo.fetch: own(*given) | upb.fetch(0, 0, ["external/upb"])
    gloo.project.add_patch("external/upb/a.patch", change("one", "two"))
    patch = gloo.project.add_patch(f"{GLOO}/a.patch", new_file("a.h", "upb"))
    assert gloo.patch().findings == ()
    assert external.remembered("external/upb", "").copied == (f"{gloo.folder.name}/level.cc",)
    patch.write_text(new_file("deps.bzl", 'UPB_COMMIT = "1"'))
    assert [finding.cause for finding in gloo.patch().findings] == ["declaration-not-used"]
    patch.write_text(change("one", "two"))
    with pytest.raises(InputError, match="the patched upb has a copy"):
        gloo.patch()
    with pytest.raises(InputError, match="are one repository"):
        trees.patch(upb.request(), upb.fetch, also=(), set_aside=False)


def test_the_key_has_each_patch_and_its_repository(gloo):
    keys = [dry_run(gloo.request()).native_key]
    patch = gloo.project.add_patch(f"{GLOO}/a.patch", new_file("a.h", "1"))
    plan = dry_run(gloo.request())
    assert "--override_repository=gloo=" in " ".join(plan.compile.build.argv)
    assert "--nobuild" in plan.fetch_commands[-1].argv
    patch.write_text(new_file("a.h", "2"))
    keys += [plan.native_key, dry_run(gloo.request()).native_key]
    moved = patch.parent.rename(patch.parent.with_name("upb"))
    keys.append(dry_run(gloo.request()).native_key)
    assert len(set(keys)) == 4
    (moved / "a.patch").write_text("Applies-To: <0.4\n\n" + new_file("a.h", "2"))
    assert dry_run(gloo.request()).native_key == keys[0]


@pytest.mark.parametrize(
    ("native", "cause"),
    [("prebuilt", "native-patch-needs-source"), ("partial", "partial-needs-source")],
)
def test_published_wheels_cannot_take_the_patch(gloo, native, cause):
    gloo.project.add_patch(f"{GLOO}/a.patch", change("one", "two"))
    with pytest.raises(InputError, match=r"a\.patch changes gloo") as refusal:
        dry_run(gloo.request(native=native))
    assert refusal.value.cause == cause
