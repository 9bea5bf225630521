"""The jax wheel that is made from a cached one has the bytes that setuptools would give it."""

from pathlib import Path

from tests.miniature.moving import without_bazel
from tests.support.project import edit, new_file

SETUP = '    packages=["jax"],'
MODE = "diff --git a/jax/mine.py b/jax/mine.py\nold mode 100644\nnew mode 100755\n"


def test_only_an_edit_of_a_packed_module_is_made_without_setuptools(forked, fork):
    def build(*flags):
        built = forked.invoke("build", *flags)
        return built["wheels"][0]["sha256"], "bdist_wheel" in Path(built["log"]).read_text()

    without_bazel(fork)
    fork.commit({"jax/mine.py": "A = 0\n", "tests/a_test.py": "A = 0\n"})
    build()
    edits = (edit(name, "A = 0", "A = 1", line=1) for name in ("jax/mine.py", "tests/a_test.py"))
    forked.add_patch("mine.patch", "".join(edits))
    derived, used_setuptools = build()
    assert not used_setuptools and build("--rebuild") == (derived, True)

    for other in (
        new_file("jax/new.py", "B = 1"),
        edit("setup.py", SETUP, f"{SETUP} license='mine',", line=7),
        MODE,
    ):
        forked.add_patch("mine.patch", other)
        assert build()[1]
