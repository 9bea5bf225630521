"""`patch.new` and `patch.refresh`: saving the edits in a work tree as files in patches/."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from jaxkiln.config import paths
from jaxkiln.config.request import Request
from jaxkiln.model.kinds import MainProject, Project, repository_of
from jaxkiln.model.patch import PATCH_FORMAT, Patch, escape_controls
from jaxkiln.model.workdir import Workdir
from jaxkiln.patches import rebase, trees
from jaxkiln.patches.apply import ConflictError, apply_exactly, apply_series
from jaxkiln.patches.folder import add_patch, find_patch, load_series
from jaxkiln.patches.rewrite import split_for_tree, with_new_diff, writable_folder
from jaxkiln.patches.states import PatchContext
from jaxkiln.source import pinning
from jaxkiln.source.worktree import Edits, Record, WorkTree
from jaxkiln.util.errors import InputError, KilnError, StepError, list_files
from jaxkiln.util.files import locked, write_atomically
from jaxkiln.util.git import Git

log = logging.getLogger(__name__)

_LOCK_PURPOSE = "an edit of the patches"


@dataclass(frozen=True)
class _Edited:
    project: Project
    work_tree: WorkTree
    edits: Edits

    @property
    def record(self) -> Record:
        return self.edits.record


def new_patch(request: Request, name: str, *, any_profile: bool) -> list[Path]:
    """Save the unsaved edits: one patch for each work tree that was edited."""
    root = _edited_root(request, any_profile)
    with locked(root, _LOCK_PURPOSE):
        found, left_out = _edited_trees(root), _warn_of_ignored_files(root)
        if not found:
            raise InputError(
                "no-edits",
                f"There are no unsaved edits in the work trees under {root}. {left_out}".strip(),
                remedy="run `patch`, edit files in the tree that it names, then run this again.",
            )
        for edited in found:
            if edited.record.refreshing:
                raise trees.unsaved_edits(edited.work_tree, edited.edits, paths.profile_of(root))
        return [_save_as_new(request, edited, name) for edited in found]


def refresh_patch(
    request: Request, name: str, fetch: trees.Fetch, *, any_profile: bool
) -> tuple[Path, str]:
    """Add the unsaved edits to a patch, or rebase the patch if there are none.

    Returns the patch file and a description of what was done.
    """
    root = _edited_root(request, any_profile)
    with locked(root, _LOCK_PURPOSE):
        found = _edited_trees(root)
        _warn_of_ignored_files(root)
        folder = _target_folder(request, found[0].record if found else None)
        main = _main_project(found[0].project, request) if found else request.project
        series = load_series(folder, main)
        patch = find_patch(series, name)
        if edited := next((each for each in found if each.project == patch.project), None):
            return patch.path, _fold_edits_into(edited, patch, series)
    # A rebase uses the requested profile's trees, which may not be the ones with the edits.
    with paths.locked_workdir(request, _LOCK_PURPOSE):
        series = load_series(folder, _main_project(patch.project, request))
        patch = find_patch(series, name)
        return patch.path, _rebase(
            replace(request, sources=replace(request.sources, patches=folder)), patch, series, fetch
        )


def _warn_of_ignored_files(root: Path) -> str:
    """Warn about new files that a .gitignore keeps out of the patch, and return the warning."""
    trees = (WorkTree(path) for path, _ in _tree_paths(root))
    names = [
        str(tree.path / name) for tree in trees if tree.record() for name in tree.ignored_files()
    ]
    if not names:
        return ""
    notice = (
        f"A .gitignore hides {escape_controls(list_files(names))}. To have such a file in the "
        "patch, run `git add --force` on it, then `patch.new` or `patch.refresh`."
    )
    log.warning("%s", notice)
    return notice


def _edited_root(request: Request, any_profile: bool) -> Path:
    """The work folder to take edits from.

    That is the requested profile's. With `any_profile`, if it has no edits, it is the folder of the
    one other profile that has some.
    """
    requested = paths.make_workdir(request).root
    roots = [root for folder in paths.work_folders() for root in sorted(folder.glob("*/"))]
    same_name = [root for root in roots if root.name == requested.name and root != requested]
    if found := next((root for root in (requested, *same_name) if _edited_trees(root)), None):
        return found
    edited = [
        root for root in roots if any_profile and root.name != requested.name and _has_edits(root)
    ]
    if len(edited) > 1:
        raise InputError(
            "bad-setting",
            f"Several profiles have unsaved edits: {', '.join(map(paths.profile_of, edited))}.",
            remedy="choose one with --profile.",
        )
    return edited[0] if edited else requested


def _has_edits(root: Path) -> bool:
    """Whether another profile has edits. An error there is only a warning: nobody asked for it."""
    try:
        return bool(_edited_trees(root))
    except KilnError as error:
        log.warning("The profile %s is skipped. %s", paths.profile_of(root), error.message)
        return False


def _tree_paths(root: Path) -> list[tuple[Path, Project]]:
    from_source, from_archive = (
        Workdir(root, "source", paths.home().root),
        Workdir(root, "prebuilt", paths.home().root),
    )
    jax: list[tuple[Path, Project]] = [(w.tree("jax"), "jax") for w in (from_source, from_archive)]
    others = ("tensorflow", *trees.dependency_trees(root))
    return [*jax, *((from_source.tree(project), project) for project in others)]


def _main_project(project: Project, request: Request) -> MainProject:
    if repository_of(project):
        return request.project
    return "tensorflow" if project == "tensorflow" else "jax"


def _edited_trees(root: Path) -> list[_Edited]:
    found: dict[Project, _Edited] = {}
    for path, project in _tree_paths(root):
        work_tree = WorkTree(path)
        if edits := work_tree.edits():
            found.setdefault(project, _Edited(project, work_tree, edits))
    return list(found.values())


def _target_folder(request: Request, record: Record | None) -> Path:
    """The patches folder to write to: the configured one, else the one the tree was made from."""
    folder = request.sources.patches or (Path(record.patches) if record else paths.find("patches"))
    return writable_folder(folder)


def _save_as_new(request: Request, edited: _Edited, name: str) -> Path:
    folder = _target_folder(request, edited.record)
    series = load_series(folder, _main_project(edited.project, request)) if folder.exists() else ()
    diff = edited.work_tree.git.diff(edited.record.tree, edited.edits.tree)
    content = b"Patch-Format: %d\n\n%s" % (PATCH_FORMAT, diff)
    files = [patch.path for patch in series if patch.project == edited.project]
    if files and files[-1].read_bytes() == content:  # already saved by a killed run
        file = files[-1]
    else:
        file = add_patch(folder, edited.project, name, series, content)
    _mark_saved(edited)
    return file


def _fold_edits_into(edited: _Edited, patch: Patch, series: Sequence[Patch]) -> str:
    """Fold the work tree's edits into `patch`, and say what was done."""
    git, record, edits = edited.work_tree.git, edited.record, edited.edits
    given = trees.patch_context(git, record.base, record.version, prebuilt=record.prebuilt)
    if record.refreshing == str(patch.path):
        _refuse_rejects(edited)
        _rewrite(git, patch, record.tree, edits.tree, given)
        _mark_saved(edited)
        return "rebased by hand"
    if record.refreshing:
        profile = paths.profile_of(edited.work_tree.path.parent)
        raise trees.unsaved_edits(edited.work_tree, edits, profile)

    patches = [each for each in series if each.project == patch.project]
    if apply_series(git, record.start, patches, given, keep_going=True).tree == edits.tree:
        _mark_saved(edited)  # a killed run has already rewritten the patch
        return "now has your edits"
    before = apply_series(git, record.start, patches[: patches.index(patch)], given).tree
    with_patch = apply_series(git, before, [patch], given).tree
    after = apply_exactly(git, with_patch, git.diff(record.tree, edits.tree))
    try:
        rest = after and apply_series(git, after, patches[patches.index(patch) + 1 :], given).tree
    except ConflictError:
        rest = None
    if with_patch == before or not after or rest != edits.tree:
        raise StepError(
            "patch-conflict",
            f"The edits cannot go into {patch.name}: it is not applied in {edited.work_tree.path}, "
            "or they overlap a later patch, or the series has changed since the tree was made.",
            remedy="save them with `patch.new`, or refresh the later patch.",
        )
    _rewrite(git, patch, before, after, given)
    _mark_saved(edited)
    return "now has your edits"


def _rebase(request: Request, patch: Patch, series: Sequence[Patch], fetch: trees.Fetch) -> str:
    """Rebase `patch` onto the pinned sources plus the earlier patches, and say what was done."""
    earlier = series[: series.index(patch)]
    pinned = pinning.resolve_and_lock(request)
    patched = trees.patch_trees(request, pinned, earlier, fetch, also=[patch.project])
    git, record = patched.trees[patch.project].git, patched.trees[patch.project].record
    given = trees.patch_context(git, record.base, record.version, prebuilt=record.prebuilt)
    try:
        exact = apply_series(git, record.tree, [patch], given)
    except ConflictError:
        pass
    else:
        if exact.tree == record.tree:
            return f"left as it is: {exact.results[0].state} ({exact.results[0].reason})"
        _rewrite(git, patch, record.tree, exact.tree, given)
        return "applies as it is; its line numbers are now this tree's"

    rest = split_for_tree(git, patch, record.tree, given)[0]
    if rebased := rebase.rebase(git, record.tree, rest):
        _rewrite(git, patch, record.tree, rebased[0], given)
        return rebased[1]

    trees.check_out(request, patched)
    work_tree = WorkTree(paths.workdir(request).tree(patch.project))
    rebase.apply_what_fits(work_tree.git, rest)
    # Record the rebase last. Otherwise, after a kill, a few hunks would pass for the full patch.
    work_tree.write_record(replace(record, refreshing=str(patch.path)))
    raise StepError(
        "patch-conflict",
        f"{patch.name} cannot be rebased automatically. {work_tree.path} now has the hunks that "
        "fit, and .rej files with those that do not.",
        remedy="make the rejected changes there by hand, delete the .rej files, and run this "
        "command again.",
        details={"tree": str(work_tree.path)},
    )


def _refuse_rejects(edited: _Edited) -> None:
    # List them without ignore rules, since a .gitignore may hide .rej files.
    if rejects := edited.work_tree.git.names("ls-files", "--others", "--", "*.rej"):
        raise StepError(
            "patch-conflict",
            f"{edited.work_tree.path} still has rejected hunks: "
            f"{escape_controls(', '.join(rejects))}.",
            remedy="make those changes by hand, delete the .rej files, and run this again.",
        )


def _rewrite(git: Git, patch: Patch, before: str, after: str, given: PatchContext) -> None:
    """Replace the patch's diff, keeping its headers and description. Back up the old file."""
    if before == after:
        raise InputError(
            "no-edits",
            f"Nothing would be left of {patch.name}.",
            remedy=f"delete {escape_controls(patch.path)} if it is no longer needed.",
        )
    rest, set_aside = split_for_tree(git, patch, before, given)
    content, old = with_new_diff(git, rest, before, after, set_aside), patch.path.read_bytes()
    if content != old:
        backup = paths.timestamped_path(paths.home().set_aside, patch.name.replace("\\", "_"))
        write_atomically(backup, old)
        log.info("The patch as it was: %s", backup)
        write_atomically(patch.path, content)


def _mark_saved(edited: _Edited) -> None:
    saved = replace(edited.record, tree=edited.edits.tree, refreshing=None, previous=None)
    edited.work_tree.check_out(edited.work_tree.git, saved)
