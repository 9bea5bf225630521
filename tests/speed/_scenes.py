"""For each task that writes state: how to give it work, and what it must have done in the end."""

import json
import shutil
import tomllib
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from tests.speed._miniature import Miniature, projects, require, upstream

Result = dict[str, Any]
nvidia = import_module("tests.support.nvidia.files")
_TOOLKIT = ("--cuda=12.4.0", "--cudnn=9.5.1")


def _delete(*folders: Path) -> None:
    for folder in (folder for folder in folders if folder.exists()):
        shutil.rmtree(folder)


class Scene:
    """State carries over from round to round, as a user's does, unless a start says otherwise."""

    starts: Sequence[str] = ("as it is",)
    done_already: str | None = None  # the refusal that is right if a killed run had finished

    def __init__(self, mini: Miniature) -> None:
        self.mini = mini

    def arrange(self, start: str) -> Sequence[str]:
        """Returns the command line."""
        raise NotImplementedError

    def judge(self, result: Result) -> None:
        raise NotImplementedError


class Pin(Scene):
    starts = ("cold", "moved")

    def arrange(self, start: str) -> Sequence[str]:
        if start == "cold":
            _delete(self.mini.home)
        self.mini.move()
        return ["pin"]

    def judge(self, result: Result) -> None:
        lock = tomllib.loads((self.mini.root / "configs/mini.lock").read_text())
        require(lock["commit"] == self.mini.head, "the lock has another commit")
        upstream.git(self.mini.home / "git/jax.git", "fsck", "--connectivity-only")


class Patch(Pin):
    def arrange(self, start: str) -> Sequence[str]:
        super().arrange(start)
        level = projects.XLA_LEVEL.replace("return 3", f"return {self.mini.python}0")
        self.mini.project.add_patch("xla/level.patch", level)
        return ["patch", "--ref=topic"]

    def judge(self, result: Result) -> None:
        jax, xla, number = Path(result["tree"]), Path(result["xla_tree"]), self.mini.python
        require(f"return {number}0" in (xla / "xla/level.cc").read_text(), "XLA is not patched")
        require("FOUR = 44" in (jax / "jax/constants.py").read_text(), "JAX is not patched")
        changed = upstream.git(jax, "status", "--porcelain")
        require(changed == "M  jax/constants.py\n", f"the tree has {changed}")
        require(upstream.git(jax, "rev-parse", "HEAD").strip() == self.mini.head, "HEAD is another")


class PatchNew(Scene):
    done_already: str | None = "no-edits"
    number = 0

    def arrange(self, start: str) -> Sequence[str]:
        for file in self.mini.project.patches.glob("jax/*-mine.patch"):
            file.unlink()
        self._edit()
        return ["patch.new", "--name=mine"]

    def judge(self, result: Result) -> None:
        texts = [file.read_text() for file in self.mini.project.patches.rglob("*.patch")]
        count = sum(f"+MINE = {self.number}\n" in text for text in texts)
        require(count == 1, f"{count} patches have the edit")

    def _edit(self) -> None:
        self.number += 1
        Path(self.mini.run("patch")["tree"], "jax/mine.py").write_text(f"MINE = {self.number}\n")


class PatchRefresh(PatchNew):
    done_already = None

    def arrange(self, start: str) -> Sequence[str]:
        self._edit()
        return ["patch.refresh", "--name=four"]


class Build(Scene):
    starts = ("cold", "new C++", "new Python", "rebuild")

    def arrange(self, start: str) -> Sequence[str]:
        self.mini.project.dist.mkdir(exist_ok=True)
        self.theirs: Path = self.mini.project.dist / "theirs.whl"
        self.theirs.touch()
        if start == "cold":
            _delete(self.mini.home)
        if start == "rebuild":
            return ["build", "--ref=topic", "--rebuild"]
        self.mini.move(native=start == "new C++")
        return ["build", "--ref=topic"]

    def judge(self, result: Result) -> None:
        self.mini.check_set(self.mini.project.dist)
        names = {file.name for file in self.mini.project.dist.iterdir()}
        wanted = {self.theirs.name, "manifest.json", "requirements.txt", "sbom.cdx.json"}
        require(wanted < names, f"the output folder has only {names}")


class Fetch(Scene):
    starts: Sequence[str] = ("deb", "redist")

    def __init__(self, mini: Miniature) -> None:
        super().__init__(mini)
        self.server = import_module("tests.support.file_server").FileServer().__enter__()
        self.server.files |= nvidia.toolkit_archives()
        self.server.files[nvidia.CUDA_DEB] = nvidia.plain_deb()
        self.server.files[nvidia.CUDNN_DEB] = nvidia.plain_deb(seed=1)
        mini.project.env["JAXKILN_MIRROR"] = self.server.url

    def arrange(self, start: str) -> Sequence[str]:
        _delete(self.mini.home)
        (self.mini.root / "configs/mini.lock").unlink(missing_ok=True)
        return ["fetch", *_TOOLKIT, "--distro=debian12", f"--method={start}"]

    def judge(self, result: Result) -> None:
        require(len(result["files"]) >= 2, "too little was fetched")
        for file in result["files"]:
            served = self.server.files[file["url"].removeprefix(self.server.url)]
            require(Path(file["path"]).read_bytes() == served, f"{file['path']} is another")


class Install(Fetch):
    starts: Sequence[str] = ("cold", "downloaded")

    def arrange(self, start: str) -> Sequence[str]:
        _delete(self.mini.home if start == "cold" else self.mini.home / "toolkits")
        return ["install", *_TOOLKIT, "--method=redist", "--yes"]

    def judge(self, result: Result) -> None:
        library = Path(result["folders"]["cuda"], "lib64/libcudart.so")
        require(library.read_text() == "runtime", f"{library} is another")
        require([r["complete"] for r in self._receipts()] == [True, True], "a receipt is lacking")

    def _receipts(self) -> Any:
        return json.loads((self.mini.home / "installed.json").read_text())["installed"]


class Purge(Install):
    starts = ("installed",)

    def arrange(self, start: str) -> Sequence[str]:
        self.mini.run(*super().arrange(start))
        return ["purge", "--method=redist", "--yes"]

    def judge(self, result: Result) -> None:
        left = [*(self.mini.home / "toolkits").iterdir(), *self._receipts()]
        require(not left, f"purge has left {left}")


class Verify(Scene):
    def __init__(self, mini: Miniature) -> None:
        super().__init__(mini)
        mini.run("build")

    def arrange(self, start: str) -> Sequence[str]:
        return ["verify"]

    def judge(self, result: Result) -> None:
        report = json.loads((self.mini.root / "reports/cpu_smoke.json").read_text())
        require(report["passed"] and report["checks"], "the report shows no pass")


class Clean(Verify):
    def __init__(self, mini: Miniature) -> None:
        super().__init__(mini)
        self.full = mini.home.with_name("full")
        mini.home.rename(self.full)

    def arrange(self, start: str) -> Sequence[str]:
        _delete(self.mini.home)
        self.mini.project.execute("cp", "-al", self.full, self.mini.home, check=True)
        return ["clean", "--older-than=0d"]

    def judge(self, result: Result) -> None:
        left = [*self.mini.home.rglob("*.whl"), *self.mini.home.glob("work/*/packer")]
        require(not left, f"clean has left {left}")
        require((self.mini.home / "work/mini/jax/setup.py").exists(), "the work tree is gone")


class Bundle(Scene):
    """Of the quick profile, from the package index: the miniature's would need Bazel."""

    def arrange(self, start: str) -> Sequence[str]:
        (self.mini.project.patches / "jax/0002-four.patch").unlink(missing_ok=True)
        return ["bundle", "--profile=quick", "--out=set.tar"]

    def judge(self, result: Result) -> None:
        require(Path(result["bundle"]).stat().st_size == result["size"], "the bundle is another")


class Publish(Scene):
    starts: Sequence[str] = ("a new index", "a further set")

    def __init__(self, mini: Miniature) -> None:
        super().__init__(mini)
        self.index, self.sets = mini.root / "index", ["first", "second"]
        for name in self.sets:
            mini.move(native=True)
            mini.run("build", "--ref=topic", f"--out={name}")

    def arrange(self, start: str) -> Sequence[str]:
        if start == "a new index":
            _delete(self.index)
        self.sets.reverse()
        return ["publish", f"--wheels={self.sets[0]}", f"--index={self.index}"]

    def judge(self, result: Result) -> None:
        manifest = json.loads((self.mini.root / self.sets[0] / "manifest.json").read_text())
        for wheel in manifest["wheels"]:
            lines = (self.index / wheel["name"] / "index.html").read_text().splitlines()
            offered = [line for line in lines if ".whl" in line and "yanked" not in line]
            require(wheel["sha256"] in str(offered), f"the index does not offer {wheel['file']}")


class Nightly(Scene):
    starts = ("new C++", "new Python")

    def arrange(self, start: str) -> Sequence[str]:
        self.mini.move(native=start == "new C++")
        return ["nightly", "--profile=mini", "--skip=bench", "--index=index"]

    def judge(self, result: Result) -> None:
        require(result["good"] and result["commit"] == self.mini.head, "the night was not good")
        self.mini.check_set(next(self.mini.home.rglob("last-good")))


class Bisect(Scene):
    def __init__(self, mini: Miniature) -> None:
        super().__init__(mini)
        self.good, self.culprit = mini.head, mini.move()
        self.test = f"python -c 'import jax.moving_0 as m; assert m.NUMBER < {mini.python}'"
        mini.move()
        mini.run("build")

    def arrange(self, start: str) -> Sequence[str]:
        return ["bisect", f"--good={self.good}", "--bad=topic", f"--test={self.test}"]

    def judge(self, result: Result) -> None:
        require(result["commit"] == self.culprit, f"{result['commit']} was blamed")


SCENES: dict[str, type[Scene]] = {
    "pin": Pin,
    "patch": Patch,
    "patch.new": PatchNew,
    "patch.refresh": PatchRefresh,
    "build": Build,
    "fetch": Fetch,
    "install": Install,
    "purge": Purge,
    "verify": Verify,
    "bundle": Bundle,
    "clean": Clean,
    "publish": Publish,
    "nightly": Nightly,
    "bisect": Bisect,
}
