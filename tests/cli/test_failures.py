"""Failures as a user reads them: each error comes once, with a remedy that fits the wheels."""

import re
from pathlib import Path

import pytest

import jaxkiln
from jaxkiln.diagnose.rules import load_rules
from tests.miniature.moving import with_numerics, without_bazel
from tests.support.project import BIN, edit, new_file

CONFLICT = edit("jax/constants.py", "NO_SUCH_LINE = 1", "X = 2")


def fails(project, line, *, saying):
    """The text of a failed command, which must have the words `saying` once."""
    words = line.split()
    done = (
        project.execute(BIN / "nox", *words[1:]) if words[0] == "nox" else project.run_task(*words)
    )
    text = done.stdout + done.stderr
    assert done.returncode and len(re.findall(saying, text)) == 1, f"{line}\n{text}"
    errors = re.findall(r"(?m)^(?:error \[|\s*To fix: ).*", text)
    assert errors and len(errors) == len(set(errors)), f"{line}\n{text}"
    return text


def remedy(text):
    return re.search("To fix: (.*)", text)[1]


@pytest.mark.parametrize(
    ("line", "saying"),
    [
        ("doctor --cuda=12.4.0 --compute=12.0", r"error \[[\w-]+\]: CUDA 12.4"),
        ("build --cuda=12.4.0 --compute=12.0", r"CUDA 12.4\S* cannot"),
        ("verify", "error.*dist"),
        ("nox -s gpu_smoke", "dist.*(not|no )|(not|no ).*dist"),
        ("audit", "error.*dist"),
        ("bench", "error.*dist"),
        ("publish --index=simple", "error.*dist"),
        ("diagnose --log=absent.log", "Cannot read"),
        ("install --cuda=1.0 --dry-run", "error"),
    ],
)
def test_a_refusal_is_printed_once(project, line, saying):
    fails(project, line, saying=saying)


def test_a_dry_run_for_several_pythons_gives_each_error_once(project):
    project.only_on_path()
    text = project.run_task("build", "--dry-run", "--python=3.11,3.12").stdout
    assert text.count("== Python") == 2 and text.count("[clang-missing]") == 1


def test_a_conflict_is_printed_once(forked):
    forked.invoke("pin")
    forked.add_patch("stale.patch", CONFLICT)
    for line in ("patch", "build", "patch.check --profile=default", "nightly --profile=default"):
        fails(forked, line, saying=r"jax/constants\.py.*hunk|hunk.*jax/constants\.py")


def test_a_failed_test_is_printed_once_and_blames_only_patches_that_exist(forked, fork):
    without_bazel(fork)
    with_numerics(fork)
    (forked.root / "benchmarks").mkdir()
    (forked.root / "benchmarks/own.py").write_text("def bench_own():\n    raise OSError('MARK')\n")
    forked.invoke("build")
    for line, saying in (
        ("verify --test=false", "exit code 1"),
        ("bench --only=own", "MARK"),
        ("nightly --profile=default --only=own", "MARK"),
        ("nox -s gpu_smoke", "built without CUDA"),
        ("audit --compute=8.6", "have no CUDA code"),
    ):
        assert "patch" not in remedy(fails(forked, line, saying=saying))

    api = (fork.path / "jax/api.py").read_text().splitlines()
    above = f"@@ -{len(api)} +{len(api)},2 @@\n {api[-1]}\n"
    forked.add_patch(
        "bad.patch", f"--- a/jax/api.py\n+++ b/jax/api.py\n{above}+raise OSError('MARK')\n"
    )
    forked.add_patch("other.patch", new_file("jax/other.py", "X = 1"))
    forked.invoke("build")
    for line in (
        "verify",
        "nox -s cpu_smoke",
        "publish --index=simple",
        "nightly --profile=default",
    ):
        assert "bad.patch, other.patch" in remedy(fails(forked, line, saying="MARK"))

    next(forked.dist.glob("jaxlib-*.whl")).write_bytes(b"not a wheel")
    for line in ("audit", "publish --index=simple"):
        fails(forked, line, saying=r"error \[")


def test_no_remedy_needs_a_page_or_assumes_patches():
    unfit = re.compile(r"docs/|\.md\b|the manual|\./kiln|nox -s|your patches first")
    assert not [rule.remedy for rule in load_rules() if unfit.search(rule.remedy)]
    found = {
        file.name
        for file in Path(jaxkiln.__file__).parent.rglob("*.py")
        for text in re.findall(r'remedy ?= ?\(?((?:\s*f?".*")+)', file.read_text("utf-8"))
        if unfit.search(text)
    }
    assert found == {"upkeep.py", "upstream.py"}  # `test` and `upstream` run only in our own clone
