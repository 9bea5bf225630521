"""Bazel's external repositories as commits, so that patches apply to them as to any other tree."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from jaxkiln.model.kinds import EXTERNAL, Project, repository_of
from jaxkiln.model.patch import PatchResult
from jaxkiln.source import archives, clone, contents
from jaxkiln.upstream import native, repositories
from jaxkiln.util.errors import InputError
from jaxkiln.util.git import Git


@dataclass(frozen=True)
class Snapshot:
    """A repository as Bazel made it, with upstream's own patches and BUILD files."""

    commit: str
    canonical: str  # Bazel's name for it, which differs from the user's with bzlmod


def remembered(project: Project, declarations: str) -> Snapshot | None:
    """The snapshot from an earlier build whose `declarations` had the same digest."""
    git = Git(clone.clone_folder(project))
    if not git.folder.exists() or not (commit := git.resolve(_ref(project, declarations))):
        return None
    return Snapshot(commit, git.text("log", "-1", "--format=%s", commit))


def take_snapshot(project: Project, declarations: str, folder: Path, scratch: Path) -> Snapshot:
    """Import a repository that Bazel has fetched into `folder`, which lies under `scratch`."""
    git, ref = clone.open_clone(project), _ref(project, declarations)
    commit = archives.import_folder(git, folder, f"{ref}-new", folder.name)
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
    return Snapshot(commit, folder.name)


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
