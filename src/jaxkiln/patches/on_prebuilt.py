"""Preparing the tree that a series is applied to when the native wheels are prebuilt.

Python files that are packed in those wheels are patched in the version that the wheels have. A
source archive lacks these files, and a later commit's version may need native code that the wheels
do not have.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate

from jaxkiln.compat.choose import choose_python
from jaxkiln.config.request import Request
from jaxkiln.host.python import identify, running_python
from jaxkiln.model.patch import Patch
from jaxkiln.model.versions import numbers
from jaxkiln.patches.states import PatchContext, fits_partial_build, is_for, native_paths
from jaxkiln.source import clone, contents, prebuilt, revision
from jaxkiln.source.pinning import Pinned
from jaxkiln.store.entry import BaseSet, PackedFile
from jaxkiln.upstream import members
from jaxkiln.util.git import Git
from jaxkiln.wheels import label


class WheelsNotDownloadedError(Exception):
    """The series needs files from the published wheels, which cannot be downloaded offline."""


def starting_point(
    request: Request, pinned: Pinned, series: Sequence[Patch], given: PatchContext, offline: bool
) -> tuple[str, PatchContext]:
    """The tree to apply the series to, and `given` completed with facts about the wheels."""
    git, version, is_archive = pinned.git, given.version, pinned.lock.archive is not None
    active = [patch for patch in series if is_for(patch, version) and not patch.headers.build_fix]
    if not (native_patches := [patch for patch in active if native_paths(patch, version)]):
        return pinned.base, given
    if fits_partial_build(series, version) and not request.gpu.rocm:
        at_release = is_archive or pinned.base == prebuilt.release_commit(
            pinned, version, offline=offline
        )
        given = replace(given, partial_would_do=at_release)
    paths = {
        path for patch in native_patches if patch.project == "jax" for path in _path_suffixes(patch)
    }
    paths = set(filter(members.is_packed_python, paths))
    if not (paths or (not is_archive and any(patch.headers.upstream for patch in native_patches))):
        return pinned.base, given

    names, base = _published_wheels(request, pinned, offline=offline)
    if not is_archive:
        commit = base.record.commit
        has = partial(clone.is_ancestor, git, commit=commit) if commit else lambda _: False
        release = git.resolve(f"{commit}^{{commit}}") if commit else None
        given = replace(given, release_has_commit=has, release=release)
    if not base.files:
        if is_archive:
            raise WheelsNotDownloadedError
        return pinned.base, given
    packed = prebuilt.packed_files(sorted(paths), names, base.files)
    wheels = dict(zip(names, base.files, strict=True))
    texts = {file: label.read_member(wheels[file.wheel], file.member) for file in packed}
    return _with_files(git, pinned.base, texts), replace(given, packed=[f.path for f in packed])


def _path_suffixes(patch: Patch) -> set[str]:
    """The patch's paths at every -p level, since the right level depends on the tree."""
    names = (name.split("/")[::-1] for change in patch.changes for name in change.paths(0))
    return {path for parts in names for path in accumulate(parts, "{1}/{0}".format)}


def _published_wheels(
    request: Request, pinned: Pinned, *, offline: bool
) -> tuple[list[str], BaseSet]:
    """The names of the native packages that the build needs, and their published wheels."""
    checkout = revision.as_built(request, contents.read_checkout(pinned.git, pinned.base, "jax"))
    asked = identify(request.tools.python) if request.tools.python else None
    python = choose_python(asked, running_python(), checkout)[0]
    names = ["jaxlib"]
    if request.gpu.cuda:
        names += [f"jax-cuda{numbers(request.gpu.cuda)[0]}-{part}" for part in ("plugin", "pjrt")]
    return names, prebuilt.published_base(request, pinned, names, python, offline=offline)


def _with_files(git: Git, commit: str, texts: dict[PackedFile, bytes]) -> str:
    """The tree of `commit`, with those files added or replaced."""
    entries, rows = contents.list_entries(git, commit), []
    for file, text in texts.items():
        blob = git.output("hash-object", "-w", "--stdin", stdin=text).decode().strip()
        rows.append(f"{entries.get(file.path, '100644').split()[0]} {blob}\t{file.path}")
    with git.staging(commit) as index:
        index.update_index(rows, "--index-info")
        return index.write_tree()
