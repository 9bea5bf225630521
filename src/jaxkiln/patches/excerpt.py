"""Applying a long series to only the files that it names.

git reads and writes its whole index for each patch, which would cost patches times files.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate

from jaxkiln.model.patch import Patch, PatchResult
from jaxkiln.patches.apply import ConflictError, Series, apply_series
from jaxkiln.patches.states import Circumstances
from jaxkiln.upstream.checkout import BUILD_PY
from jaxkiln.util.git import Git

_FEWEST_PATCHES = 8  # for fewer, making the excerpt costs more than it saves
_BATCH = 50
_LINK_MODE = "120000"  # a new link may lead out of the tree through any old one
_EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"


def apply_through_excerpt(
    git: Git, tree: str, patches: Sequence[Patch], given: Circumstances, *, keep_going: bool = False
) -> Series:
    """The same result as `apply_series` gives."""
    if len(patches) >= _FEWEST_PATCHES:
        named = {path for patch in patches for path in _possible_paths(patch)}
        named.add(BUILD_PY)  # which tells a checkout from a source archive
        excerpt = _with_rows(
            git, _EMPTY_TREE, _that_matter(git.names("ls-tree", "-r", tree), named)
        )
        done = _in_batches(git, excerpt, patches, given, keep_going=keep_going)
        changes = _changes(git, excerpt, done.tree)
        if changes.keys() <= named:  # or git has read a name otherwise than we have
            return replace(done, tree=_with_rows(git, tree, changes.values()))
    return apply_series(git, tree, patches, given, keep_going=keep_going)


def _in_batches(
    git: Git, tree: str, patches: Sequence[Patch], given: Circumstances, *, keep_going: bool
) -> Series:
    """An excerpt grows with its series, so each batch gets an excerpt of that in turn."""
    if len(patches) <= _BATCH:
        return apply_series(git, tree, patches, given, keep_going=keep_going)
    results: list[PatchResult] = []
    for start in range(0, len(patches), _BATCH):
        batch = patches[start : start + _BATCH]
        try:
            done = apply_through_excerpt(git, tree, batch, given, keep_going=keep_going)
        except ConflictError as error:
            raise ConflictError([*results, *error.results], given.version) from None
        tree = done.tree
        results += done.results
    return Series(tree, tuple(results))


def _possible_paths(patch: Patch) -> Iterator[str]:
    """With any number of folders dropped, since the tree decides how many."""
    for change in patch.changes:
        for strip in range(max(name.count("/") for name in change.paths(0)) + 1):
            yield from change.paths(strip)


def _that_matter(rows: Iterable[str], named: set[str]) -> Iterator[str]:
    """The named files, any that stand in their way, one to show each top folder, and all links."""
    on_the_way, tops = {step for path in named for step in _steps_to(path)}, set()
    for row in rows:
        steps = _steps_to(row.partition("\t")[2])
        is_near = steps[-1] in on_the_way or not named.isdisjoint(steps)
        if is_near or steps[0] not in tops or row.startswith(_LINK_MODE):
            tops.add(steps[0])
            yield row


def _steps_to(path: str) -> list[str]:
    return list(accumulate(path.split("/"), "{}/{}".format))


def _changes(git: Git, old: str, new: str) -> dict[str, str]:
    """For each path that differs, its row in the new tree. A mode of zero deletes it."""
    fields, rows = git.names("diff-tree", "-r", "--no-renames", old, new), {}
    for summary, path in zip(fields[::2], fields[1::2], strict=True):
        _, mode, _, content, _ = summary.split()
        rows[path] = f"{mode} {content}\t{path}"
    return rows


def _with_rows(git: Git, tree: str, rows: Iterable[str]) -> str:
    with git.staging(tree) as index:
        index.update_index(rows, "--index-info")
        return index.write_tree()
