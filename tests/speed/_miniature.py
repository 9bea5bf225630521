"""A user's project on the tests' miniature of JAX, which builds in a second without Bazel."""

import zipfile
from importlib import import_module
from pathlib import Path
from typing import Any

from tests.speed._forks import run_task

projects, upstream, moving = (
    import_module(f"tests.{name}") for name in ("support.project", "miniature", "miniature.moving")
)
_SOLVER = "jaxlib/gpu/solver_kernels_ffi.cc"


class FaultError(Exception):
    """jaxkiln has broken a promise."""


def require(holds: object, problem: object) -> None:
    if not holds:
        raise FaultError(problem)


class Miniature:
    """Upstream's `python` and `native` numbers go up with commits, and show in the wheels."""

    def __init__(self, folder: Path) -> None:
        self.project = projects.Project(folder)
        self.root: Path = self.project.root
        self.home: Path = self.project.home
        self.temporary = folder / "temporary"
        self.temporary.mkdir()
        self.project.env |= {"TMPDIR": str(self.temporary), "JAXKILN_PROFILE": "mini"}
        (folder / "upstream").mkdir()
        self.jax = upstream.make_upstream(folder / "upstream")
        start = self.jax.commits["jax-v0.4.38"]
        upstream.git(self.jax.path, "checkout", "--quiet", "-b", "topic", start)
        moving.without_bazel(self.jax)
        self.head: str = moving.with_numerics(self.jax)
        self._solver = (self.jax.path / _SOLVER).read_text()
        self.python = self.native = 0
        self.move(native=True)
        self.add_profile("mini")
        self.project.add_patch("jax/0002-four.patch", projects.FOUR)

    def add_profile(self, name: str) -> None:
        text = f'ref = "topic"\nsource = "{self.jax.path}"\n'
        (self.root / f"configs/{name}.toml").write_text(text)

    def move(self, *, native: bool = False) -> str:
        self.python, self.native = self.python + 1, self.native + native
        files = {f"jax/moving_{n}.py": f"NUMBER = {self.python}\n" for n in range(20)}
        files[_SOLVER] = f"{self._solver}int native_{self.native}_mark = 1;\n"
        self.head = str(self.jax.commit(files))
        return self.head

    def run(self, *arguments: str) -> dict[str, Any]:
        ended = run_task(self.project, arguments)
        require(ended.code == 0, f"`{' '.join(arguments)}` failed:\n{ended.said}")
        return ended.result

    def check_set(self, folder: Path) -> None:
        """That it is the newest commit's, patched, with no wheel of an earlier set beside it."""
        wheels = sorted(folder.glob("jax*.whl"))
        require(len(wheels) == 2, f"{folder} holds {[wheel.name for wheel in wheels]}")
        content = b""
        for wheel in wheels:
            with zipfile.ZipFile(wheel) as archive:
                content += b"".join(map(archive.read, archive.namelist()))
        for mark in (f"NUMBER = {self.python}\n", f"native_{self.native}_mark", "FOUR = 44\n"):
            require(mark.encode() in content, f"the wheels in {folder} lack {mark!r}")
