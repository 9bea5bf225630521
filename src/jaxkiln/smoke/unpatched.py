"""What a set's patches did to its installed files, and a copy of those files without them."""

import re
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from jaxkiln.model.kinds import is_dependency
from jaxkiln.model.manifest import Manifest
from jaxkiln.model.patch import Patch, PatchResult, PatchState, escape_controls
from jaxkiln.patches.parse import parse_patch
from jaxkiln.smoke.loader import Contents, module_name
from jaxkiln.upstream.members import member_for
from jaxkiln.util.files import empty_folder, link_or_copy
from jaxkiln.util.git import Git

_PACKAGES = ("jax/", "jaxlib/", "jax_plugins/")
_REWRITTEN = "jax/version.py"  # the build rewrites it, so a patch to it cannot be reversed


@dataclass(frozen=True)
class PatchedFiles:
    """Relates a set's applied patches to its installed files."""

    manifest: Manifest
    contents: Contents

    @property
    def applied(self) -> list[PatchResult]:
        return [patch for patch in self.manifest.patches if patch.state is PatchState.APPLIED]

    @cached_property
    def files(self) -> dict[str, list[str]]:
        """The labels of the patches that changed each installed file or removed module."""
        found: dict[str, list[str]] = {}
        for patch in self.applied:
            for path in patch.files if patch.project == "jax" else ():
                member = member_for(path, self.contents.files)
                if member or (path.startswith(_PACKAGES) and path.endswith(".py")):
                    found.setdefault(member or path, []).append(patch.label)
        return found

    def involved(self, files: Sequence[str], error: str) -> dict[str, list[str]]:
        """The patched files that are in a traceback, or whose module the error names."""
        return {
            file: patches
            for file, patches in self.files.items()
            if file in files or f"'{module_name(file)}'" in error or file in error
        }

    def patches_removing_name(self, error: str) -> list[str]:
        """The patches that remove, from compiled code, the name that `error` reports as missing."""
        missed = re.search(r"(?:attribute '|import name '|module named 'jax[\w.]*\.)(\w+)'", error)
        if not missed:
            return []
        word = re.compile(rf"\b{missed[1]}\b".encode())
        return [
            result.label
            for result, patch in self._parsed_patches()
            for change in (patch.changes if patch else ())
            if patch and self._is_compiled(patch, change.paths(patch.strip)[-1])
            for hunk in change.hunks
            if sum(map(bool, map(word.search, hunk.before)))
            > sum(map(bool, map(word.search, hunk.after)))
        ]

    @property
    def packages(self) -> set[str]:
        return {file.partition("/")[0] for file in self.files}

    def undo(self, site: Path, overlay: Path) -> bool:
        """Put the patched files into `overlay` as they were before. False if that fails."""
        empty_folder(overlay)
        for file in self.files:
            if (site / file).is_file():
                (overlay / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(site / file, overlay / file)
        paths = {path for patch in self.applied for path in patch.files}
        members = {path: member_for(path, self.contents.files) or path for path in paths}
        moved = {path: member for path, member in members.items() if path != member}
        moved = {path: member for path, member in moved.items() if (overlay / member).exists()}
        for path, member in moved.items():
            link_or_copy(overlay / member, overlay / path)
        for result, patch in reversed(list(self._parsed_patches())):
            is_relevant = any(result.label in patches for patches in self.files.values())
            if is_relevant and not (patch and _reverse(patch, overlay)):
                return False
        for path, member in moved.items():
            (overlay / member).unlink()
            if (overlay / path).exists():
                (overlay / path).rename(overlay / member)
        return True

    def complete(self, site: Path, overlay: Path) -> None:
        """After `undo`, add the patched packages' other files, so that they can be imported."""
        for package in self.packages:
            for file in (site / package).rglob("*"):
                name = file.relative_to(site).as_posix()
                if name not in self.files and file.is_file() and not (overlay / name).exists():
                    link_or_copy(file, overlay / name)

    def _is_compiled(self, patch: Patch, path: str) -> bool:
        is_unpacked = path.startswith(_PACKAGES[1:]) and path not in self.files
        return is_dependency(patch.project) or is_unpacked

    def _parsed_patches(self) -> Iterator[tuple[PatchResult, Patch | None]]:
        """Each applied patch with its parsed diff, or with None: a published manifest has none."""
        for result in self.applied:
            same_name = (
                parse_patch(Path(file.path), result.project, file.text.encode("latin-1"))
                for file in self.manifest.series or ()
                if escape_controls(Path(file.path).name) == result.name
            )
            candidates = (replace(patch, strip=strip) for patch in same_name for strip in range(16))
            yield result, next((patch for patch in candidates if patch.files == result.files), None)


def _reverse(patch: Patch, folder: Path) -> bool:
    """Undo the patch's changes to files that are or were in the wheels. False if that fails."""
    options = ("--reverse", "--whitespace=nowarn", "--unidiff-zero", f"-p{patch.strip}")
    for commit in reversed(patch.commits):
        diff = b"".join(
            change.text
            for change in commit
            if (path := change.paths(patch.strip)[-1]) != _REWRITTEN
            and ((folder / path).exists() if change.new else path.startswith(_PACKAGES))
        )
        if diff and not Git(folder).attempt("apply", *options, stdin=diff).ok:
            return False
    return True
