"""Building and testing one commit of a bisection.

With published native wheels, building and installing the jax wheel takes most of a step's time. So
if setuptools would clearly package the same files, the changed ones are copied into the venv.
"""

import logging
import shutil
import tomllib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.utils import parse_wheel_filename
from packaging.version import Version

from jaxkiln.bazel.watch import Progress
from jaxkiln.bisect.journal import Point, Step
from jaxkiln.bisect.judge import Criterion, Judge, Judgement
from jaxkiln.build import checks, run, wheel_cache
from jaxkiln.build.plan import plan_build
from jaxkiln.build.planning import prepare
from jaxkiln.config import paths
from jaxkiln.config.request import Request
from jaxkiln.diagnose.rules import load_rules
from jaxkiln.model.plan import Plan, WheelSpec
from jaxkiln.smoke.venv import site_packages
from jaxkiln.source import clone, contents
from jaxkiln.source.contents import list_entries, read_text
from jaxkiln.store.entry import Stored
from jaxkiln.util.errors import HostError, InputError, KilnError, Stage, StepError
from jaxkiln.util.files import replacing
from jaxkiln.util.git import Git

log = logging.getLogger(__name__)

_PACKAGING = ("setup.py", "setup.cfg", "MANIFEST.in", "jax/version.py")
_REGULAR_FILE = "100"  # the prefix of a regular file's mode in git
# These errors would recur at every commit, so they stop the search instead of skipping a commit.
_FATAL_CAUSES = (
    *("bad-output-folder", "bad-setting", "bad-test-command", "disk-full", "git-failed"),
    *("malformed-patch", "unsaved-edits", "wheels-in-work-tree", "work-tree-damaged"),
    "source-damaged",
)


@dataclass
class KeptVenv:
    """A venv that is reused between steps. It has the jax of `tree`, and `native_wheels`."""

    folder: Path
    tree: str | None = None
    native_wheels: tuple[WheelSpec, ...] = ()

    def move_to(self, git: Git, tree: str, files: Path) -> bool:
        """Update the installed jax to `tree` by copying from `files`, a checkout of that tree.

        Returns False, and changes nothing, if the update needs a new wheel.
        """
        site = site_packages(self.folder)
        if not (self.tree and site.is_dir()) or _packaging(git, self.tree) != _packaging(git, tree):
            return False
        old, new = list_entries(git, self.tree), list_entries(git, tree)
        changed = [p for p in {*old, *new} if p.startswith("jax/") and old.get(p) != new.get(p)]
        packed = []
        for path in changed:
            file = site / path
            is_module = file.suffix == ".py" and file.name != "__init__.py"
            if not new.get(path, _REGULAR_FILE).startswith(_REGULAR_FILE):
                return False
            if path in old and path in new:
                packed += [path] if file.exists() else []
            elif is_module and file.with_name("__init__.py").exists():
                packed.append(path)
            elif file.stem != "BUILD":  # a package or a data file is added or removed
                return False

        self.tree = None
        for path in packed:
            if path in new:
                with replacing(site / path) as scratch:
                    shutil.copyfile(files / path, scratch)
            else:
                (site / path).unlink(missing_ok=True)
        self.tree = tree
        return True


class Trials:
    """Builds and tests the commits of one bisection."""

    def __init__(
        self,
        request: Request,
        criterion: Criterion,
        folder: Path,
        on_progress: Callable[[Progress], None],
    ) -> None:
        self.request, self.criterion, self.folder = request, criterion, folder
        self.on_progress = on_progress
        self._venv = KeptVenv(folder / "venv")
        self._judge = Judge(
            criterion, self._venv.folder, self._baseline, paths.workdir(request).source
        )

    def stored_wheels(self, point: Point) -> Stored | None:
        """The cached native wheels for `point`, if there are any."""
        try:
            with _quietly():
                return wheel_cache.look_up(prepare(self._request_at(point)).facts).native
        except (InputError, StepError):
            return None

    def make_baseline(self, point: Point) -> bool:
        """Build the set that benchmarks compare with. Returns whether that took a native build."""
        plans: list[Plan] = []
        self._build(replace(self._request_at(point), out=self._baseline), plans, None)
        return any(plan.compile for plan in plans)

    def run(self, point: Point, lender: str | None = None, release: str | None = None) -> Step:
        """Build and test `point`.

        It runs on its own native wheels, unless a `lender` commit or a published `release` is
        given.
        """
        plans: list[Plan] = []
        try:
            borrowed = self._borrow(point, Point(lender)) if lender else None
            if (lender and not borrowed) or (release and not self._accepts(point, release)):
                found = Judgement("skip", "those native wheels are incompatible with this jax")
            else:
                request = replace(self._request_at(point), native_release=release)
                with _quietly():
                    found = self._try(request, plans, borrowed)
        except KilnError as error:
            if not _is_the_commits_fault(error):
                raise
            is_native, log_file = error.stage is Stage.NATIVE_WHEELS, error.details.get("log")
            reason = f"{error.cause}: {error.message.splitlines()[0]}"
            found = Judgement(
                "unbuildable" if is_native else "skip", reason, str(log_file) if log_file else None
            )
        return Step(
            commit=point.commit,
            xla=point.xla,
            lender=lender,
            verdict=found.verdict,
            reason=found.reason,
            log=found.log,
            compiled=any(plan.compile for plan in plans),
            release=next((plan.base.release for plan in plans if plan.base), release),
        )

    def _try(self, request: Request, plans: list[Plan], borrowed: Stored | None) -> Judgement:
        """Build and test, reusing the venv if possible. Appends to `plans`, even on failure."""
        if request.may_compile or self.criterion.needs_wheels:
            self._build(request, plans, borrowed)
            return self._judge.judge(request.out)
        prepared = prepare(request)
        patched, plan = prepared.patched, plan_build(prepared.facts, has_jax_wheel=True)
        plans.append(plan)
        venv, tree = self._venv, patched.main.record.tree
        if venv.tree and venv.native_wheels == plan.native_wheels:
            checks.check_missing_files(patched, compiles=False)
            with run.locked_work_trees(request, patched, "bisection"):
                is_moved = venv.move_to(patched.main.git, tree, self._judge.tree)
            if is_moved:
                return self._judge.run_command(patched.pinned.base)
        venv.tree = None
        self._build(request, plans, None)
        found = self._judge.judge(request.out)
        venv.tree, venv.native_wheels = tree, plan.native_wheels
        return found

    @property
    def _baseline(self) -> Path:
        return self.folder / "baseline"

    def _request_at(self, point: Point) -> Request:
        out = self.folder / "set"
        return replace(
            self.request,
            out=out,
            sources=replace(self.request.sources, ref=point.commit, xla_commit=point.xla),
        )

    def _build(self, request: Request, plans: list[Plan], borrowed: Stored | None) -> None:
        def note(plan: Plan) -> None:
            plans.append(plan)
            if plan.compile:
                log.info("  compiling the native wheels")

        with _quietly():
            run.build(
                request,
                on_plan=note,
                on_progress=self.on_progress,
                borrowed=borrowed,
                will_test=True,
            )

    def _borrow(self, point: Point, lender: Point) -> Stored | None:
        """The lender's cached native wheels, if the jax at `point` accepts their version."""
        if (stored := self.stored_wheels(lender)) is None:
            return None
        version = parse_wheel_filename(stored.entry.wheels[0].file)[1].public
        return stored if self._accepts(point, version) else None

    def _accepts(self, point: Point, jaxlib: str) -> bool:
        jax = contents.read_checkout(Git(clone.clone_folder("jax")), point.commit, "jax")
        return Version(jax.min_jaxlib) <= Version(jaxlib) <= Version(jax.version)


def _packaging(git: Git, tree: str) -> list[object]:
    """Everything that decides which files the jax wheel has and what it requires."""
    entries, text = list_entries(git, tree), read_text(git, tree, "pyproject.toml")
    try:
        table = tomllib.loads(text)
    except ValueError:
        return [tree]
    parts = [
        table.get("build-system"),
        table.get("project"),
        table.get("tool", {}).get("setuptools"),
    ]
    return [*parts, *map(entries.get, _PACKAGING)]


def _is_the_commits_fault(error: KilnError) -> bool:
    transient = {rule.cause for rule in load_rules() if rule.retry}  # memory and downloads
    return not isinstance(error, HostError) and error.cause not in {*_FATAL_CAUSES, *transient}


@contextmanager
def _quietly() -> Iterator[None]:
    """Hide the build's info messages, so that a bisection prints only its own steps."""
    everything = logging.getLogger("jaxkiln")
    level = everything.getEffectiveLevel()
    log.setLevel(log.getEffectiveLevel())
    everything.setLevel(logging.WARNING)
    try:
        yield
    finally:
        everything.setLevel(level)
