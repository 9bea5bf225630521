"""Where a profile's build keeps things. Paths only: they stay the same from run to run."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

from jaxkiln.model.home import Home
from jaxkiln.model.kinds import MainProject, Native, Project


def suits_bazel(path: Path) -> bool:
    """Bazel 6 refuses a space, 6 and 7 crash on an accent, and upstream's scripts quote nothing."""
    return not re.search(r"""[^!-~]|["'$`\\:%]""", path.as_posix())


@dataclass(frozen=True)
class Workdir:
    root: Path
    native: Native
    home: Path  # JAXKILN_HOME
    project: MainProject = "jax"
    output_root: Path | None = None  # for Bazel's output base, if not in `root`
    script_suffix: str = ""
    home_link: Path | None = None  # to the home, by a path that suits Bazel; only in a fallback
    installs_bazel: bool = False  # whether Bazel cannot run from the user's own cache folder

    def for_bazel(self, path: Path) -> Path:
        """The name by which Bazel is to reach something in the home."""
        if self.home_link and path.is_relative_to(self.home):
            return self.home_link / path.relative_to(self.home)
        return path

    @property
    def source(self) -> Path:
        return self.tree(self.project)

    def tree(self, project: Project) -> Path:
        # A prebuilt build has its own tree, so that it never disturbs the one Bazel watches.
        is_prebuilt = project == "jax" and self.native == "prebuilt"
        return self.root / ("jax-sdist" if is_prebuilt else project)

    @property
    def output_base(self) -> Path:
        if self.output_root:
            return self.output_root / hashlib.sha256(bytes(self.root)).hexdigest()[:8]
        return self.root / "bazel"

    @property
    def bazel_install(self) -> Path:
        return self.root / "bazel-install"

    @property
    def output_base_note(self) -> Path:
        """Tells `clean` of each output root that has been used."""
        return self.root / "output-roots.txt"

    @property
    def bazel_folder(self) -> Path:
        """Holds the chosen Bazel by the name `bazel`, for scripts that look on PATH."""
        return self.stage / "bin"

    @property
    def disk_cache(self) -> Path:
        return Home(self.home).bazel_actions

    @property
    def repository_cache(self) -> Path:
        return Home(self.home).bazel_downloads

    @property
    def build_python(self) -> Path:
        """The venv that runs upstream's scripts, before hermetic Python."""
        return self.root / "python"

    @property
    def packer(self) -> Path:
        """The venv that builds the jax wheel."""
        return self.root / "packer"

    @property
    def toolkit_view(self) -> Path:
        return self.root / "toolkit"

    @property
    def private_rc(self) -> Path:
        """Bazel options that hold credentials. It exists only while Bazel runs."""
        return self.root / "private.bazelrc"

    @property
    def recorder(self) -> Path:
        return self.stage / "recorder" / f"bazel{self.script_suffix}"

    @property
    def stage(self) -> Path:
        """Emptied at the start of each build."""
        return self.root / "stage"

    @property
    def jax_source(self) -> Path:
        return self.stage / "jax"

    @property
    def raw_jax_wheel(self) -> Path:
        return self.stage / "raw-jax"

    @property
    def raw_wheels(self) -> Path:
        return self.stage / "raw"

    @property
    def finished_wheels(self) -> Path:
        return self.stage / "wheels"
