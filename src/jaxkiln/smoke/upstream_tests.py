"""Running JAX's own tests on the installed wheels.

The tests come from git at the set's commit, with the set's patches applied.
"""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from jaxkiln.config import paths
from jaxkiln.config.loading import UPSTREAMS
from jaxkiln.config.request import Tests
from jaxkiln.host import machine
from jaxkiln.model.manifest import Manifest
from jaxkiln.model.patch import Headers, Patch, PatchResult, PatchState, suspect_patches
from jaxkiln.patches.apply import apply_series, with_detected_strip
from jaxkiln.patches.folder import load_series
from jaxkiln.patches.parse import parse_patch
from jaxkiln.patches.rebase import rebase
from jaxkiln.patches.states import PatchContext
from jaxkiln.smoke import pytest_run, test_selection
from jaxkiln.smoke.install_set import install_set
from jaxkiln.smoke.run import SmokeRequest
from jaxkiln.source import clone
from jaxkiln.util.errors import (
    HostError,
    InputError,
    KilnError,
    MissingFilesError,
    StepError,
    list_files,
)
from jaxkiln.util.files import locked, scratch_folder
from jaxkiln.util.git import Git

log = logging.getLogger(__name__)

_FAILURES_SHOWN = 10
_MOVED_PREFIX = "tests/from_"
_QUICK = {"JAX_NUM_GENERATED_CASES": "1", "JAX_SKIP_SLOW_TESTS": "true"}
# Workers then take GPU memory as they need it, and give it back.
_SHARED_GPU = {"XLA_PYTHON_CLIENT_ALLOCATOR": "platform", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


@dataclass(frozen=True)
class UpstreamRun:
    """A run of JAX's tests. `results` is keyed by the selection's part: named, patched or core."""

    commit: str
    selection: test_selection.Selection
    results: dict[str, pytest_run.Results]
    log: Path
    patches: tuple[PatchResult, ...] = ()

    @property
    def failures(self) -> list[str]:
        return [line for part in self.results.values() for line in part.failures]

    @property
    def counts(self) -> dict[str, int]:
        return {
            "passed": sum(part.passed for part in self.results.values()),
            "failed": len(self.failures),
            "skipped": sum(part.skipped for part in self.results.values()),
        }

    @property
    def error(self) -> KilnError | None:
        if failures := self.failures:
            lines = "".join(f"\n  {line}" for line in failures[:_FAILURES_SHOWN])
            return StepError(
                "tests-failed",
                f"{len(failures)} of JAX's tests failed:{lines}\nThe whole log: {self.log}",
                remedy=f"read the tracebacks in the log.{suspect_patches(self.patches)} If a test "
                "needs another package, add it with --packages or the profile's `packages`.",
            )
        if not self.results:
            return StepError(
                "no-tests-ran",
                "No test ran: JAX has no test file for this selection at the set's commit.",
                remedy="add a test to a patch, or give --upstream-tests core or a file's name.",
            )
        without_passes = [name for name, part in self.results.items() if not part.passed]
        # The tests that the patches select may all be skipped, since they may all need a GPU.
        if self.counts["passed"] and without_passes in ([], ["patched"]):
            return None
        files = [file for name in without_passes for file in self.selection.parts[name]]
        return StepError(
            "no-tests-ran",
            f"No test ran in {list_files(files)}: all were skipped, or none was found. "
            f"Log: {self.log}",
            remedy="check the names, and whether these tests need --backend=gpu or --packages.",
        )


def run(request: SmokeRequest, manifest: Manifest, tests: Tests) -> UpstreamRun:
    """Select and run JAX's tests. Raises on an error before pytest starts, not on a failed test."""
    if manifest.project != "jax":
        problem = f"--upstream-tests runs JAX's tests, and this is a set of {manifest.project}."
        raise InputError("bad-setting", problem, remedy="run your own tests with --test=COMMAND.")
    git, patches = clone.open_clone("jax"), _applied_patches(manifest)
    commit = _fetch(git, manifest, tests.source or manifest.source or UPSTREAMS["jax"])
    tree = _patched_tree(git, commit, patches, manifest.version)
    log_file = paths.new_log(f"{request.backend}_tests")
    with scratch_folder() as folder:
        files = _export(git, tree, folder)

        def read(path: str) -> str:
            return (
                (folder / _export_path(path)).read_text("utf-8", "replace") if path in files else ""
            )

        selection = test_selection.select(
            tests.upstream,
            list(filter(test_selection.is_test, files)),
            [path for patch in manifest.patches if _is_applied(patch) for path in patch.files],
            read,
            core_if_empty=tests.is_required,
        )
        if selection.untested:
            log.warning("No JAX test was found for %s.", list_files(selection.untested))
        packages = test_selection.requirements(
            read(test_selection.REQUIREMENTS_FILE), tests.packages
        )
        results = _run_selection(request, manifest, selection, packages, folder, log_file)
    return UpstreamRun(commit, selection, results, log_file, manifest.patches)


def _run_selection(
    request: SmokeRequest,
    manifest: Manifest,
    selection: test_selection.Selection,
    packages: Sequence[str],
    folder: Path,
    log_file: Path,
) -> dict[str, pytest_run.Results]:
    parts = selection.parts
    results: dict[str, pytest_run.Results] = {}
    if not any(parts.values()):
        return results
    with locked(request.venv):
        python = install_set(request, manifest, log_file, packages)
        env, free = {"JAX_PLATFORMS": "cpu"}, None
        if request.backend == "gpu":
            free = [] if manifest.rocm else pytest_run.free_gpu_gib()
            env = {"JAX_PLATFORMS": "rocm,cpu" if manifest.rocm else "cuda,cpu", **_SHARED_GPU}
            if len(free) > 1:  # JAX's conftest.py then gives each worker one GPU
                env["JAX_ENABLE_CUDA_XDIST"] = str(len(free))
        host = machine.resources(folder)
        workers = test_selection.workers(host.cores, host.available_gib, free)
        pytest = pytest_run.Pytest(python, folder, workers, request.timeout, log_file)
        for name, files in parts.items():
            if files:
                log.info("Running %s, %d at a time. Log: %s", list_files(files), workers, log_file)
                quick = _QUICK if name == "core" else {}
                results[name] = pytest.run(name, list(map(_export_path, files)), env | quick)
                if not (results[name].passed or results[name].failures):
                    log.warning("No test ran in %s.", list_files(files))
    return results


def _is_applied(result: PatchResult) -> bool:
    return result.project == "jax" and result.state is PatchState.APPLIED


def _applied_patches(manifest: Manifest) -> list[Patch]:
    """The applied JAX patches, up to the last one that changes a test.

    A published manifest has only their hashes, so they are then looked up in patches/.
    """
    wanted = list(filter(_is_applied, manifest.patches))
    while wanted and not any(map(test_selection.is_test_input, wanted[-1].files)):
        wanted.pop()
    if not wanted:
        return []
    series = (
        load_series(paths.find("patches"))
        if manifest.series is None
        else [
            parse_patch(Path(file.path), "jax", file.text.encode("latin-1", "replace"))
            for file in manifest.series
        ]
    )
    by_hash = {patch.sha256: patch for patch in series}
    if lost := [result.name for result in wanted if result.sha256 not in by_hash]:
        raise InputError(
            "patch-missing",
            f"JAX's tests need {lost[0]}, and no available patch has the hash in the manifest.",
            remedy="test the folder that `build` wrote, or put that patch into patches/.",
        )
    # Drop the headers: the build has already decided that these patches apply.
    return [replace(by_hash[result.sha256], headers=Headers()) for result in wanted]


def _fetch(git: Git, manifest: Manifest, source: str) -> str:
    """Make sure that the clone has the tests at the set's commit or tag, and return that commit."""
    commit = manifest.commit
    is_here = commit and git.resolve(f"{commit}^{{tree}}")
    if commit and is_here and not any(map(test_selection.is_test_input, git.missing_files(commit))):
        return commit
    tag = f"jax-v{manifest.version}" if manifest.source_archive or not commit else None
    refs = [ref for ref in (commit, tag) if ref]
    for ref in refs:
        try:
            found = clone.fetch(git, source, ref)
        except (InputError, HostError) as error:
            if error.cause == "unknown-ref" and ref != refs[-1]:
                continue
            remedy = "give --source a clone or a mirror of JAX that has this set's commit or tag."
            problem = f"JAX's tests come from git. {error.message}"
            raise type(error)(error.cause, problem, remedy=remedy) from error
        break
    clone.download_missing(git, source, found)
    return found


def _patched_tree(git: Git, commit: str, patches: Sequence[Patch], version: str) -> str:
    """Apply the patches' hunks for the tests, and return the tree. The wheels have the others."""
    tree, given = commit, PatchContext(version, False, lambda _: False)
    for whole in patches:
        patch = with_detected_strip(whole, git.entries(tree)).only(test_selection.is_test_input)
        done = apply_series(git, tree, [patch], given, keep_going=True)
        if not (result := done.results[0]).conflicts:
            tree = done.tree
        elif merged := rebase(git, tree, patch):  # upstream's tests change often between releases
            log.info("The tests of %s were %s", patch.name, merged[1])
            tree = merged[0]
        else:
            raise StepError(
                "patch-conflict",
                f"{result.name} does not apply to JAX's tests at {commit:.9}. {result.reason}.",
                remedy="make the patch with `patch.pick`, which merges its tests too, or rebase "
                "those hunks by hand. Then build again.",
            )
    return tree


def _export(git: Git, tree: str, folder: Path) -> list[str]:
    """Write the tests and their support files, and return their paths in the tree."""
    if lacking := list(filter(test_selection.is_test_input, git.missing_files(tree))):
        raise MissingFilesError(lacking, "a run of JAX's tests")
    files = list(filter(test_selection.is_test_input, git.entries(tree)))
    with git.staging(tree) as index:
        for prefix in ("", _MOVED_PREFIX):
            names = "".join(f"{path}\0" for path in files if _export_path(path) == prefix + path)
            options = (f"--prefix={prefix}", "-z", "--stdin")
            index.output(
                f"--work-tree={folder}", "checkout-index", *options, stdin=os.fsencode(names)
            )
    return files


def _export_path(path: str) -> str:
    """Where a test file is exported to.

    Tests inside jax/ or jaxlib/ are moved, since a folder of that name could shadow the wheels.
    """
    return _MOVED_PREFIX + path if path.startswith(("jax/", "jaxlib/")) else path
