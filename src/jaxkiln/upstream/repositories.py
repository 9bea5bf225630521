"""The names of Bazel's external repositories, and which files can change what they hold."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from jaxkiln.model.patch import Patch
from jaxkiln.upstream import members
from jaxkiln.upstream.xla_pin import calls_in

_BOUNDARY_FILES = {"WORKSPACE", "WORKSPACE.bazel", "MODULE.bazel"}


def short_name(canonical: str) -> str:
    """The name that a repository was declared with.

    With bzlmod, the folder of a module is `abseil-cpp+`, and that of an extension's repository is
    `xla++third_party+gloo`. Bazel 7 writes ~ for +, and early versions add the module's version.
    """
    parts = re.split("[+~]", canonical)
    return parts[0] if len(parts) <= 2 else parts[-1]


def names_of(fetched: Collection[str], module_files: Sequence[str]) -> dict[str, list[str]]:
    """Map each name that a user may know a repository by to the canonical names that it fits.

    `module_files` are the texts of the MODULE.bazel files, the main one first. Where two give one
    apparent name to different repositories, the first wins.
    """
    declared: dict[str, list[str]] = {}
    for canonical in sorted(fetched):
        declared.setdefault(short_name(canonical), []).append(canonical)
    apparent: dict[str, list[str]] = {}
    for alias, name in (pair for text in module_files for pair in _aliases(text)):
        if name in declared:
            apparent.setdefault(alias, declared[name])
    return {canonical: [canonical] for canonical in fetched} | declared | apparent


def _aliases(module_file: str) -> Iterator[tuple[str, str]]:
    for function, given in calls_in(module_file):
        if function == "use_repo":
            yield from given.items()
        elif function in ("bazel_dep", "module") and "name" in given:
            yield given.get("repo_name", given["name"]), given["name"]


def is_only_compiled(path: str) -> bool:
    """Whether a file of JAX, XLA or TensorFlow is plain source, which declares no repository.

    A header under third_party/ is not: a repository rule may link it into its repository.
    """
    is_source = path.endswith((*members.COMPILED, ".py")) and "third_party/" not in path
    return is_source and path.startswith(("jaxlib/", "jax_plugins/", "xla/", "tensorflow/"))


def may_declare(patch: Patch, name: str) -> bool:
    """Whether the patch changes a .bzl file or a patch, and mentions the repository `name`."""
    changes = patch.only(lambda path: path.endswith((".bzl", ".patch"))).changes
    word = name.removeprefix("com_google_").removesuffix("_archive").lower().encode()
    return any(word in change.text.lower() for change in changes)


def why_unread(changed: Iterable[str], entries: Mapping[str, str]) -> str | None:
    """Why Bazel would ignore a patch's changes to a repository with those files, if it would."""
    paths = list(changed)
    for path in paths:
        if path.rpartition("/")[2] == "BUILD" and path in entries and f"{path}.bazel" in entries:
            return f"it changes {path}, and Bazel reads {path}.bazel in its place"
    if paths and _BOUNDARY_FILES.issuperset(paths):
        return f"it changes only {paths[0]}, and Bazel has resolved the dependencies by then"
    return None
