"""A series gives the tree that `git am` gives, or it stops."""

import random
from pathlib import Path

import pytest

from jaxkiln.patches.apply import apply_series
from jaxkiln.patches.parse import parse_patch
from jaxkiln.patches.states import PatchContext
from jaxkiln.util.git import Git
from tests.miniature import git

ACTIONS = ("edit", "edit", "rename", "rename", "delete", "add", "mode", "copy")


class Repository:
    def __init__(self, folder, seed=0):
        self.folder, self.random = folder, random.Random(seed)
        self.git("init", "--quiet")
        for name in "abc":
            self.act("add", folder / name)
        self.base = self.commit()

    def git(self, *args):
        return git(self.folder, *args)

    def commit(self):
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message=Change")
        return self.git("rev-parse", "HEAD").strip()

    def tree(self):
        return self.git("rev-parse", "HEAD^{tree}").strip()

    def lines(self, count):
        """Random lines, about half of them identical."""
        words = (self.random.choice(["}", f"  v{self.random.random()}"]) for _ in range(count))
        return [f"{word}\n" for word in words]

    def act(self, action, file):
        """Make one change to the file, and return its path afterwards."""
        free = [self.folder / name for name in ("a", "b", "c", "d", "e f", "ü", *"ghijklmnop")]
        other = next(path for path in free if not path.exists())
        if action == "add" or not file.exists():
            file = other if file.exists() else file
            file.write_text("".join(self.lines(20)))
        elif action == "edit":
            lines = file.read_text().splitlines(keepends=True)
            for _ in range(2):
                at = self.random.randint(0, len(lines))
                lines[at : at + self.random.randint(0, 2)] = self.lines(self.random.randint(0, 2))
            text = "".join([*lines[:9], f"  e{self.random.random()}\n", *lines[9:]])
            file.write_text(text.rstrip("\n") if self.random.random() < 0.2 else text)
        elif action == "rename":
            return file.rename(other)
        elif action == "copy":
            other.write_text(file.read_text())
        elif action == "mode":
            file.chmod(file.stat().st_mode ^ 0o111)
        else:
            file.unlink()
        return file

    def apply(self, tree, *texts):
        patches = [parse_patch(Path("p.patch"), "jax", text.encode()) for text in texts]
        given = PatchContext("1", False, lambda _: False)
        done = apply_series(Git(self.folder), tree, patches, given, keep_going=True)
        return done.tree, {result.state for result in done.results}

    def am(self, commit, mails):
        """The tree, or None if `git am` stops."""
        self.git("checkout", "--quiet", "--detach", commit)
        if (
            not Git(self.folder)
            .attempt(
                "-c",
                "user.name=a",
                "-c",
                "user.email=a@example.invalid",
                "am",
                stdin=mails.encode(),
            )
            .ok
        ):
            self.git("am", "--quit")
            self.git("reset", "--quiet", "--hard")
            return None
        return self.tree()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(16))
def test_a_random_series_gives_the_same_tree_as_git_am(tmp_path, seed):
    repository, mails = Repository(tmp_path, seed), []
    file, choose = tmp_path / "a", repository.random.choice
    for _ in range(4):
        repository.act(choose(ACTIONS), tmp_path / choose("abc"))
        file = repository.act(choose(ACTIONS), file)
        repository.commit()
        mails.append(repository.git("format-patch", "--stdout", "-C", "HEAD^"))
    mails = [mail for mail in mails if "diff --git" in mail]
    base, whole = repository.base, "".join(mails)
    no_context = repository.git("format-patch", "--stdout", "-U0", base)

    expected = repository.am(base, whole)
    assert repository.apply(base, *mails) == (expected, {"applied"})
    assert repository.apply(base, whole) == (expected, {"applied"})
    assert repository.apply(base, no_context)[0] == expected
    assert repository.apply(expected, whole)[0] == expected

    # Upstream has moved on, so that no hash and no line number holds.
    repository.git("checkout", "--quiet", "--detach", base)
    for file in (tmp_path / name for name in "abc"):
        lines = file.read_text().splitlines(keepends=True)
        lines.insert(choose([1, 14]), "  upstream\n")
        file.write_text("".join(lines))
    moved, untouched = repository.commit(), repository.tree()
    assert repository.apply(moved, whole) in [
        (repository.am(moved, whole), {"applied"}),
        (untouched, {"conflict"}),
    ]


@pytest.mark.parametrize(
    "actions",
    ["edit rename", "edit delete", "add delete", "add rename", "mode rename", "delete add edit"],
)
def test_each_commit_sees_the_one_before(tmp_path, actions):
    repository, file, diffs = Repository(tmp_path), tmp_path / "a", ""
    for action in actions.split():
        file = repository.act(action, file)
        repository.commit()
        diffs += repository.git("diff", "HEAD^")
    mails = repository.git("format-patch", "--stdout", repository.base)
    expected = repository.am(repository.base, mails)
    assert repository.apply(repository.base, mails) == (expected, {"applied"})
    assert repository.apply(repository.base, diffs) == (expected, {"applied"})
    if actions != "add delete":
        assert repository.apply(expected, mails) == (expected, {"already-upstream"})


def test_a_conflict_in_a_later_commit_leaves_nothing_of_the_earlier(tmp_path):
    repository = Repository(tmp_path)
    start = repository.tree()
    repository.act("edit", tmp_path / "a")
    repository.commit()
    mail = repository.git("format-patch", "--stdout", "-1")
    assert repository.apply(start, mail + mail.replace("/a\n", "/b\n")) == (start, {"conflict"})
