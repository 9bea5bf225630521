"""Pinning sources, and patching them."""

from contextlib import suppress
from dataclasses import asdict

from jaxkiln.cli import render
from jaxkiln.cli.runner import Flags, Outcome
from jaxkiln.config import locks, paths, values
from jaxkiln.config.loading import load_request, setting
from jaxkiln.model.patch import shown
from jaxkiln.util.errors import InputError
from jaxkiln.util.text import labelled_rows


def pin(flags: Flags) -> Outcome:
    from jaxkiln.source import pinning

    request, earlier = load_request(flags), None
    with suppress(InputError):  # pinning anew is the remedy for a damaged lock
        earlier = locks.pinned(request.profile)
    lock, file = pinning.pin(request, earlier=earlier)
    text = render.lock(lock)
    if earlier and (earlier.version, earlier.commit) != (lock.version, lock.commit):
        text = f"{labelled_rows({'was': pinning.describe(earlier)})}\n{text}"
    return Outcome({**asdict(lock), "lock": file, "previous": earlier and asdict(earlier)}, text)


def patch(flags: Flags) -> Outcome:
    from jaxkiln.patches import trees as patches_trees

    request = load_request(flags)
    patched = patches_trees.patch(
        request, with_xla=bool(flags.get("xla")), set_aside=bool(flags.get("set_aside"))
    )
    trees = {project: paths.workdir(request).tree(project) for project in patched.trees}
    data = {
        "tree": trees[request.project],
        "xla_tree": trees.get("xla"),
        "commit": patched.pinned.lock.commit,
        "version": patched.checkout.version,
        "patches": [asdict(result) for result in patched.results],
    }
    return Outcome(data, "\n".join(f"{name} work tree: {path}" for name, path in trees.items()))


def patch_new(flags: Flags) -> Outcome:
    from jaxkiln.patches import authoring

    files = authoring.new_patch(load_request(flags), _name(flags), any_profile=_no_profile(flags))
    return Outcome({"files": files}, "\n".join(f"Wrote {shown(file)}" for file in files))


def patch_refresh(flags: Flags) -> Outcome:
    from jaxkiln.patches import authoring

    request, name = load_request(flags), _name(flags)
    file, result = authoring.refresh_patch(request, name, any_profile=_no_profile(flags))
    return Outcome({"files": [file], "result": result}, f"{shown(file)}: {result}")


def patch_check(flags: Flags) -> Outcome:
    from jaxkiln.patches.patch_check import at_locks, conflict_error, locked_profiles

    named = setting("profile", flags.get("profile"), values.text)
    found = list(at_locks([named] if named else locked_profiles(), flags))
    error, tried = conflict_error(found), [s.profile for s in found if not s.unusable]
    text = str(error) if error else f"No conflict for {', '.join(tried) or 'any profile'}."
    return Outcome({"profiles": [asdict(each) for each in found]}, text, error)


def _name(flags: Flags) -> str:
    if not flags.get("name"):
        raise InputError("usage", "The patch needs a name.", remedy="add --name=NAME.")
    return str(flags["name"])


def _no_profile(flags: Flags) -> bool:
    return setting("profile", flags.get("profile"), values.text) is None
