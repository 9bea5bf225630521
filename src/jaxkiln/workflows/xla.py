"""XLA's source as Bazel would see it: at JAX's pin, with JAX's own patches on it.

Bazel applies those patches only to the archive that it downloads, not to a tree that overrides it.
"""

from pathlib import Path

from jaxkiln.base import paths
from jaxkiln.base.download import download, local_path
from jaxkiln.base.errors import HostError, InputError, StepError
from jaxkiln.base.git import Git
from jaxkiln.base.model import Checkout, XlaArchive
from jaxkiln.steps.patching.apply import apply_exactly
from jaxkiln.steps.source import archive, clone


def xla_archive(checkout: Checkout) -> XlaArchive:
    if checkout.xla is None or checkout.xla.has_patch_commands:
        problem = "runs shell commands to patch XLA" if checkout.xla else "has no XLA pin"
        raise InputError(
            "xla-pin-unreadable",
            f"XLA cannot be patched: this tree of JAX {checkout.version} {problem}.",
            remedy="use --native=source on a revision that pins XLA as an archive.",
        )
    return checkout.xla


def pinned_commit(git: Git, xla: XlaArchive, source: str | None, *, offline: bool) -> str | None:
    """The unpatched commit in our clone of XLA. None if that would need the network."""
    if source:
        if commit := clone.cached_commit(git, source, xla.pin.commit):
            return commit
        is_near = clone.source_folder(source) or not offline
        return clone.fetch(git, source, xla.pin.commit) if is_near else None
    if xla.pin.sha256 and (commit := archive.imported(git, xla.pin.sha256)):
        return commit
    usual = f"https://github.com/{xla.pin.repository}/archive/{xla.pin.commit}.tar.gz"
    # Mirrors come first in upstream's list, and often lack the file.
    urls = [url for url in reversed(xla.urls or (usual,)) if local_path(url) or not offline]
    if not urls:
        return None
    file = paths.stamped("downloads", "xla.tar.gz")
    try:
        sha256 = _download(urls, file, xla.pin.sha256)
        prefix = (xla.strip_prefix or "") if xla.urls else None
        return archive.import_archive(git, file, sha256, prefix)
    finally:
        file.unlink(missing_ok=True)


def with_jax_patches(git: Git, commit: str, xla: XlaArchive, jax: Git, jax_tree: str) -> str:
    tree = git.text("rev-parse", f"{commit}^{{tree}}")
    for path in xla.patches:
        diff = jax.read(jax_tree, path)
        patched = tree if diff == b"" else diff and apply_exactly(git, tree, diff)
        if not patched:
            raise StepError(
                "patch-conflict",
                f"JAX's own patch {path} is missing, or does not apply to XLA {xla.pin.commit}.",
                remedy="if one of your patches moves the XLA pin, let it drop that patch too.",
            )
        tree = patched
    return tree


def _download(urls: list[str], file: Path, sha256: str | None) -> str:
    failures = []
    for url in urls:
        try:
            return download(url, file, sha256=sha256)
        except HostError as error:
            failures.append(error.message)
    raise HostError(
        "source-unreachable",
        f"XLA's source is needed for patches/xla/. {failures[0]}",
        remedy="check the network and HTTPS_PROXY, or give --xla-source a clone of XLA.",
    )
