"""An upgrade that has stopped at a conflict, and the work tree in which the user resolves it.

The profile, its lock and its patches are written only when no conflict is left. So to undo an
unfinished upgrade is only to forget it.
"""

import json
import logging
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from jaxkiln.config import paths
from jaxkiln.config.formats import read_stored
from jaxkiln.model.kinds import EXTERNAL, TITLES, CommitId, Project
from jaxkiln.model.patch import escape_controls
from jaxkiln.model.workdir import tree_name
from jaxkiln.patches import rebase
from jaxkiln.patches.merge import has_conflict_markers
from jaxkiln.patches.rewrite import split_for_tree
from jaxkiln.patches.trees import Tree, patch_context
from jaxkiln.source.clone import clone_folder
from jaxkiln.source.worktree import WorkTree
from jaxkiln.upgrade.rebasing import Carried
from jaxkiln.util.errors import StepError, list_files
from jaxkiln.util.files import remove, write_atomically
from jaxkiln.util.git import Git

log = logging.getLogger(__name__)

JOURNAL_FORMAT = 1


@dataclass(frozen=True)
class Pending:
    """The conflict that is laid out in the work tree."""

    key: str
    patch: str
    project: Project
    onto: CommitId
    marked: tuple[str, ...]  # the files that were given conflict markers


@dataclass(frozen=True, kw_only=True)
class Journal:
    format: int = JOURNAL_FORMAT
    ref: str
    commit: CommitId | None  # what a branch was at the start; None for a release's archive
    resolved: dict[str, CommitId] = field(default_factory=dict)  # trees, by `resolution_key`
    pending: Pending | None = None


@dataclass(frozen=True)
class UpgradeFolder:
    root: Path

    def read(self) -> Journal | None:
        if not (file := self.root / "journal.json").exists():
            return None
        remedy = "run `upgrade --abort`, and start again."
        return read_stored(file, Journal, json.loads, JOURNAL_FORMAT, "bad-journal", remedy)

    def write(self, journal: Journal) -> None:
        write_atomically(self.root / "journal.json", json.dumps(asdict(journal), indent=2) + "\n")

    def work_tree(self, project: Project) -> WorkTree:
        return WorkTree(self.root / tree_name(project))

    def lay_out(self, journal: Journal, conflict: Carried, tree: Tree) -> Path:
        """Put a conflict into the work tree, for the user to resolve. Returns that tree's path."""
        patch, work_tree = conflict.patch, self.work_tree(conflict.patch.project)
        self.write(replace(journal, pending=None))
        self._keep_edits(journal)
        for leftover in self.root.glob(f"{work_tree.path.name}*"):  # the last tree and its record
            remove(leftover)
        work_tree.check_out(tree.git, replace(tree.record, tree=conflict.marked or conflict.onto))
        if conflict.marked is None:
            record = tree.record
            given = patch_context(tree.git, record.base, record.version, prebuilt=record.prebuilt)
            rest = split_for_tree(tree.git, patch, conflict.onto, given)[0]
            rebase.apply_what_fits(work_tree.git, rest)
        files = tuple(each.file for each in conflict.conflicts) if conflict.marked else ()
        self.write(
            replace(
                journal,
                pending=Pending(conflict.key, patch.name, patch.project, conflict.onto, files),
            )
        )
        return work_tree.path

    def with_resolution(self, journal: Journal) -> Journal:
        """Record the work tree as the pending conflict's resolution. Raises if it is unfinished."""
        assert journal.pending
        pending, work_tree = journal.pending, self.work_tree(journal.pending.project)
        if (record := work_tree.record()) is None:  # the user has deleted it
            return replace(journal, pending=None)
        tree = edits.tree if (edits := work_tree.edits()) else record.tree
        unfinished = [
            *(
                f
                for f in pending.marked
                if has_conflict_markers(work_tree.git.read(tree, f) or b"")
            ),
            *work_tree.git.names("ls-files", "--others", "--", "*.rej"),
        ]
        if unfinished or not edits:
            left = f"these have conflict markers or rejected hunks: {list_files(unfinished)}"
            raise StepError(
                "patch-conflict",
                f"The conflict of {pending.patch} is not resolved yet. In {work_tree.path}, "
                f"{escape_controls(left) if unfinished else 'nothing has been edited'}.",
                remedy="make the change there and delete any .rej files, or edit or delete the "
                "patch itself. Then run `upgrade --continue`, or undo it with `upgrade --abort`.",
                details={"tree": str(work_tree.path)},
            )
        return replace(journal, resolved={**journal.resolved, pending.key: tree}, pending=None)

    def discard(self, journal: Journal | None) -> None:
        """Forget the upgrade. What the user has done by hand and is in no patch is set aside."""
        if journal:
            self._keep_edits(journal)
            for key, tree in journal.resolved.items():
                self._set_aside(key.partition(" ")[2], tree)
        remove(self.root)

    def _keep_edits(self, journal: Journal) -> None:
        if journal.pending and (edits := self.work_tree(journal.pending.project).edits()):
            self._set_aside(journal.pending.onto, edits.tree)

    def _set_aside(self, before: str, after: str) -> None:
        for git in (Git(clone_folder(project)) for project in (*TITLES, EXTERNAL)):
            if git.folder.exists() and git.resolve(f"{after}^{{tree}}"):
                file = paths.timestamped_path(paths.home().set_aside, f"upgrade-{after:.9}.patch")
                write_atomically(file, git.diff(before, after))
                log.info("Your work on a conflict is in %s", file)
                return
