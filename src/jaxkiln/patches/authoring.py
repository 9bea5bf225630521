"""patch.new and patch.refresh: from edits in a work tree to files in patches/."""

import logging
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from jaxkiln.config import paths
from jaxkiln.config.request import Request
from jaxkiln.model.kinds import MainProject, Project
from jaxkiln.model.patch import PATCH_FORMAT, Patch, shown
from jaxkiln.model.workdir import Workdir
from jaxkiln.patches import rebase, trees
from jaxkiln.patches.apply import ConflictError, apply_exactly, apply_series, placed
from jaxkiln.patches.folder import add_patch, find_patch, load_series
from jaxkiln.patches.parse import parse_patch
from jaxkiln.source import pinning
from jaxkiln.source.contents import list_entries
from jaxkiln.source.worktree import Edits, Record, WorkTree
from jaxkiln.util.errors import InputError, KilnError, StepError, listed
from jaxkiln.util.files import locked, scratch_folder, write_atomically
from jaxkiln.util.git import Git

log = logging.getLogger(__name__)

_PURPOSE = "an edit of the patches"


@dataclass(frozen=True)
class _Edited:
    project: Project
    work_tree: WorkTree
    edits: Edits

    @property
    def record(self) -> Record:
        return self.edits.record


def new_patch(request: Request, name: str, *, any_profile: bool) -> list[Path]:
    """Save the unsaved edits: one patch, or two if both JAX and XLA were edited."""
    root = _edited_root(request, any_profile)
    with locked(root, _PURPOSE):
        found, left_out = _edited_trees(root), _name_left_out(root)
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


def refresh_patch(request: Request, name: str, *, any_profile: bool) -> tuple[Path, str]:
    """Put unsaved edits into a patch; with none, rebase it. Returns its file and what was done."""
    root = _edited_root(request, any_profile)
    with locked(root, _PURPOSE):
        found = _edited_trees(root)
        _name_left_out(root)
        folder = _folder(request, found[0].record if found else None)
        series = load_series(folder, _main(found[0].project) if found else request.project)
        patch = find_patch(series, name)
        if edited := next((each for each in found if each.project == patch.project), None):
            return patch.path, _take_edits(edited, patch, series)
    # A rebase works in the request's own trees, which need not be those with the edits.
    with paths.locked_workdir(request, _PURPOSE):
        series = load_series(folder, _main(patch.project))
        patch = find_patch(series, name)
        return patch.path, _rebase(
            replace(request, sources=replace(request.sources, patches=folder)), patch, series
        )


def _name_left_out(root: Path) -> str:
    """Warn of new files that will be in no patch, and return that warning."""
    trees = (WorkTree(path) for path, _ in _tree_paths(root))
    names = [str(tree.path / name) for tree in trees if tree.record() for name in tree.left_out()]
    if not names:
        return ""
    notice = (
        f"A .gitignore hides {shown(listed(names))}. To have such a file in the patch, run "
        "`git add --force` on it, then `patch.new` or `patch.refresh`."
    )
    log.warning("%s", notice)
    return notice


def _edited_root(request: Request, any_profile: bool) -> Path:
    """The profile's folder; or, if no profile was named, the only one that has edits."""
    own = paths.make_workdir(request).root
    roots = [root for folder in paths.work_folders() for root in sorted(folder.glob("*/"))]
    namesakes = [root for root in roots if root.name == own.name and root != own]
    if mine := next((root for root in (own, *namesakes) if _edited_trees(root)), None):
        return mine
    edited = [root for root in roots if any_profile and root.name != own.name and _has_edits(root)]
    if len(edited) > 1:
        raise InputError(
            "bad-setting",
            f"Several profiles have unsaved edits: {', '.join(map(paths.profile_of, edited))}.",
            remedy="choose one with --profile.",
        )
    return edited[0] if edited else own


def _has_edits(root: Path) -> bool:
    """Of a profile that was not asked for, whose troubles are no reason to stop."""
    try:
        return bool(_edited_trees(root))
    except KilnError as error:
        log.warning("The profile %s is passed over. %s", paths.profile_of(root), error.message)
        return False


def _tree_paths(root: Path) -> list[tuple[Path, Project]]:
    from_source, from_archive = (
        Workdir(root, "source", paths.home().root),
        Workdir(root, "prebuilt", paths.home().root),
    )
    jax: list[tuple[Path, Project]] = [(w.tree("jax"), "jax") for w in (from_source, from_archive)]
    return [*jax, (from_source.tree("xla"), "xla"), (from_source.tree("tensorflow"), "tensorflow")]


def _main(project: Project) -> MainProject:
    return "jax" if project == "xla" else project


def _edited_trees(root: Path) -> list[_Edited]:
    found: dict[Project, _Edited] = {}
    for path, project in _tree_paths(root):
        work_tree = WorkTree(path)
        if edits := work_tree.edits():
            found.setdefault(project, _Edited(project, work_tree, edits))
    return list(found.values())


def _folder(request: Request, record: Record | None) -> Path:
    """The folder that the tree was patched from, unless a setting names another."""
    folder = request.sources.patches or (Path(record.patches) if record else paths.find("patches"))
    if folder != paths.bundled("patches") or paths.checkout():
        return folder
    # An installed package is not ours to write to. A patches/ here replaces it, so start from it.
    own = paths.writable("patches")
    if not own.exists():
        with scratch_folder(own.parent) as scratch:
            shutil.copytree(folder, scratch / own.name).rename(own)
    return own


def _save_as_new(request: Request, edited: _Edited, name: str) -> Path:
    folder = _folder(request, edited.record)
    series = load_series(folder, _main(edited.project)) if folder.exists() else ()
    diff = edited.work_tree.git.diff(edited.record.tree, edited.edits.tree)
    content = b"Patch-Format: %d\n\n%s" % (PATCH_FORMAT, diff)
    own = [patch.path for patch in series if patch.project == edited.project]
    if own and own[-1].read_bytes() == content:  # a run that was killed has got this far
        file = own[-1]
    else:
        file = add_patch(folder, edited.project, name, series, content)
    _mark_saved(edited)
    return file


def _take_edits(edited: _Edited, patch: Patch, series: Sequence[Patch]) -> str:
    git, record, edits = edited.work_tree.git, edited.record, edited.edits
    if record.refreshing == str(patch.path):
        _refuse_rejects(edited)
        _rewrite(git, patch, record.tree, edits.tree)
        _mark_saved(edited)
        return "rebased by hand"
    if record.refreshing:
        profile = paths.profile_of(edited.work_tree.path.parent)
        raise trees.unsaved_edits(edited.work_tree, edits, profile)

    given = trees.circumstances(git, record.base, record.version, prebuilt=record.prebuilt)
    own = [each for each in series if each.project == patch.project]
    if apply_series(git, record.start, own, given, keep_going=True).tree == edits.tree:
        _mark_saved(edited)  # a run that was killed has got this far
        return "now has your edits"
    before = apply_series(git, record.start, own[: own.index(patch)], given).tree
    with_patch = apply_series(git, before, [patch], given).tree
    after = apply_exactly(git, with_patch, git.diff(record.tree, edits.tree))
    try:
        rest = after and apply_series(git, after, own[own.index(patch) + 1 :], given).tree
    except ConflictError:
        rest = None
    if with_patch == before or not after or rest != edits.tree:
        raise StepError(
            "patch-conflict",
            f"The edits cannot go into {patch.name}: it is not applied in {edited.work_tree.path}, "
            "or they overlap a later patch, or the series has changed since the tree was made.",
            remedy="save them with `patch.new`, or refresh the later patch.",
        )
    _rewrite(git, patch, before, after)
    _mark_saved(edited)
    return "now has your edits"


def _rebase(request: Request, patch: Patch, series: Sequence[Patch]) -> str:
    earlier = series[: series.index(patch)]
    pinned = pinning.pinned(request)
    patched = trees.patch_trees(request, pinned, earlier, with_xla=patch.project == "xla")
    git, record = patched.trees[patch.project].git, patched.trees[patch.project].record
    given = trees.circumstances(git, record.base, record.version, prebuilt=record.prebuilt)
    try:
        exact = apply_series(git, record.tree, [patch], given)
    except ConflictError:
        pass
    else:
        if exact.tree == record.tree:
            return f"left as it is: {exact.results[0].state} ({exact.results[0].reason})"
        _rewrite(git, patch, record.tree, exact.tree)
        return "applies as it is; its line numbers are now this tree's"

    patch = placed(patch, list_entries(git, record.tree))
    if rebased := rebase.rebase(git, record.tree, patch):
        _rewrite(git, patch, record.tree, rebased[0])
        return rebased[1]

    trees.check_out(request, patched)
    work_tree = WorkTree(paths.workdir(request).tree(patch.project))
    rebase.apply_what_fits(work_tree.git, patch)
    # Only now, or after a kill some of the hunks would pass for the whole rebased patch.
    work_tree.write_record(replace(record, refreshing=str(patch.path)))
    raise StepError(
        "patch-conflict",
        f"{patch.name} cannot be rebased without you. {work_tree.path} now has the hunks that "
        "fit, and .rej files with those that do not.",
        remedy="make the rejected changes there by hand, delete the .rej files, and run this "
        "command again.",
        details={"tree": str(work_tree.path)},
    )


def _refuse_rejects(edited: _Edited) -> None:
    # Asked of git with no ignore rules, since a .gitignore may well hide these.
    if rejects := edited.work_tree.git.names("ls-files", "--others", "--", "*.rej"):
        raise StepError(
            "patch-conflict",
            f"{edited.work_tree.path} still has rejected hunks: {shown(', '.join(rejects))}.",
            remedy="make those changes by hand, delete the .rej files, and run this again.",
        )


def _rewrite(git: Git, patch: Patch, before: str, after: str) -> None:
    """Keep the file's headers and prose, and a copy of the whole of it."""
    if before == after:
        raise InputError(
            "no-edits",
            f"Nothing would be left of {patch.name}.",
            remedy=f"delete {shown(patch.path)} if it is no longer needed.",
        )
    diff, old = _diff_for(git, patch, before, after), patch.path.read_bytes()
    content = patch.preamble + diff
    if content != old:
        parse_patch(patch.path, patch.project, content)
        backup = paths.stamped(paths.home().set_aside, patch.name.replace("\\", "_"))
        write_atomically(backup, old)
        log.info("The patch as it was: %s", backup)
        write_atomically(patch.path, content)


def _diff_for(git: Git, patch: Patch, before: str, after: str) -> bytes:
    """With as many folders before each path as the patch's line in a `series` file drops."""
    if patch.listed_strip in (None, 1):
        return git.diff(before, after)
    prefixes = (f"--{s}-prefix={p * patch.strip}" for s, p in (("src", "a/"), ("dst", "b/")))
    return git.output("diff-tree", "-r", "--patch", "--binary", *prefixes, before, after)


def _mark_saved(edited: _Edited) -> None:
    saved = replace(edited.record, tree=edited.edits.tree, refreshing=None, previous=None)
    edited.work_tree.check_out(edited.work_tree.git, saved)
