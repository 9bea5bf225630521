"""Where a profile's build keeps things. Paths only: they stay the same from run to run."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

from jaxkiln.model.home import Home
from jaxkiln.model.kinds import EXTERNAL, MainProject, Native, Project


def suits_bazel(path: Path) -> bool:
    """Whether Bazel and upstream's scripts can work under this path.

    Bazel 6 refuses a space, 6 and 7 crash on an accent, and upstream's scripts quote nothing.
    """
    return not re.search(r"""[^!-~]|["'$`\\:%]""", path.as_posix())


def tree_name(project: Project) -> str:
    """The name of a project's work tree, such as external-gloo."""
    return project.replace("/", "-")


def project_of_tree(tree: str) -> Project:
    """The inverse of `tree_name`, for an external repository."""
    return tree.replace(f"{EXTERNAL}-", f"{EXTERNAL}/", 1)


@dataclass(frozen=True)
class Workdir:
    root: Path
    native: Native
    home: Path  # JAXKILN_HOME
    project: MainProject = "jax"
    output_root: Path | None = None  # for Bazel's output base, if not in `root`
    script_suffix: str = ""
    home_link: Path | None = None  # a Bazel-safe symlink to the home; only in a fallback folder
    installs_bazel: bool = False  # True if Bazel cannot unpack into the user's cache folder

    def for_bazel(self, path: Path) -> Path:
        """The path to give Bazel for a file in the home. It goes through `home_link`, if set."""
        if self.home_link and path.is_relative_to(self.home):
            return self.home_link / path.relative_to(self.home)
        return path

    @property
    def source(self) -> Path:
        return self.tree(self.project)

    def tree(self, project: Project) -> Path:
        # A prebuilt build has its own tree, so that it never disturbs the one Bazel watches.
        is_prebuilt = project == "jax" and self.native == "prebuilt"
        return self.root / ("jax-sdist" if is_prebuilt else tree_name(project))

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
        """A file that lists every output root used so far, for `clean`."""
        return self.root / "output-roots.txt"

    @property
    def bazel_folder(self) -> Path:
        """Holds the chosen Bazel under the name `bazel`, for scripts that look on PATH."""
        return self.stage / "bin"

    @property
    def disk_cache(self) -> Path:
        return Home(self.home).bazel_actions

    @property
    def repository_cache(self) -> Path:
        return Home(self.home).bazel_downloads

    @property
    def build_python(self) -> Path:
        """The venv that runs upstream's scripts, in eras without hermetic Python."""
        return self.root / "python"

    @property
    def packer(self) -> Path:
        """The venv that builds the jax wheel."""
        return self.root / "packer"

    @property
    def toolkit_view(self) -> Path:
        """Symlinks to an installed CUDA and cuDNN, in the layout that Bazel expects."""
        return self.root / "toolkit"

    @property
    def private_rc(self) -> Path:
        """Bazel options that hold credentials. It exists only while Bazel runs."""
        return self.root / "private.bazelrc"

    @property
    def recorder(self) -> Path:
        """The script that replaces Bazel in a rehearsal, and records how it is called."""
        return self.stage / "recorder" / f"bazel{self.script_suffix}"

    @property
    def upgrade(self) -> Path:
        """The journal and the work tree of an upgrade that has stopped at a conflict."""
        return self.root / "upgrade"

    @property
    def fetching(self) -> Path:
        """The root of a scratch Workdir, in which Bazel fetches the repositories to patch."""
        return self.root / "fetching"

    @property
    def stage(self) -> Path:
        """A scratch folder, emptied at the start of each build."""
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
