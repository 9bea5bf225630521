"""Making the jax wheel from a stored one, when only modules that are packed as they are differ.

The result has the same bytes as one that setuptools builds. Any other change is left to setuptools.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path, PurePosixPath

from jaxkiln.model.plan import WheelSpec
from jaxkiln.source.contents import list_entries, read_text
from jaxkiln.store.entry import Entry
from jaxkiln.store.folder import jax_store
from jaxkiln.util.errors import KilnError
from jaxkiln.util.files import write_atomically
from jaxkiln.util.git import Git
from jaxkiln.wheels import label

_BUILD_SCRIPTS = ("setup.py", "setup.cfg", "pyproject.toml")
_VERSION_FILE = "jax/version.py"  # setup.py runs it, and rewrites it
_MAX_CANDIDATES = 4
_MAX_CHANGED = 100  # each takes two calls of git, so setuptools is faster for more


@dataclass(frozen=True)
class SimilarWheel:
    """A stored jax wheel, and the new content of the members that differ in the wanted tree."""

    file: Path
    changed: Mapping[str, bytes]

    def make(
        self, spec: WheelSpec, scratch: Path, folder: Path, info_files: Mapping[str, str]
    ) -> Path:
        """Write the new wheel into `folder`."""
        for member, content in self.changed.items():
            write_atomically(scratch / member, content)
        replacements = {member: scratch / member for member in self.changed}
        return label.relabel(self.file, spec, (), folder, replacements, info_files=info_files)


def find(clone: Git, tree: str, inputs: Mapping[str, str]) -> SimilarWheel | None:
    """Look among the most recently used jax wheels that were built with these `inputs`."""
    alike = (entry for _, entry in jax_store().entries() if entry.inputs == inputs)
    for entry in islice(alike, _MAX_CANDIDATES):
        try:
            if similar := _compare(clone, entry, tree):
                return similar
        except KilnError:  # git has pruned that wheel's tree, or the clone lacks a file of it
            continue
    return None


def _compare(clone: Git, entry: Entry, tree: str) -> SimilarWheel | None:
    if entry.tree is None:
        return None
    old, new = list_entries(clone, entry.tree), list_entries(clone, tree)
    changed = [path for path in new if old.get(path) != new[path]]
    if old.keys() != new.keys() or len(changed) > _MAX_CHANGED:
        return None
    scripts = "".join(read_text(clone, tree, name) for name in _BUILD_SCRIPTS)
    for path in changed:
        is_module = path.startswith("jax/") and path.endswith(".py") and path != _VERSION_FILE
        is_test = path.startswith("tests/") and path.endswith(".py")
        has_same_mode = old[path].split()[0] == new[path].split()[0] != "120000"  # and is no link
        if not (is_module or is_test) or not has_same_mode or PurePosixPath(path).name in scripts:
            return None
    if not (stored := jax_store().get(entry.key, ["jax"])):
        return None
    (wheel,) = stored.files
    packed, contents = label.member_names(wheel), {}
    for path in filter(packed.__contains__, changed):
        before = clone.read(entry.tree, path)
        # An empty file cannot show whether the build converts its text, such as its line endings.
        if not before or label.read_member(wheel, path) != before:
            return None
        contents[path] = clone.read(tree, path) or b""
    return SimilarWheel(wheel, contents)
