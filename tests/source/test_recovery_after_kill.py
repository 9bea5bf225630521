"""Recovery from states that a kill leaves too rarely for the random-kill tests to hit."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from jaxkiln.source import clone
from jaxkiln.source.worktree import Record, WorkTree
from jaxkiln.util.files import sha256_of, write_atomically
from jaxkiln.util.git import Git
from jaxkiln.wheels.output_folder import publish
from tests.speed._wholeness import half_written


def put(out, contents):
    wheels = {}
    for name, content in contents.items():
        write_atomically(file := out.with_name(name), content)
        wheels[file] = sha256_of(file)
    listed = [{"file": file.name, "sha256": sha256} for file, sha256 in wheels.items()]
    texts = {
        "requirements.txt": "\n".join(["--find-links .", *contents, ""]),
        "sbom.cdx.json": json.dumps(listed),
        "manifest.json": json.dumps({"native_key": "", "wheels": listed}),
    }
    publish(out, wheels, texts)


@pytest.mark.parametrize(
    ("second", "keeps_a_manifest"),
    [
        ({"a1.whl": "1", "b1.whl": "1"}, True),
        ({"a2.whl": "2", "b1.whl": "1"}, True),
        ({"a2.whl": "2"}, True),
        ({"a1.whl": "other bytes", "b2.whl": "2"}, False),
    ],
)
def test_the_output_folder_is_right_at_every_instant(
    tmp_path, monkeypatch, second, keeps_a_manifest
):
    put(out := tmp_path / "out", {"a1.whl": "1", "b1.whl": "1"})
    instants = []

    def watched(change):
        def run(*arguments, **options):
            change(*arguments, **options)
            instants.append((half_written(out), (out / "manifest.json").exists()))

        return run

    for name in ("replace", "unlink"):
        monkeypatch.setattr(Path, name, watched(getattr(Path, name)))
    put(out, second)
    assert len(instants) > 3 and [faults for faults, _ in instants if faults] == []
    assert all(has_manifest for _, has_manifest in instants) == keeps_a_manifest
    assert {file.name for file in out.glob("*.whl")} == set(second)


def test_what_a_killed_git_left_in_the_clone_is_cleared(upstream):
    git, source = clone.open_clone("jax"), str(upstream.path)
    commit = clone.fetch(git, source, "main")
    ref = git.text("for-each-ref", "--format=%(refname)")
    names = (f"{ref}.lock", "shallow.lock", "objects/pack/pack-1.keep", "objects/pack/tmp_pack_1")
    debris = [git.folder / name for name in names]
    for file in (*debris, git.folder.with_name("jax.git.busy-by")):
        file.touch()
    assert clone.fetch(git, source, "main") == commit
    assert not any(file.exists() for file in debris)

    with git.exclusive():
        debris[0].touch()
        assert clone.open_clone("jax") == git and debris[0].exists()
    with pytest.raises(KeyboardInterrupt), git.exclusive():
        raise KeyboardInterrupt
    assert not debris[0].exists()


@pytest.fixture
def trees(fork, tmp_path):
    """A work tree at the first of three records, each with another `file`."""
    git, records = clone.open_clone("jax"), []
    for text in ("first\n", "second\n", "third\n"):
        commit = clone.fetch(git, str(fork.path), fork.commit({"file": text, "other": text}))
        records.append(Record(commit, commit, git.resolve(f"{commit}^{{tree}}"), "", "1", False))
    (work_tree := WorkTree(tmp_path / "work/jax")).check_out(git, records[0])
    return git, work_tree, records


def test_after_an_interrupted_checkout_a_truncated_file_is_told_from_an_edit(trees):
    git, work_tree, (first, second, third) = trees
    work_tree.write_record(replace(second, previous=first.tree))
    (work_tree.path / "file").write_text("mine\n")
    assert work_tree.edits().files == ("file",)
    (work_tree.path / "file").write_text("sec")
    assert work_tree.edits() is None
    next(git.folder.glob("worktrees/*/HEAD")).with_suffix(".lock").touch()
    work_tree.check_out(git, third)
    assert work_tree.git.text("status", "--porcelain") == ""
    assert work_tree.git.resolve("HEAD") == third.base


def test_two_interrupted_checkouts_in_a_row_leave_no_edits(trees, monkeypatch):
    git, work_tree, (_, second, third) = trees
    output = Git.output
    for record in (second, third):

        def killed(self, *arguments, tree=record.tree, **options):
            if arguments == ("read-tree", "--reset", "-u", tree):
                raise KeyboardInterrupt
            return output(self, *arguments, **options)

        with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
            patched.setattr(Git, "output", killed)
            work_tree.check_out(git, record)
        (work_tree.path / "other").unlink()
        assert work_tree.edits() is None


def test_git_takes_our_work_tree_for_one_of_its_own(trees):
    git, work_tree, (first, *_) = trees
    git.output("worktree", "prune")
    listed = git.text("worktree", "list", "--porcelain")
    assert listed.endswith(f"worktree {work_tree.path}\nHEAD {first.base}\ndetached")
