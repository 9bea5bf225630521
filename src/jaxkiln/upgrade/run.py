"""upgrade: pin a new ref, carry the patches over to it, and write the profile and its lock."""

import logging
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from packaging.version import Version

from jaxkiln.build.external import fetch
from jaxkiln.config import locks, paths, tables
from jaxkiln.config.locks import Lock
from jaxkiln.config.profiles import find_profile, with_ref
from jaxkiln.config.request import ProfileRef, Request
from jaxkiln.host.python import identify, running_python
from jaxkiln.index import published
from jaxkiln.index.client import Index
from jaxkiln.index.settings import index_settings
from jaxkiln.model.machine import Python
from jaxkiln.patches import trees
from jaxkiln.patches.folder import list_beside, unlist
from jaxkiln.patches.rewrite import writable_folder
from jaxkiln.patches.trees import Patched
from jaxkiln.source import clone, pinning, prebuilt
from jaxkiln.source.pinning import Pinned
from jaxkiln.source.worktree import WorkTree
from jaxkiln.upgrade.journal import Journal, UpgradeFolder
from jaxkiln.upgrade.rebasing import carry
from jaxkiln.upgrade.sharing import Action, Decision, decide
from jaxkiln.upstream.releases import LATEST
from jaxkiln.util.errors import InputError, KilnError
from jaxkiln.util.files import write_atomically

log = logging.getLogger(__name__)

_PURPOSE = "an upgrade"


@dataclass(frozen=True)
class Upgrade:
    previous: Lock | None
    lock: Lock
    decisions: Sequence[Decision]
    work_tree: Path | None = None  # where the first conflict is laid out
    backup: Path | None = None  # holds the files as they were, once they have been changed

    @property
    def conflicts(self) -> list[Decision]:
        return [decision for decision in self.decisions if decision.action is Action.CONFLICT]


def upgrade(request: Request, *, dry_run: bool) -> Upgrade:
    """Move to the request's ref. If it has none, carry on with the unfinished upgrade."""
    with paths.locked_workdir(request, _PURPOSE) as work:
        folder = UpgradeFolder(work.upgrade)
        journal = folder.read()
        ref = _target_ref(request, journal)
        for project in (request.project, *trees.dependency_trees(work.root)):
            if edits := (tree := WorkTree(work.tree(project))).edits():
                raise trees.unsaved_edits(tree, edits, request.profile)

        series, previous = trees.series_of(request), locks.pinned(request.profile)
        pinned = _pin(request, ref, journal.commit if journal else None)
        journal = journal or Journal(ref=ref, commit=None if pinned.lock.archive else pinned.base)
        new = trees.patch_trees(request, pinned, series, fetch, keep_going=True, quiet=True)
        old, has_commit = _at_old_pin(request, previous), _history_of(pinned, request)

        carried = list(carry(old, new, journal.resolved, has_commit))
        if journal.pending and any(each.key == journal.pending.key for each in carried):
            journal = folder.with_resolution(journal)
            carried = list(carry(old, new, journal.resolved, has_commit))
        carried.sort(key=lambda each: series.index(each.patch))
        result = Upgrade(previous, pinned.lock, decide(request, carried, pinned.lock.version))
        if dry_run:
            return result
        if result.conflicts:
            first = result.conflicts[0].carried
            path = folder.lay_out(journal, first, new.trees[first.patch.project])
            return replace(result, work_tree=path)
        backup = _write(request, result)
        folder.discard(replace(journal, resolved={}))  # the resolutions are in the patches now
        return replace(result, backup=backup)


def abort(request: Request) -> bool:
    """Forget the unfinished upgrade. Returns whether there was one."""
    with paths.locked_workdir(request, _PURPOSE) as work:
        folder, existed = UpgradeFolder(work.upgrade), work.upgrade.exists()
        try:
            folder.discard(folder.read())
        except InputError:  # the journal is damaged, but the work tree may still hold edits
            kept = paths.timestamped_path(paths.home().set_aside, "upgrade")
            log.warning("The unfinished upgrade cannot be read. It is now in %s", kept)
            shutil.move(work.upgrade, kept)
        return existed


def _target_ref(request: Request, journal: Journal | None) -> str:
    asked = request.sources.ref
    if asked == LATEST:
        asked = _latest_release(request)
    if journal and asked not in (None, journal.ref):
        raise InputError(
            "upgrade-unfinished",
            f"An upgrade of the profile {request.profile} to {journal.ref} is not finished.",
            remedy="finish it with `upgrade --continue`, or undo it with `upgrade --abort`.",
        )
    if not (ref := journal.ref if journal else asked):
        problem = f"No ref was given, and the profile {request.profile} has no unfinished upgrade."
        raise InputError("usage", problem, remedy="add --ref=VERSION, or --ref=latest.")
    return ref


def _latest_release(request: Request) -> str:
    if request.project != "jax":
        problem = "`latest` is known only for JAX."
        raise InputError("unknown-ref", problem, remedy="give --ref a version.")
    index, setting = Index(index_settings(request)), request.tools.python
    python = identify(setting) if setting else running_python()
    version = published.newest_release(index, python)
    if (newest := published.newest_release(index, Python("3.99"))) != version:
        log.warning("%s is newer, but not for Python %s; see --python.", newest, python.version)
    if (lock := locks.pinned(request.profile)) and Version(lock.version) > Version(version):
        raise InputError(
            "pin-goes-back",
            f"The lock has {pinning.describe(lock)}, and the latest release, {version}, is older.",
            remedy=f"to go back, give --ref={version}.",
        )
    return version


def _pin(request: Request, ref: str, commit: str | None) -> Pinned:
    """The sources at `ref`, with the lock that the profile gets. `commit` holds a branch still."""
    profile_ref = ProfileRef(ref, request.profile_ref.source)
    request = replace(
        request, profile_ref=profile_ref, sources=replace(request.sources, ref=commit or ref)
    )
    if pinning.takes_archive(request, pinning.Wanted(commit or ref, profile_ref.source)):
        request = replace(request, sources=replace(request.sources, source=None))
    pinned = pinning.resolve_afresh(request)
    return replace(pinned, lock=replace(pinned.lock, ref=ref))


def _at_old_pin(request: Request, lock: Lock | None) -> Patched | None:
    """The series at the lock, which gives each three-way merge its base."""
    if lock is None:
        return None
    try:
        pinned, series = pinning.at_lock(request, lock), trees.series_of(request)
        return trees.patch_trees(request, pinned, series, fetch, keep_going=True, quiet=True)
    except KilnError as error:
        log.warning("The old pin is not available, so fewer patches merge. %s", error.message)
        return None


def _history_of(pinned: Pinned, request: Request) -> Callable[[str], bool]:
    """Tells whether the new pin has a commit. An archive has no history, so git is asked."""
    with_source = replace(pinned, source=request.sources.source or pinned.source)

    @cache
    def tip() -> str | None:
        if not pinned.lock.archive:
            return pinned.base
        # A source that lacks the newest tag still shows what an earlier release has.
        version = Version(pinned.lock.version)
        known = (Version(r.checkout.version) for r in tables.releases() if r.tag)
        for release in dict.fromkeys(
            (version, max((v for v in known if v <= version), default=version))
        ):
            if commit := prebuilt.release_commit(with_source, str(release), offline=False):
                return commit
        return None

    return lambda commit: bool((newest := tip()) and clone.is_ancestor(pinned.git, commit, newest))


def _write(request: Request, result: Upgrade) -> Path:
    """Write the patches, the profile and the lock. Returns the folder with their old texts.

    If this is cut short, the same command finishes it: a rebased patch applies as it is.
    """
    backup = paths.timestamped_path(
        paths.home().set_aside, f"upgrade-{paths.folder_name(request.profile)}"
    )
    profile, lock_file = find_profile(request.profile), locks.file_of(request.profile)
    profile_text = with_ref(profile, result.lock.ref)
    changing = [d for d in result.decisions if d.writes or d.action is Action.RETIRED]
    shipped = trees.patches_folder(request)
    originals = {file: Path("configs", file.name) for file in (profile, lock_file) if file.exists()}
    for decision in changing:
        path = decision.carried.patch.path
        originals[path] = "patches" / path.relative_to(shipped)
    for file, name in originals.items():
        write_atomically(backup / name, file.read_bytes())

    folder = writable_folder(shipped) if changing else shipped
    for decision in changing:
        original = folder / decision.carried.patch.path.relative_to(shipped)
        for path, content in decision.writes.items():
            write_atomically(file := original.with_name(path.name), content)
            if file != original:
                list_beside(folder, original, file)
        if decision.action is Action.RETIRED:
            unlist(folder, original)
            original.unlink()
    write_atomically(paths.writable("configs") / profile.name, profile_text)
    locks.save_pin(request.profile, result.lock)
    return backup
