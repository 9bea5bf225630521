"""Reading a tree straight from the clone."""

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

from jaxkiln.model.checkout import Checkout
from jaxkiln.model.common import MainProject
from jaxkiln.upstream import checkout, tensorflow
from jaxkiln.upstream.wheel_inputs import is_jax_wheel_input
from jaxkiln.util.git import Git
from jaxkiln.util.missing import MissingFilesError

# By clone and content id. Build files change seldom, and a bisection reads them at every step.
_TEXTS: dict[tuple[Git, str], str] = {}


@lru_cache(maxsize=8)
def list_entries(clone: Git, tree: str) -> Mapping[str, str]:
    """Each path, with its mode and content id. `tree` is an id, so the answer never changes."""
    return clone.entries(tree)


def read_text(clone: Git, tree: str, path: str) -> str:
    """Empty if the tree has no such file. Raises if the source lacked its content."""
    if (entry := list_entries(clone, tree).get(path)) is None:
        return ""
    if (clone, entry) not in _TEXTS:
        _TEXTS[clone, entry] = (clone.read(tree, path) or b"").decode(errors="replace")
    return _TEXTS[clone, entry]


@lru_cache(maxsize=8)
def read_checkout(clone: Git, tree: str, project: MainProject) -> Checkout:
    paths = list_entries(clone, tree)
    reader = tensorflow if project == "tensorflow" else checkout
    files = {name: read_text(clone, tree, name) for name in reader.FILES if name in paths}
    described: Checkout = reader.describe(files, paths)
    return described


def export(clone: Git, tree: str, folder: Path) -> None:
    """Write the tree's files for the jax wheel, with none of what builds left in a work tree."""
    lacking = clone.missing_files(tree)
    if needed := list(filter(is_jax_wheel_input, lacking)):
        raise MissingFilesError(needed, "the jax wheel")
    folder.mkdir(parents=True)
    with clone.staging(tree) as index:
        index.remove_from_index(lacking)
        index.output(f"--work-tree={folder}", "checkout-index", "--all")
