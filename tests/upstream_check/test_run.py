"""`nox -s upstream`: each check passes on the miniature, and fails alone on a planted change."""

import sys
from dataclasses import replace

import pytest

from jaxkiln.cli.init import write_repository
from jaxkiln.config import tables
from jaxkiln.model.checkout import Era
from jaxkiln.patches.folder import load_series
from jaxkiln.upstream.releases import known_release
from jaxkiln.upstream_check.run import check_clone
from jaxkiln.util.errors import InputError
from tests.miniature import git
from tests.miniature.history import BROKEN, SOLVER, XLA_COMMIT
from tests.support.project import BIN, REPOSITORY, TYPENAME, replace_in, snapshot

BUILD_PY, XLA = "build/build.py", "third_party/xla/workspace.bzl"
OWN_PATCH, TARGETS = "third_party/xla/level.patch", "jaxlib/tools/BUILD.bazel"
SERIES = [patch for patch in load_series(REPOSITORY / "patches") if patch.name == TYPENAME]
WHEELS = 'build.add_argument("--wheels", default="jaxlib")'
# name: the check, a part of its message, the release, and the changes as (file, old, new)
DRIFTS = {
    "era by text alone": (
        *("era", "subcommand-run", "0.4.38"),
        (BUILD_PY, '"//jaxlib/tools:build_wheel"', "'//jaxlib/tools:build_wheel'"),
    ),
    "short commit": ("pin", "commit is read", "0.8.1", (XLA, XLA_COMMIT, XLA_COMMIT[:12])),
    "no sha256": ("pin", "sha256", "0.8.1", (XLA, "sha256 = XLA_SHA256,", "")),
    "URL of a branch": ("pin", "URL", "0.8.1", (XLA, "/{commit}.tar.gz", "/main.tar.gz")),
    "prefix not evaluated": (
        *("prefix", "unpacks to xla-a1a1", "0.4.38"),
        (XLA, '"xla-{commit}".format(commit = XLA_COMMIT)', '"xla-{}".format(f(XLA_COMMIT))'),
    ),
    "another kind of archive": (
        *("prefix", "unpacks to openxla-xla-a1a1a1a", "0.4.38"),
        (XLA, "/{commit}.tar.gz", "/repos/openxla/xla/tarball/{commit}"),
    ),
    "own patch missed": (
        *("own-patches", "read as none", "0.8.1"),
        (XLA, '["//third_party/xla:level.patch"]', 'sorted(["//third_party/xla:level.patch"])'),
    ),
    "own patch absent": ("own-patches", "not in the tree", "0.8.1", (XLA, "level.", "gone.")),
    "own patch corrupt": ("own-patches", "corrupt", "0.8.1", (OWN_PATCH, "-1,4 +1,4", "-1,9 +1,9")),
    "own patch's depth": ("own-patches", "Bazel with -p2", "0.8.1", (XLA, '["-p1"]', 'f(["-p2"])')),
    "patch commands": (
        *("xla-pin-unreadable", "shell commands", "0.8.1"),
        (XLA, "patch_args", 'patch_cmds = ["true"], patch_args'),
    ),
    "conflict": ("patch", TYPENAME, "0.4.35", (SOLVER, BROKEN, "  auto s_data = 0;\n")),
    "refusal": ("plan", "CUDA 12", "0.8.1", (".bazelrc", '"9.1.1"', '"7.6.5"')),
    "flag renamed": ("flag", "no --clang_path", "0.8.1", (BUILD_PY, '--clang_path"', '--clang"')),
    "flag moved to another subcommand": (
        *("flag", "no --wheels", "0.8.1"),
        (BUILD_PY, "build.add_argument(", 'parser.add_parser("other").add_argument('),
    ),
    "switch renamed": (
        *("flag", "no --enable_cuda", "0.4.13"),
        (BUILD_PY, '"--enable_cuda"', '"--cuda"'),
    ),
    "choices": ("flag", "takes 13, not 12", "0.4.33", (BUILD_PY, '["12"]', '["13"]')),
    "switch needs a value": ("flag", "needs a value", "0.4.13", (BUILD_PY, "store_true", "store")),
    "value not taken": (
        *("flag", "takes no value", "0.8.1"),
        (BUILD_PY, 'default="jaxlib"', 'action="store_true"'),
    ),
    "wheel": ("wheel", "jax-cuda-pjrt", "0.8.1", (BUILD_PY, '"jax-cuda-pjrt"', '"pjrt"')),
    "GPU's config": ("config", "=cuda ", "0.4.33", (".bazelrc", "build:cuda", "test:cuda")),
    "config in a config": (
        *("config", "=gone ", "0.4.33"),
        (".bazelrc", "--repo_env TF_NEED_CUDA=1", "--config=gone"),
    ),
    "planned config": (
        *("config", "cross_compile_linux_aarch64", "0.8.1"),
        (".bazelrc", "try-import", "test:cross_compile_linux_aarch64 -k\ntry-import"),
        (
            BUILD_PY,
            WHEELS,
            f'{WHEELS}\nbuild.add_argument("--target_cpu", "--target_cpu_features")',
        ),
    ),
    "setting": ("setting", "jaxlib_git_hash", "0.8.1", (TARGETS, "build_setting_default", "tags")),
    "syntax": ("syntax", "does not parse", "0.8.1", (BUILD_PY, "import shutil", "import")),
}


def check(folder, *refs, table=()):
    return list(check_clone(folder, refs, SERIES, table))


def plant(fork, release, *changes):
    git(fork.path, "checkout", "--quiet", f"jax-v{release}")
    for file, old, new in changes:
        replace_in(fork.path / file, old, new)
    return fork.commit({})


def test_the_miniature_passes_and_is_only_read(fork):
    git(fork.path, "tag", "jax-v0.4.12")
    git(fork.path, "tag", "jax-v0.9.0-rc")
    before = snapshot(fork.path)
    results = check(fork.path)
    assert [r.ref for r in results] == [*(n for n in fork.commits if "jax-v" in n), "main"]
    assert [problem for result in results for problem in result.problems] == []
    assert {result.checkout.era for result in results} == {e for e in Era if "tensor" not in e}
    assert all(result.plans >= 8 for result in results)
    assert [r.ref[5:] for r in results if r.patches[0].state == "applied"] == ["0.4.34", "0.4.35"]
    assert snapshot(fork.path) == before


@pytest.mark.slow
@pytest.mark.parametrize("drift", DRIFTS)
def test_a_change_upstream_fails_its_own_check(fork, drift):
    name, words, release, *changes = DRIFTS[drift]
    (result,) = check(fork.path, plant(fork, release, *changes))
    assert {problem.check for problem in result.problems} == {name}, result.problems
    assert words in " ".join(problem.text for problem in result.problems)


def test_the_pin_and_the_override_must_be_those_of_bzlmod_where_it_is_on(fork):
    fork.commit({"MODULE.bazel": "", "modules.bazelrc": "common:modules --enable_bzlmod\n"})
    with (fork.path / ".bazelrc").open("a") as bazelrc:
        bazelrc.write("import %workspace%/modules.bazelrc\n")
    off = fork.commit({})
    on = fork.commit(
        {"modules.bazelrc": "common --config modules\ncommon:modules --enable_bzlmod\n"}
    )
    unused, used = check(fork.path, off, on)
    assert unused.problems == []
    assert "bzlmod is on" in str(used.problems) and "--override_module" in str(used.problems)


def test_a_recipe_that_drops_the_xla_override_is_noticed(upstream, monkeypatch):
    monkeypatch.setattr("jaxkiln.build.recipes.subcommands.bazel_options", lambda build: [])
    (problem,) = check(upstream.path, "main")[0].problems
    assert problem.check == "override" and "(for XLA patch)" in problem.text


def test_rocm_is_planned_where_the_tree_has_it_with_the_rc_file_that_the_plan_names(fork):
    no_config = plant(fork, "0.8.1", (BUILD_PY, WHEELS, f'{WHEELS}\nROCM = "--config=rocm"'))
    whole = fork.commit({"build/rocm/rocm.bazelrc": "common:rocm --keep_going\n"})
    failed, passed = check(fork.path, no_config, whole)
    assert failed.problems == [("config", "no rc file defines --config=rocm (for ROCm 6, ROCm 7)")]
    assert passed.problems == []


def test_a_row_is_compared_with_its_tag_and_its_tree(upstream):
    def problems(row):
        return check(upstream.path, "0.8.1", table=[row])[0].problems

    real = known_release(tables.releases(), "0.8.1")
    read = check(upstream.path, "0.8.1")[0].checkout
    row = replace(real, commit=upstream.commits["jax-v0.8.1"], checkout=read)
    assert problems(row) == []
    (moved,) = problems(real)
    assert moved.check == "table" and real.commit in moved.text
    other = replace(read, era=Era.MONOLITHIC, xla=real.checkout.xla)
    found = problems(replace(row, checkout=other))
    assert [(p.check, p.text[:4]) for p in found] == [("table", "era:"), ("table", "xla:")]


def test_shallow_and_partial_clones_are_checked_or_reported_as_incomplete(fork, tmp_path):
    def cloned(name, *options):
        git(tmp_path, "clone", "--quiet", *options, fork.path.as_uri(), name)
        return tmp_path / name

    git(fork.path, "config", "uploadpack.allowFilter", "true")
    git(fork.path, "checkout", "--quiet", "-B", "main", "jax-v0.4.35")
    fork.commit({"jaxlib/gpu/large.txt": "x" * 20_000})
    shallow = cloned("shallow", "--depth=1")
    git(shallow, "branch", "--move", "mine")  # which leaves only origin/main
    for folder in (shallow, cloned("partial", "--bare", "--filter=blob:limit=10k")):
        (result,) = check(folder, "main")
        assert (result.problems, result.patches[0].state) == ([], "applied")
    for kind in ("blob:none", "tree:0"):
        before = snapshot(folder := cloned(kind[:4], "--bare", f"--filter={kind}"))
        (problem,) = check(folder, "main")[0].problems
        assert problem.check == "source-incomplete" and snapshot(folder) == before
    with pytest.raises(InputError, match="no release of JAX"):
        check(shallow)


def test_the_session_prints_each_ref_and_fails_with_one(project, fork):
    git(fork.path, "tag", "jax-v99.0.0", plant(fork, "0.8.1", (XLA, "level.", "gone.")))
    session = (BIN / "nox", "-s", "upstream", "--")
    assert project.execute(*session, fork.path, "main").returncode == 0
    done = project.execute(*session, f"--source={fork.path}", "99.0.0", "main")
    failed, problem, passed, summary, _ = done.stdout.splitlines()
    assert done.returncode == 1 and failed.startswith("FAILED 99.0.0") and "1 failed" in summary
    assert "own-patches: third_party/xla/gone.patch" in problem and passed.startswith("ok     main")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((), "usage"),
        (("absent",), "source-unreachable"),
        (("configs",), "source-unreachable"),
        (("../fork", "nothing"), "unknown-ref"),
    ],
)
def test_bad_input_gets_a_cause_and_a_remedy(project, fork, arguments, cause):
    done = project.execute(sys.executable, "-m", "jaxkiln.cli.upstream", *arguments)
    assert done.returncode == 2 and done.stderr.startswith(f"error [{cause}]")
    assert "To fix:" in done.stderr


def test_init_leaves_out_the_workflow_of_a_session_that_it_does_not_write(tmp_path):
    assert "nox -s upstream" in (REPOSITORY / ".github/workflows/upstream.yml").read_text()
    assert "nightly.yml" in str(write_repository(tmp_path, "nightly").written)
    assert not any("-s upstream" in f.read_text() for f in tmp_path.glob(".github/workflows/*"))
