"""Apply, write, pick, rebase and check patches."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

from invoke.context import Context

from jaxkiln.cli.runner import Outcome
from jaxkiln.cli.task import task
from jaxkiln.config.settings import SOURCE_FLAGS, Flags, reworded
from jaxkiln.util.errors import InputError

if TYPE_CHECKING:
    from jaxkiln.config.request import Request
    from jaxkiln.patches.external import Snapshot
    from jaxkiln.patches.trees import Patched


@task(SOURCE_FLAGS, default=True)
def apply(
    c: Context, *, flags: Flags, xla: bool, external: tuple[str, ...], set_aside: bool
) -> Outcome:
    """Check out the pinned commit, and apply your patches.

    Example: jaxkiln patch --profile=quick
    """
    from jaxkiln.config import paths
    from jaxkiln.config.loading import load_request
    from jaxkiln.model.kinds import repository_of
    from jaxkiln.patches.folder import external_project
    from jaxkiln.patches.trees import patch

    request = load_request(flags)
    also = [*(["xla"] if xla else []), *map(external_project, external)]
    patched = patch(request, _fetch, also=also, set_aside=set_aside)
    trees = {project: paths.workdir(request).tree(project) for project in patched.trees}
    data = {
        "tree": trees[request.project],
        "xla_tree": trees.get("xla"),
        "external_trees": {repository_of(p): tree for p, tree in trees.items() if repository_of(p)},
        "commit": patched.pinned.lock.commit,
        "version": patched.checkout.version,
        "patches": [asdict(result) for result in patched.results],
    }
    return Outcome(data, "\n".join(f"{name} work tree: {path}" for name, path in trees.items()))


@task(SOURCE_FLAGS)
def new(c: Context, *, flags: Flags, name: str | None, profile: str | None) -> Outcome:
    """Save the work tree's edits as a new patch.

    Example: jaxkiln patch.new --name=my-fix
    """
    from jaxkiln.config.loading import load_request
    from jaxkiln.model.patch import escape_controls
    from jaxkiln.patches.authoring import new_patch

    files = new_patch(load_request(flags), _required(name), any_profile=profile is None)
    return Outcome({"files": files}, "\n".join(f"Wrote {escape_controls(file)}" for file in files))


@task(SOURCE_FLAGS)
def refresh(c: Context, *, flags: Flags, name: str | None, profile: str | None) -> Outcome:
    """Rebase a patch, or add the work tree's edits to it.

    Example: jaxkiln patch.refresh --name=my-fix
    """
    from jaxkiln.config.loading import load_request
    from jaxkiln.model.patch import escape_controls
    from jaxkiln.patches.authoring import refresh_patch

    file, result = refresh_patch(
        load_request(flags), _required(name), _fetch, any_profile=profile is None
    )
    return Outcome({"files": [file], "result": result}, f"{escape_controls(file)}: {result}")


@task(("profile", "source", "patches"))
def pick(
    c: Context, *, flags: Flags, commit: str | None, pr: int | None, name: str | None
) -> Outcome:
    """Turn an upstream commit or pull request into a patch.

    Example: jaxkiln patch.pick --commit=1a2b3c4d
    """
    from jaxkiln.config.loading import load_request
    from jaxkiln.model.patch import escape_controls
    from jaxkiln.patches.pick import pick

    if bool(commit) == bool(pr):
        remedy = "write it as in: patch.pick --commit=1a2b3c4d, or patch.pick --pr=31234"
        raise InputError("usage", "patch.pick needs one of --commit and --pr.", remedy=remedy)
    picked = pick(load_request(flags), commit=commit, pr=pr, name=name)
    data = {"commit": picked.commit, "subject": picked.subject, "left_out": picked.left_out}
    if picked.file is None:
        return Outcome({"files": [], **data}, f"The tree has this already: {picked.subject}")
    return Outcome({"files": [picked.file], **data}, f"Wrote {escape_controls(picked.file)}")


@task(("source", "patches", "xla_source", reworded("profile", "Check only this profile.")))
def check(c: Context, *, flags: Flags, profile: str | None) -> Outcome:
    """Check that the patches apply to every pinned profile.

    Example: jaxkiln patch.check
    """
    from jaxkiln.patches.patch_check import at_locks, conflict_error, locked_profiles

    results = list(at_locks([profile] if profile else locked_profiles(), flags, _fetch))
    error, tried = conflict_error(results), [r.profile for r in results if not r.unusable]
    text = str(error) if error else f"No conflict for {', '.join(tried) or 'any profile'}."
    return Outcome({"profiles": [asdict(result) for result in results]}, text, error)


def _fetch(
    request: "Request", patched: "Patched", projects: Sequence[str]
) -> Mapping[str, "Snapshot"]:
    from jaxkiln.build.external import fetch  # slow to import, and most series have no use for it

    return fetch(request, patched, projects)


def _required(name: str | None) -> str:
    if not name:
        raise InputError("usage", "The patch needs a name.", remedy="add --name=NAME.")
    return name
