"""What a set's patches did to its installed files, and a copy of those files without them."""

import re
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from jaxkiln.model.manifest import Manifest
from jaxkiln.model.patch import Patch, PatchResult, PatchState, shown
from jaxkiln.patches.parse import parse_patch
from jaxkiln.smoke.loader import Contents, module_name
from jaxkiln.upstream.members import member_for
from jaxkiln.util.files import empty_folder, link_or_copy
from jaxkiln.util.git import Git

_PACKAGES = ("jax/", "jaxlib/", "jax_plugins/")
_REWRITTEN = "jax/version.py"  # by the build, so a patch to it does not reverse


@dataclass(frozen=True)
class Patched:
    manifest: Manifest
    contents: Contents

    @property
    def applied(self) -> list[PatchResult]:
        return [patch for patch in self.manifest.patches if patch.state is PatchState.APPLIED]

    @cached_property
    def files(self) -> dict[str, list[str]]:
        """The patches of each file that is installed, or is a module that they have removed."""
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

    def removers(self, error: str) -> list[str]:
        """The patches that take the name which an error misses out of compiled code."""
        missed = re.search(r"(?:attribute '|import name '|module named 'jax[\w.]*\.)(\w+)'", error)
        if not missed:
            return []
        word = re.compile(rf"\b{missed[1]}\b".encode())
        return [
            result.label
            for result, patch in self._texts()
            for change in (patch.changes if patch else ())
            if patch and self._is_compiled(patch, change.paths(patch.strip)[-1])
            for hunk in change.hunks
            if sum(map(bool, map(word.search, hunk.before)))
            > sum(map(bool, map(word.search, hunk.after)))
        ]

    def undo(self, site: Path, overlay: Path) -> bool:
        """Fill `overlay` with the patched packages as they were before. False if that fails."""
        empty_folder(overlay)
        for package in {file.partition("/")[0] for file in self.files}:
            if (site / package).is_dir():  # git replaces a file, and never writes into a link
                shutil.copytree(site / package, overlay / package, copy_function=_link)
        paths = {path for patch in self.applied for path in patch.files}
        members = {path: member_for(path, self.contents.files) or path for path in paths}
        moved = {path: member for path, member in members.items() if path != member}
        moved = {path: member for path, member in moved.items() if (overlay / member).exists()}
        for path, member in moved.items():
            link_or_copy(overlay / member, overlay / path)
        for result, patch in reversed(list(self._texts())):
            is_relevant = any(result.label in patches for patches in self.files.values())
            if is_relevant and not (patch and _reverse(patch, overlay)):
                return False
        for path, member in moved.items():
            (overlay / member).unlink()
            if (overlay / path).exists():
                (overlay / path).rename(overlay / member)
        return True

    def _is_compiled(self, patch: Patch, path: str) -> bool:
        return patch.project == "xla" or (path.startswith(_PACKAGES[1:]) and path not in self.files)

    def _texts(self) -> Iterator[tuple[PatchResult, Patch | None]]:
        """A published manifest has no texts."""
        for result in self.applied:
            namesakes = (
                parse_patch(Path(file.path), result.project, file.text.encode("latin-1"))
                for file in self.manifest.series or ()
                if shown(Path(file.path).name) == result.name
            )
            placed = (replace(patch, strip=strip) for patch in namesakes for strip in range(16))
            yield result, next((patch for patch in placed if patch.files == result.files), None)


def _link(source: str, target: str) -> None:
    link_or_copy(Path(source), Path(target))


def _reverse(patch: Patch, folder: Path) -> bool:
    """Only its changes to the files that are in the wheels, or were."""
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
