"""Unsafe symlinks, unsafe paths and truncated lines that show only when a patch is applied."""

from pathlib import Path

import pytest

from jaxkiln.patches.apply import apply_series
from jaxkiln.patches.parse import parse_patch
from jaxkiln.patches.states import PatchContext
from jaxkiln.source.clone import open_clone
from jaxkiln.util.errors import InputError
from tests.support.project import new_file

EMPTY = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
NO_NEWLINE = "\\ No newline at end of file\n"


def applied(*texts):
    git = open_clone("jax")
    patches = [parse_patch(Path(f"{n}.patch"), "jax", t.encode()) for n, t in enumerate(texts)]
    tree = apply_series(git, EMPTY, patches, PatchContext("1", False, lambda _: False)).tree
    return git.names("ls-tree", "-r", "--name-only", tree)


def link(path, target):
    header = f"diff --git a/{path} b/{path}\nnew file mode 120000\n"
    return header + new_file(path, target) + NO_NEWLINE


def test_a_link_inside_the_tree_is_fine():
    assert applied(new_file("a/x", "1"), link("b/y", "../a/x")) == ["a/x", "b/y"]


@pytest.mark.parametrize(
    "texts",
    [
        [link(".jax_configure.bazelrc", "/absent/file")],
        [link("a/b", "../../outside")],
        [link("a", ".git")],
        [link("a", "a")],
        [link("out", "d/up/.."), link("d/up", "..")],
        [link("d/up", ".."), "diff --git a/d/up b/up\nrename from d/up\nrename to up\n"],
        [link("a", "b"), f"--- a/a\n+++ b/a\n@@ -1 +1 @@\n-b\n{NO_NEWLINE}+..\n{NO_NEWLINE}"],
        [link("a", "b"), new_file("a/x", "1")],
        [link("a", "/absent") + new_file("a/x", "1")],
        ["--- /dev/null\n+++ /absent/x\n@@ -0,0 +1 @@\n+1\n"],
    ],
    ids=[
        *("absolute", "upwards", "git", "loop", "two-links", "moved", "retargeted"),
        *("through", "through-at-once", "absolute-name"),
    ],
)
def test_no_patch_reaches_outside(texts):
    with pytest.raises(InputError, match=rf"{len(texts) - 1}\.patch .*(link|invalid path)"):
        applied(*texts)


def test_a_last_line_that_is_cut_is_told_from_one_without_its_newline():
    header = "diff --git a/x b/x\nnew file mode 100644\nindex 0000000..ce01362\n"
    whole = header + new_file("x", "hello")
    assert applied(whole[:-1]) == ["x"]
    with pytest.raises(InputError, match="cut short"):
        applied(whole[:-2])
