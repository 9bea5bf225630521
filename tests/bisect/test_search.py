import signal

import pytest

from tests.miniature import git
from tests.miniature.history import SOLVER
from tests.miniature.moving import CHECK, Moving, add_workload, with_numerics, without_bazel
from tests.support.project import FOUR, findings

TEST = "--test=python check.py"


def test_a_culprit_in_xla_is_found_with_real_bazel(forked, fork):
    moving = Moving(fork)
    moving.python()
    culprit = [moving.in_xla(faulty=number == 1) for number in range(3)][1]
    bump = moving.move_pin()
    moving.python()
    (forked.root / "check.py").write_text(CHECK)
    ends = (f"--good={moving.start}", "--bad=topic", f"--xla-source={moving.xla.path}")
    found = forked.invoke("bisect", *ends, TEST)
    assert (found["commit"], found["xla_commit"], found["native_builds"]) == (bump, culprit, 4)

    again = forked.invoke("build", f"--ref={bump}", f"--xla-commit={culprit}", ends[-1])
    assert (again["xla"]["commit"], again["wheels"][1]["origin"]) == (culprit, "cached")
    found = forked.invoke("bisect", *ends[:2], TEST, f"--xla-source={forked.folder}/absent")
    assert (found["commit"], found["xla_commit"], found["native_builds"]) == (bump, None, 0)
    assert "--xla-source" in findings(found)["xla-not-searched"]["remedy"]


@pytest.fixture
def moving(forked, fork):
    """With real clang and no Bazel."""
    without_bazel(fork)
    (forked.root / "check.py").write_text(CHECK.rpartition("assert")[0])
    return Moving(fork)


def test_a_python_culprit_takes_two_builds_and_the_patches_are_on_at_each_step(forked, moving):
    commits = [
        moving.cpp() if number % 2 else moving.python(faulty=number == 2) for number in range(12)
    ]
    forked.add_patch("four.patch", FOUR)
    four = "python -c 'import jax.constants as c; assert c.FOUR == 44' || exit 127"
    before = (forked.root / "configs/default.lock").read_text()
    found = forked.invoke(
        "bisect", f"--good={moving.start}", "--bad=topic", f"--test={four}; python check.py"
    )
    assert (found["commit"], found["native_builds"]) == (commits[2], 2)
    assert any(step["lender"] for step in found["steps"])
    assert (forked.root / "configs/default.lock").read_text() == before
    assert not forked.dist.exists()


def test_what_does_not_build_is_skipped_once_and_a_stopped_run_carries_on(forked, fork, moving):
    moving.cpp()
    whole = (fork.path / SOLVER).read_text()
    broken = [fork.commit({SOLVER: "not C++"}), moving.python()]
    fork.commit({SOLVER: whole + "// mended\n"})
    culprit = moving.cpp(faulty=True)
    command = ("bisect", f"--good={moving.start}", "--bad=topic", TEST)
    with forked.start(*command) as first:
        assert any(line.startswith("  unbuildable") for line in first.stderr)
        first.send_signal(signal.SIGTERM)
        assert first.wait() == 130
    found = forked.invoke(*command)
    assert found["commit"] == culprit and "Carrying on" in forked.said
    assert "unbuildable" not in forked.said
    assert [s["verdict"] for s in found["steps"] if s["commit"] in broken] == ["unbuildable"]


def test_a_culprit_inside_a_merge_or_among_untestable_commits(forked, fork, moving):
    git(fork.path, "checkout", "--quiet", "-b", "side")
    before, culprit, _ = (moving.python(faulty=number == 1) for number in range(3))
    git(fork.path, "checkout", "--quiet", "topic")
    fork.commit({"docs/page.md": "text"})
    git(fork.path, "merge", "--quiet", "--no-edit", "side")
    ends = (f"--good={moving.start}", "--bad=topic")
    assert forked.invoke("bisect", *ends, TEST)["commit"] == culprit

    blind = f'--test=[ "$JAXKILN_BISECT_COMMIT" = {before} ] && exit 125; python check.py'
    found = forked.invoke("bisect", *ends, blind, code=1)
    assert (found["error"]["cause"], found["commit"]) == ("bisect-undecided", None)
    assert [candidate["commit"] for candidate in found["candidates"]] == [before, culprit]


def test_a_smoke_check_or_a_benchmark_finds_the_culprit(forked, fork, moving):
    good = with_numerics(fork)
    source = (fork.path / "jax/numpy.py").read_text()
    slow = source + "import time\ntanh = placed(lambda x: time.sleep(0.004) or np.tanh(x))\n"
    slower = fork.commit({"jax/numpy.py": slow})
    wrong = fork.commit({"jax/numpy.py": slow + "fft.fft = placed(np.fft.ifft)\n"})
    ends = (f"--good={good}", "--bad=topic", "--backend=cpu")
    assert forked.invoke("bisect", *ends, "--smoke=fft")["commit"] == wrong
    assert "fftt" in forked.refused(2, "bad-setting", "bisect", *ends, "--smoke=fftt")
    add_workload(forked)
    assert forked.invoke("bisect", *ends, "--benchmark=tanh", "--budget=10")["commit"] == slower


def test_a_wrong_range_or_test_blames_no_commit(forked, moving):
    moving.python()
    good, bad = f"--good={moving.start}", "--bad=topic"
    forked.refused(2, "usage", "bisect", good, bad)
    forked.refused(2, "usage", "bisect", good, bad, TEST, "--smoke=fft")
    forked.refused(2, "bad-range", "bisect", "--good=topic", f"--bad={moving.start}", TEST)
    assert "is good" in forked.refused(2, "bad-range", "bisect", good, bad, TEST)
    assert "is bad" in forked.refused(2, "bad-range", "bisect", good, bad, "--test=exit 1")
    forked.refused(2, "bad-test-command", "bisect", good, bad, "--test=no-such-program")
