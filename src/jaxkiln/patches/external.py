"""Bazel's external repositories as commits, so that patches apply to them as to any other tree."""

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path, PurePosixPath

from jaxkiln.model.findings import Finding
from jaxkiln.model.kinds import EXTERNAL, Project, repository_of
from jaxkiln.model.patch import Patch, PatchResult, escape_controls
from jaxkiln.source import archives, clone, contents
from jaxkiln.upstream import native, repositories
from jaxkiln.util.errors import InputError
from jaxkiln.util.git import Git


@dataclass(frozen=True)
class Snapshot:
    """A repository as Bazel made it, with upstream's own patches and BUILD files."""

    commit: str
    canonical: str  # Bazel's name for it, which differs from the user's with bzlmod
    copied: tuple[str, ...] = ()  # what it had linked from other repositories, as CANONICAL/PATH


def remembered(project: Project, declarations: str) -> Snapshot | None:
    """The snapshot from an earlier build whose `declarations` had the same digest."""
    git = Git(clone.clone_folder(project))
    if not git.folder.exists() or not (commit := git.resolve(_ref(project, declarations))):
        return None
    canonical, *copied = git.text("log", "-1", "--format=%B", commit).split("\n")
    return Snapshot(commit, canonical, tuple(copied))


def take_snapshot(project: Project, declarations: str, folder: Path, scratch: Path) -> Snapshot:
    """Import a repository that Bazel has fetched into `folder`, which lies under `scratch`."""
    git, ref = clone.open_clone(project), _ref(project, declarations)
    copied = tuple(sorted(_links_to_neighbours(folder)))
    commit = archives.import_folder(git, folder, f"{ref}-new", "\n".join([folder.name, *copied]))
    search = git.attempt("grep", "-lIF", "-e", scratch.as_posix(), commit)
    if search.ok:
        file = search.text.splitlines()[0].partition(":")[2]
        raise InputError(
            "repository-not-patchable",
            f"{repository_of(project)} cannot be patched: Bazel generates it for one build folder, "
            f"whose path is in {file}.",
            remedy="patch the rule or the template that generates it, in patches/xla/ or in "
            "the repository that has that rule.",
        )
    with git.exclusive():
        git.output("update-ref", ref, commit)
    return Snapshot(commit, folder.name, copied)


def _links_to_neighbours(folder: Path) -> Iterator[str]:
    others = folder.parent.resolve()
    for target in (Path(os.path.realpath(path)) for path in folder.rglob("*") if path.is_symlink()):
        if target.is_relative_to(others) and not target.is_relative_to(folder.resolve()):
            yield escape_controls(target.relative_to(others).as_posix())


def check_together(snapshots: Mapping[Project, Snapshot], series: Sequence[Patch]) -> list[Finding]:
    """Check that no repository's snapshot hides the applied patches to another one.

    Each was taken without any external patch. That a patch changes a declaration is only a guess
    from its text, and so it is a warning.
    """
    findings = []
    for (project, snapshot), (other, theirs) in permutations(snapshots.items(), 2):
        if snapshot.canonical == theirs.canonical:
            problem = f"{project} and {other} are one repository, {snapshot.canonical}."
            raise InputError("misplaced-patch", problem, remedy="use only one of the two names.")
        name, copied = repositories.short_name(theirs.canonical), set(theirs.copied)
        for patch in (patch for patch in series if patch.project == project):
            remedy = f"make that change in patches/{other}/, or drop the patches there."
            for path in (PurePosixPath(snapshot.canonical, file) for file in patch.files):
                if copied.intersection(map(str, (path, *path.parents))):
                    problem = (
                        f"{patch.name} changes {path}, of which the patched {name} has a copy."
                    )
                    raise InputError("patch-not-used", problem, remedy=remedy)
            if repositories.may_declare(patch, name):
                notice = f"If {patch.name} changes how {name} is declared, that has no effect."
                findings.append(Finding("declaration-not-used", "warning", notice, remedy))
    return findings


def refuse_unread(git: Git, tree: str, results: Sequence[PatchResult]) -> None:
    """Raise if a patch applies, but Bazel would not read what it changes."""
    for patch in native.applied(results):
        if reason := repositories.why_unread(patch.files, contents.list_entries(git, tree)):
            name = repository_of(patch.project)
            raise InputError(
                "patch-not-used",
                f"{patch.label} would have no effect: {reason}.",
                remedy=f"change the files that Bazel reads; `patch --external={name}` shows them. "
                "A repository's dependencies are declared in JAX or XLA, so patch them there.",
            )


def _ref(project: Project, declarations: str) -> str:
    # Hashed, since a ref may not contain the ~ of a canonical name.
    return f"refs/{EXTERNAL}/{hashlib.sha256(f'{project} {declarations}'.encode()).hexdigest()}"
