import io

import pytest

from jaxkiln.diagnose.examine import examine_stream
from jaxkiln.model.patch import PatchResult, PatchState


def result(project, *files, state=PatchState.APPLIED):
    return PatchResult("mine.patch", state, project, "", "0" * 64, files)


PATCHES = [
    result("jax", "jaxlib/mine.cc", "jax/_src/mine.py"),
    result("jax", "jaxlib/other.h", state=PatchState.ALREADY_UPSTREAM),
    result("xla", "xla/mine.h"),
    result("external/gloo", "gloo/mine.h"),
]
ERROR = ":3:9: error: expected ';'"
ACTION = "ERROR: /o/external/re2+/BUILD:1:1: Compiling re2/a.cc failed: (Exit 1): cc failed\n"
RAISED = 'File "/v/site-packages/{}", line 1, in f\n  g()\nModuleNotFoundError: No module named x'


@pytest.mark.parametrize(
    ("log", "owner", "repository", "file"),
    [
        (f"jaxlib/mine.cc{ERROR}", "patch", "jax", "jaxlib/mine.cc"),
        (f"./jaxlib/other.h{ERROR}", "jax", "jax", "jaxlib/other.h"),
        (f"external/xla~/xla/mine.h{ERROR}", "patch", "xla", "xla/mine.h"),
        (f"external/local_xla/xla/a/xla/b.cc{ERROR}", "xla", "xla", "xla/a/xla/b.cc"),
        (f"external/xla++third_party+gloo/gloo/mine.h{ERROR}", "patch", "gloo", "gloo/mine.h"),
        (f"external/fork/gloo/mine.h{ERROR}", "dependency", "fork", "gloo/mine.h"),
        ("external\\zlib\\a.c(3): error C2143: syntax error", "dependency", "zlib", "a.c"),
        (
            f"tensorflow/compiler/xla/a.cc{ERROR}",
            "tensorflow",
            "tensorflow",
            "tensorflow/compiler/xla/a.cc",
        ),
        (f"{ACTION}/usr/include/c++/15/vector{ERROR}", "dependency", "re2", "re2/a.cc"),
        (f"external/cuda_cudart/include/cuda.h{ERROR}", None, None, None),
        (f"/usr/include/a.h{ERROR}", None, None, None),
        (RAISED.format("jax/_src/mine.py"), "patch", "jax", "jax/_src/mine.py"),
        (RAISED.format("chex/a.py"), "python-package", "chex", "chex/a.py"),
        (ACTION.replace("Exit 1", "Killed"), None, None, None),
    ],
)
def test_a_finding_says_whose_file_failed(log, owner, repository, file):
    first = examine_stream(io.BytesIO(log.encode()), patches=PATCHES).findings[0]
    assert (first.owner, first.repository, first.file) == (owner, repository, file)
    assert len(first.patches) == (owner == "patch")
    assert all(name in first.remedy for name in first.patches)
    assert (f"patches/external/{repository}/" in first.remedy) == (owner == "dependency")


def test_the_task_knows_the_patches_at_hand(project):
    (project.root / "patches/jax").mkdir(parents=True, exist_ok=True)
    diff = "--- a/jaxlib/mine.cc\n+++ b/jaxlib/mine.cc\n@@ -1 +1 @@\n-a\n+b\n"
    (project.root / "patches/jax/mine.patch").write_text(diff)
    (project.root / "log").write_text(f"jaxlib/mine.cc{ERROR}")
    assert project.invoke("diagnose", "--log=log")["findings"][0]["patches"] == ["mine.patch"]
    (project.root / "patches/jax/mine.patch").write_text("no diff")
    assert project.invoke("diagnose", "--log=log")["findings"][0]["owner"] == "jax"
