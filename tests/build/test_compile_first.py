"""Compiling the patched files ahead of the rest, with real Bazel."""

import re
from pathlib import Path

from tests.miniature.history import SOLVER
from tests.support.project import edit, new_file

KERNEL = "  if (i < n) out[i] = fabs(in[i]);"
VENDORED = """
def _vendored(ctx):
    for file in ctx.path(Label("@xla//:BUILD")).dirname.get_child("third_party").get_child("tsl").readdir():
        ctx.symlink(file, file.basename)

vendored = repository_rule(_vendored)
"""  # noqa: E501


def test_each_file_is_compiled_with_its_own_wheels_options_also_in_a_nested_repository(
    forked, fork
):
    workspace, build = ((fork.path / name).read_text() for name in ("WORKSPACE", "jaxlib/BUILD"))
    workspace += 'load("//third_party:tsl.bzl", "vendored")\nvendored(name = "tsl")\n'
    fork.commit(
        {
            "third_party/tsl.bzl": VENDORED,
            "WORKSPACE": workspace,
            "jaxlib/BUILD": build.replace('["@xla"]', '["@xla", "@tsl"]'),
        }
    )
    rule = 'cc_library(name = "tsl", srcs = ["tsl/a.cc"], visibility = ["//visibility:public"])'
    forked.add_patch(
        "xla/tsl.patch",
        new_file("third_party/tsl/BUILD", rule) + new_file("third_party/tsl/tsl/a.cc", "int a;"),
    )
    forked.add_patch("kernel.patch", edit("jaxlib/cuda/kernel.cu", KERNEL, f"{KERNEL} ;", line=3))
    del forked.env["JAXKILN_CPU"]
    log = Path(forked.invoke("build", "--compute=8.6")["log"]).read_text()

    ahead = re.findall(r"^\$ \S+ --output_base\S+ build .* (\S+)$", log, re.MULTILINE)
    assert ahead == ["@tsl//:tsl", "//jaxlib:kernel"]
    with_cuda = re.findall(r"^\$ \S+ --output_base\S+ build .*--config=cuda.* (\S+)$", log, re.M)
    assert with_cuda == ["//jaxlib:kernel"]
    # The whole build finds both done: it compiles two other files, and links three libraries.
    assert re.findall(r"processes: .*?(\d+) local", log.rpartition("build/build.py")[2]) == ["5"]


def test_a_repository_rule_that_fails_gives_its_own_error(forked, fork):
    rules = (fork.path / "third_party/configure.bzl").read_text()
    failing = rules.replace("def _configure(ctx):\n", 'def _configure(ctx):\n    fail("no kiln")\n')
    fork.commit({"third_party/configure.bzl": failing})
    forked.add_patch("solver.patch", edit(SOLVER, "struct Buffer {", "struct Buffer  {", line=9))
    done = forked.run_task("build")
    assert done.returncode == 1
    assert "Error in fail: no kiln" in done.stderr and "no such target" not in done.stderr
