"""Upstream on the move: commits to Python, C++ and the XLA pin, any of which may be faulty."""

import hashlib
import re
import shutil

from tests.miniature.history import HERE, SOLVER, Upstream, git

PIN = "third_party/xla/workspace.bzl"
CHECK = """\
import jax, jax.constants
assert jax.constants.ONE == 1, "Python"
assert jax._library.own_answer() == 42, "C++"
assert jax._library.xla_answer() == 42, "XLA"
"""


class Moving:
    """`jax` is a fork on a branch. XLA gets a repository, and each of its pins an archive."""

    def __init__(self, jax):
        self.jax, self.count = jax, 0
        self.xla = Upstream(jax.path.with_name("xla"), {})
        shutil.copytree(HERE / "xla", self.xla.path)
        git(self.xla.path, "init", "--quiet", "--initial-branch=main")
        self._change(self.xla, "xla/level.cc", 'extern "C" int xla_answer() { return 42; }')
        self._change(jax, SOLVER, 'extern "C" int own_answer() { return 42; }')
        self.start = self.move_pin()

    def python(self, *, faulty=False):
        return self._change(self.jax, "jax/constants.py", "ONE = 0" if faulty else "# #")

    def cpp(self, *, faulty=False):
        return self._change(self.jax, SOLVER, "// #", faulty)

    def in_xla(self, *, faulty=False):
        return self._change(self.xla, "xla/level.cc", "// #", faulty)

    def move_pin(self):
        commit = git(self.xla.path, "rev-parse", "HEAD").strip()
        archive = self.xla.path.with_name(f"{commit}.tar.gz")
        git(self.xla.path, "archive", f"--prefix=xla-{commit}/", f"--output={archive}", commit)
        text = (self.jax.path / PIN).read_text()
        for old, new in (
            ('"[0-9a-f]{40}"', f'"{commit}"'),
            ('"[0-9a-f]{64}"', f'"{hashlib.sha256(archive.read_bytes()).hexdigest()}"'),
            (r"file://.*/\{commit\}", f"{archive.parent.as_uri()}/{{commit}}"),
        ):
            text = re.sub(old, new, text)
        return self.jax.commit({PIN: text})

    def _change(self, repository, file, line, faulty=False):
        self.count += 1
        text = (repository.path / file).read_text()
        text = text.replace("return 42", "return 41") if faulty else text
        return repository.commit({file: text + re.sub("#$", str(self.count), line) + "\n"})


def with_numerics(jax):
    """Commit enough of JAX's API, on NumPy, for the smoke checks and a workload."""
    files = {f"jax/{f.name}": f.read_text() for f in (HERE / "numeric/jax").glob("*.py")}
    exports = "from jax.api import config, grad, jit, lax\n"
    files["jax/__init__.py"] = (jax.path / "jax/__init__.py").read_text() + exports
    files["setup.py"] = (
        (jax.path / "setup.py").read_text().replace('=[f"jaxlib', '=["numpy", f"jaxlib')
    )
    return jax.commit(files)


def without_bazel(jax):
    """Commit a build.py that calls the compiler itself, for tests that are not about Bazel."""
    script = """# add_subparsers
import os, runpy, subprocess, sys, tempfile
library = os.path.join(tempfile.mkdtemp(dir=sys.argv[-1].partition("=")[2]), "libsolver.so")
source = "jaxlib/gpu/solver_kernels_ffi.cc"
subprocess.run(["clang", "-shared", "-fPIC", "-o", library, source], check=True)
out, with_cuda = sys.argv[-1], "jax-cuda-plugin" in sys.argv[2]
for name in ["jaxlib", *["jax_cuda12_plugin", "jax_cuda12_pjrt"] * with_cuda]:
    sys.argv = ["", "jax/version.py", library, out, "--name=" + name, "--tag=py3-none-linux_x86_64"]
    runpy.run_path("jaxlib/tools/pack.py")"""
    return jax.commit({"build/build.py": script})


def add_workload(project):
    """One that the miniature can run. Its wait gives it a steady time on a busy machine."""
    (project.root / "benchmarks").mkdir()
    (project.root / "benchmarks/own.py").write_text(
        "import time\nimport jax.numpy as jnp\nfrom benchmarks.harness import Case\n"
        "def bench_tanh():\n    return Case(lambda: time.sleep(0.002) or jnp.tanh([0.0]), [0.0])\n"
    )
