"""--native=prebuilt for commits that are no release: build, nightly, bundle and bisect."""

import shlex
import subprocess
from dataclasses import dataclass, field

import pytest

from tests import rig
from tests.miniature import Upstream, git
from tests.miniature.history import SOLVER
from tests.miniature.kernels import LINES, PACKED, behaviour, changed, set_version, tag_release
from tests.miniature.moving import with_numerics
from tests.support.made_wheels import make_wheel
from tests.support.project import FOUR, edit, findings, new_file, origins

BUILD = ("build", "--native=prebuilt")
BISECT = ("bisect", "--native=prebuilt")
TEST = "--test=python -c 'import jax.constants as c, jaxlib; assert c.ONE == jaxlib.ONE == 1'"


@dataclass
class History:
    """A fork whose releases have wheels in a folder. Nothing here can start Bazel."""

    jax: Upstream
    index: object
    library: bytes
    commits: list = field(default_factory=list)

    def python(self, line="# nothing"):
        return self._append("jax/constants.py", line)

    def native(self):
        return self._append(SOLVER, "// a change")

    def release(self, version, following, *, floor=None, one=1):
        """main carries the next release's number, and takes wheels from `floor` on."""
        commit = tag_release(self.jax, version)
        members = {
            "jaxlib/__init__.py": f"ONE = {one}\n".encode(),
            "jaxlib/libsolver.so": self.library,
            PACKED: (self.jax.path / PACKED).read_bytes(),
        }
        make_wheel(self.index, "jaxlib", version, "py3-none-linux_x86_64", members)
        set_version(self.jax, following, floor or version)
        return commit

    def _append(self, path, line):
        text = (self.jax.path / path).read_text()
        return self.jax.commit({path: f"{text}{line}\n"})


@pytest.fixture
def history(forked, fork):
    compiler, library = rig.COMPILERS / "bin/clang", forked.folder / "library.so"
    subprocess.run([compiler, "-shared", "-fPIC", "-o", library, fork.path / SOLVER], check=True)
    fork.commit({PACKED: f"{LINES[PACKED]}\n", "build/build.py": "raise SystemExit(9)\n"})
    forked.env["PIP_FIND_LINKS"] = str(forked.folder / "index")
    made = History(fork, forked.folder / "index", library.read_bytes())
    made.commits.append(made.release("90.0.0", "90.1.0"))
    return made


def base(result):
    return result["native_base"]["release"], result["native_base"]["lacking_commits"]


def test_a_commit_gets_the_newest_release_that_is_not_ahead_of_it(forked, history):
    history.native()
    early = history.python()
    history.native()
    second = history.release("90.1.0", "90.2.0", floor="90.0.0")
    history.native()
    newest = history.python("ONE = 'newest'")
    forked.add_patch("four.patch", FOUR)

    result = forked.invoke(*BUILD)
    assert (result["commit"], base(result), origins(result)) == (
        newest,
        ("90.1.0", 1),
        ["prebuilt"],
    )
    assert result["native_base"]["commit"] == second and result["era"] is None
    assert "published ones of 90.1.0. They lack 1 native commit " in forked.said
    assert result["wheels"][0]["version"].startswith(f"90.2.0+g{newest[:9]}.p")
    python = forked.pip_install(forked.folder / "venv", "-r", forked.dist / "requirements.txt")
    values = "[__import__('jax.constants').constants.ONE, jax.constants.FOUR]"
    assert forked.evaluate(python, values) == ["newest", 44]
    assert base(forked.invoke(*BUILD, "--dry-run")) == ("90.1.0", 1)

    # It calls itself 90.1.0, but those wheels have native code that came after it.
    assert base(forked.invoke(*BUILD, f"--ref={early}", "--out=early")) == ("90.0.0", 1)
    assert base(forked.invoke(*BUILD, f"--ref={second}", "--out=second")) == ("90.1.0", 0)

    history.release("90.2.0", "90.3.0")
    assert forked.invoke("build", "--from-manifest=dist", "--out=again")["identical"]


def test_without_the_tag_the_count_is_unknown_and_without_wheels_the_build_is_refused(
    forked, history
):
    git(history.jax.path, "tag", "--delete", "jax-v90.0.0")
    result = forked.invoke(*BUILD)
    assert base(result) == ("90.0.0", None)
    assert "jax-v90.0.0" in findings(result)["prebuilt-release"]["remedy"]
    set_version(history.jax, "90.1.0", "90.1.0")
    assert "jaxlib<=90.1.0,>=90.1.0" in forked.refused(2, "no-prebuilt-wheel", *BUILD)


def test_a_patch_to_packed_python_goes_into_the_published_wheel_alone(forked, history):
    # The tree's file has moved on, and may need native code that the wheel lacks.
    history.jax.commit({PACKED: f"{LINES[PACKED]}\nNEEDS_NEW_CODE = 99\n"})
    forked.add_patch("packed.patch", changed(PACKED, 5) + FOUR)
    result = forked.invoke(*BUILD)
    jaxlib = result["wheels"][1]
    assert (jaxlib["origin"], jaxlib["replaced"]) == ("prebuilt", [PACKED])
    assert jaxlib["version"].startswith("90.0.0+p") and behaviour(forked.dist) == {PACKED: 5}
    assert not [f for f in forked.invoke("audit")["findings"] if f["severity"] != "note"]

    # main has it now, but the published wheel does not.
    merged = history.jax.commit({PACKED: "VALUE = 5\n"})
    forked.add_patch("packed.patch", f"Upstream: {merged}\n\n{changed(PACKED, 5)}")
    assert forked.invoke(*BUILD)["wheels"][1]["replaced"] == [PACKED]
    history.release("90.1.0", "90.2.0")
    result = forked.invoke(*BUILD)
    assert result["patches"][-1]["state"] == "already-upstream"
    assert result["wheels"][1]["version"] == "90.1.0" and behaviour(forked.dist) == {PACKED: 5}


def test_a_native_change_that_the_wheels_lack_is_never_ignored(forked, history):
    fix = history.native()
    patch = edit(SOLVER, "}", "} // fixed", line=29)
    for text in (f"Upstream: {fix}\n\n{patch}", new_file("jaxlib/new.py", "X = 1")):
        forked.add_patch("mine.patch", text)
        forked.refused(2, "native-patch-needs-source", *BUILD)


def test_nightly_follows_a_branch_and_a_bundle_holds_the_commit(forked, history):
    with_numerics(history.jax)
    del forked.env["JAXKILN_REF"], forked.env["JAXKILN_SOURCE"]
    profile = f'ref = "topic"\nsource = "{history.jax.path}"\nnative = "prebuilt"\n'
    (forked.root / "configs/follow.toml").write_text(profile)
    night = ("nightly", "--profile=follow", "--skip=bench", "--bazel=/absent")
    assert forked.invoke(*night)["good"]
    newest = history.python()
    result = forked.invoke(*night)
    assert (result["good"], result["commit"], result["commits"]) == (True, newest, 1)

    file = forked.invoke("bundle", "--profile=follow", "--out=set.tar")["bundle"]
    forked.env |= {"JAXKILN_HOME": str(forked.folder / "elsewhere"), "PIP_FIND_LINKS": ""}
    offline = forked.invoke("build", f"--bundle={file}", "--out=offline")
    assert offline["wheels"] == result["wheels"]


def test_bisect_finds_a_python_culprit_across_releases_and_compiles_nothing(forked, history):
    good = history.python()
    history.release("90.1.0", "90.2.0")
    history.python(), history.native()
    culprit = history.python("ONE = 0")
    history.native()
    history.release("90.2.0", "90.3.0")
    history.python(), history.python(), history.python(), history.python()
    found = forked.invoke(*BISECT, f"--good={good}", "--bad=topic", TEST)
    assert (found["commit"], found["native_builds"], found["native_change"]) == (culprit, 0, None)
    assert len({step["release"] for step in found["steps"]}) > 1


@pytest.mark.parametrize("floor", ["90.0.0", "90.1.0"])
def test_bisect_names_the_releases_when_the_wheels_bring_the_fault(forked, history, floor):
    good = history.python()
    history.native()
    history.release("90.1.0", "90.2.0", floor=floor, one=0)
    history.python(), history.python()
    found = forked.invoke(*BISECT, f"--good={good}", "--bad=topic", TEST, code=1)
    assert (found["commit"], found["candidates"], found["native_builds"]) == (None, [], 0)
    assert found["error"]["cause"] == "bisect-needs-source"
    change = found["native_change"]
    assert (change["good"], change["bad"]) == ("90.0.0", "90.1.0")
    expected = {"invoke", "bisect", "--native=source", "--good=90.0.0", "--bad=90.1.0", TEST}
    assert set(shlex.split(change["command"])) == expected


def test_bisect_blames_the_commit_that_changes_the_wheels_if_its_python_is_at_fault(
    forked, history
):
    good = history.native()
    history.release("90.1.0", "90.2.0", floor="90.0.0")
    git(history.jax.path, "reset", "--quiet", "--soft", "HEAD~")
    culprit = history.python("ONE = 0")
    found = forked.invoke(*BISECT, f"--good={good}", "--bad=topic", TEST)
    assert (found["commit"], found["native_change"]) == (culprit, None)


def test_between_steps_the_venv_has_what_the_wheel_would_have(forked, history):
    """Each test checks that the installed files are the tree's, and that only the wheel's are."""
    setup = (history.jax.path / "setup.py").read_text()
    packages = '__import__("setuptools").find_packages(include=["jax", "jax.*"])'
    good = history.jax.commit({"setup.py": setup.replace('["jax"]', packages)})
    for files in (
        {"jax/added.py": "A = 1", "jax/BUILD": ""},
        {"jax/added.py": "A = 2"},
        {"jax/loose/unpacked.py": ""},
        {"jax/package/__init__.py": "", "jax/package/inner.py": ""},
        {"jax/package/inner.py": "B = 1"},
    ):
        history.jax.commit(files)
    (history.jax.path / "jax/added.py").unlink()
    history.python()
    culprit = history.python("ONE = 0")
    history.python()
    (forked.root / "same.py").write_text(
        "import os, pathlib, sys, jax, jax.constants\n"
        "def files(root):\n"
        "    found = (f for f in root.rglob('*') if f.is_file() and f.name != 'BUILD')\n"
        "    return {f.relative_to(root).as_posix(): f.read_bytes() for f in found}\n"
        "tree = files(pathlib.Path(os.environ['JAXKILN_BISECT_TREE'], 'jax'))\n"
        "tree.pop('loose/unpacked.py', None)\n"
        "same = files(pathlib.Path(jax.__file__).parent) == tree\n"
        "sys.exit(jax.constants.ONE != 1 if same else 127)\n"
    )
    ends = (f"--good={good}", "--bad=topic")
    # All but the first good commit are skipped, so that the search goes to and fro.
    blind = f"python same.py || exit; [ $JAXKILN_BISECT_COMMIT = {good} ] || exit 125"
    found = forked.invoke(*BISECT, *ends, f"--test={blind}", code=1)
    assert found["candidates"][-1]["commit"] == culprit and len(found["steps"]) >= 8
    built = list(forked.home.glob("cache/jax/sets/*.json"))
    assert 1 < len(built) < len(found["steps"])

    looks = '--test=test -f "$JAXKILN_WHEELS"/jax-*g$(echo $JAXKILN_BISECT_COMMIT | cut -c-9)*.whl'
    assert forked.invoke(*BISECT, *ends, f"{looks} && python same.py")["commit"] == culprit
