"""Carrying each patch of a series from the old pin to the new one. No file changes here."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from jaxkiln.model.kinds import is_dependency
from jaxkiln.model.patch import Conflict, Patch, PatchState
from jaxkiln.patches import rebase
from jaxkiln.patches.apply import apply_series
from jaxkiln.patches.merge import merge_trees
from jaxkiln.patches.rewrite import split_for_tree, with_new_diff
from jaxkiln.patches.states import PatchContext
from jaxkiln.patches.trees import Patched, Tree, patch_context
from jaxkiln.patches.unpackaged import changes_no_wheel
from jaxkiln.util.git import Git


@dataclass(frozen=True)
class Carried:
    """What becomes of one patch at the new pin."""

    patch: Patch
    state: PatchState
    reason: str
    content: bytes | None = None  # its new text, if it had to be rebased
    is_evident: bool = True  # False if a plain build could not tell that upstream has it
    conflicts: tuple[Conflict, ...] = ()
    onto: str = ""  # for a conflict: the new tree with the patches before this one
    marked: str | None = None  # and that tree with conflict markers, if a merge could be tried

    @property
    def key(self) -> str:
        return resolution_key(self.patch, self.onto)


def resolution_key(patch: Patch, onto: str) -> str:
    return f"{patch.sha256} {onto}"


def carry(
    old: Patched | None,
    new: Patched,
    resolved: Mapping[str, str],
    has_commit: Callable[[str], bool],
) -> Iterator[Carried]:
    """`resolved` maps each conflict that the user has resolved to the tree that they left.

    `has_commit` tells whether the new pin of JAX contains a commit.
    """
    for patch, result in zip(new.series, new.results, strict=True):
        if patch.project not in new.trees:  # it is not fetched if no patch is for this version
            yield Carried(patch, result.state, result.reason)
    for project, target in new.trees.items():
        patches = [patch for patch in new.series if patch.project == project]
        old_trees = _steps(old.trees[project], patches) if old and project in old.trees else {}
        context = _context(target)
        with_history = (
            context if is_dependency(project) else replace(context, has_commit=has_commit)
        )
        tree = target.git.text("rev-parse", f"{target.record.start}^{{tree}}")
        for patch in patches:
            mover = _Move(target.git, tree, patch, context)
            if after := resolved.get(resolution_key(patch, tree)):
                carried, tree = mover.to(after, "resolved by hand")
            else:
                carried, tree = mover.attempt(old_trees.get(patch.path), with_history)
            yield carried


def _context(tree: Tree) -> PatchContext:
    record = tree.record
    return patch_context(tree.git, record.base, record.version, prebuilt=record.prebuilt)


def _steps(old: Tree, patches: list[Patch]) -> dict[Path, tuple[str, str]]:
    """For each patch that applies at the old pin, the tree before it and the tree after it."""
    steps, tree, context = {}, old.record.start, _context(old)
    for patch in patches:
        done = apply_series(old.git, tree, [patch], context, keep_going=True)
        if done.results[0].state is PatchState.APPLIED:
            steps[patch.path] = (tree, done.tree)
        tree = done.tree
    return steps


@dataclass(frozen=True)
class _Move:
    """Moving one patch onto `tree`. The methods return the result, and the tree with the patch."""

    git: Git
    tree: str
    patch: Patch
    context: PatchContext

    def attempt(
        self, old_trees: tuple[str, str] | None, with_history: PatchContext
    ) -> tuple[Carried, str]:
        git, tree, patch = self.git, self.tree, self.patch
        exact = replace(self.context, sees_other_forms=False)
        done = apply_series(git, tree, [patch], exact, keep_going=True)
        if (result := done.results[0]).state is not PatchState.CONFLICT:
            return Carried(patch, result.state, result.reason), done.tree
        lenient = apply_series(git, tree, [patch], with_history, keep_going=True).results[0]
        if lenient.state is PatchState.ALREADY_UPSTREAM:
            return Carried(patch, lenient.state, lenient.reason, is_evident=False), tree

        conflict = Carried(patch, result.state, "", conflicts=result.conflicts, onto=tree)
        if old_trees:
            merged = merge_trees(git, *old_trees, tree, is_optional=self._is_optional)
            if merged.conflicts:
                return replace(conflict, conflicts=merged.conflicts, marked=merged.tree), tree
            left_out = "".join(f"; {path} is left out" for path in merged.left_out)
            return self.to(merged.tree, f"merged three ways{left_out}")
        if rebased := rebase.rebase(git, tree, split_for_tree(git, patch, tree, self.context)[0]):
            return self.to(*rebased)
        return conflict, tree

    def to(self, after: str, how: str) -> tuple[Carried, str]:
        if after == self.tree:
            reason = f"nothing is left of it ({how})"
            return Carried(self.patch, PatchState.ALREADY_UPSTREAM, reason, is_evident=False), after
        kept, set_aside = split_for_tree(self.git, self.patch, self.tree, self.context)
        content = with_new_diff(self.git, kept, self.tree, after, set_aside)
        return Carried(self.patch, PatchState.APPLIED, how, content), after

    def _is_optional(self, path: str) -> bool:
        """The changelog conflicts at every release, and no build or test reads it."""
        is_prose = path.endswith((".md", ".rst"))
        return (
            is_prose
            and self.patch.project == "jax"
            and changes_no_wheel(path, self.context.version)
        )
