"""XLA's source as Bazel would see it: at JAX's pin, with JAX's own patches on it.

Bazel applies those patches only to the archive that it downloads, not to a tree that overrides it.
"""

from dataclasses import replace
from pathlib import Path

from jaxkiln.bazel.user_rc import user_rc_text
from jaxkiln.config import paths
from jaxkiln.config.request import Request
from jaxkiln.model.checkout import Checkout, XlaArchive, XlaPin
from jaxkiln.model.findings import Finding
from jaxkiln.model.patch import Headers, PatchState
from jaxkiln.patches.apply import apply_series
from jaxkiln.patches.parse import parse_patch
from jaxkiln.patches.states import PatchContext
from jaxkiln.source import archives, clone, contents
from jaxkiln.upstream import xla_pin
from jaxkiln.util.errors import HostError, InputError, StepError
from jaxkiln.util.files import sha256_of
from jaxkiln.util.git import Git


def as_configured(checkout: Checkout, git: Git, tree: str, request: Request) -> Checkout:
    """Read the XLA pin again with the user's Bazel options, which may turn bzlmod on or off."""
    entries = contents.list_entries(git, tree)
    if checkout.project != "jax" or xla_pin.MODULE_FILE not in entries:
        return checkout
    work_tree = paths.workdir(request).source
    user_rc = "" if request.host else user_rc_text(work_tree, request.tools.bazel_startup_options)
    if not (user_rc or request.tools.bazel_options):
        return checkout
    files = {name: contents.read_text(git, tree, name) for name in xla_pin.FILES if name in entries}
    files[".bazelrc"] = f"{files.get('.bazelrc', '')}\n{user_rc}"
    return replace(
        checkout,
        xla=xla_pin.read_xla(files, request.tools.bazel_options),
        cuda_rules=xla_pin.read_cuda_rules(files, request.tools.bazel_options),
    )


def xla_archive(checkout: Checkout) -> XlaArchive:
    """The tree's XLA archive. Raises if jaxkiln cannot reproduce it for patching."""
    if checkout.xla is None or checkout.xla.has_patch_commands:
        problem = "runs shell commands to patch XLA" if checkout.xla else "has no XLA pin"
        raise InputError(
            "xla-pin-unreadable",
            f"XLA cannot be patched: this tree of JAX {checkout.version} {problem}.",
            remedy="use --native=source on a revision that pins XLA as an archive.",
        )
    return checkout.xla


def with_xla_commit(checkout: Checkout, commit: str) -> Checkout:
    """The checkout with its XLA pin changed to `commit`."""
    pinned = xla_archive(checkout)
    moved = replace(pinned, pin=XlaPin(pinned.pin.repository, commit), urls=(), strip_prefix=None)
    rules = moved if checkout.cuda_rules == pinned else checkout.cuda_rules
    return replace(checkout, xla=moved, cuda_rules=rules)


def repository_url(pin: XlaPin) -> str:
    return f"https://github.com/{pin.repository}.git"


def fetch_pinned_commit(
    git: Git, xla: XlaArchive, source: str | None, *, offline: bool
) -> str | None:
    """Get unpatched XLA into the cached clone, and return its commit.

    Returns None if that needs the network and `offline` is set.
    """
    if source:
        commit = clone.cached_commit(git, source, xla.pin.commit)
        if not commit and (clone.source_folder(source) or not offline):
            commit = clone.fetch(git, source, xla.pin.commit)
        if commit and not offline:
            clone.download_missing(git, source, commit)
        return commit
    if xla.pin.sha256 and (commit := archives.imported(git, xla.pin.sha256)):
        return commit
    try:
        file = archives.obtain(xla, offline=offline)
    except HostError as error:
        raise HostError(
            "source-unreachable",
            f"XLA's source is needed for patches/xla/. {error.message}",
            remedy="check the network and HTTPS_PROXY, or give --xla-source a clone of XLA.",
        ) from error
    return archives.import_archive(git, file, sha256_of(file), xla.strip_prefix) if file else None


def with_jax_patches(
    git: Git, commit: str, xla: XlaArchive, jax: Git, jax_tree: str
) -> tuple[str, list[Finding]]:
    """Apply JAX's XLA patches. Return the tree, and a note for each that XLA already has."""
    tree, notes = git.text("rev-parse", f"{commit}^{{tree}}"), []
    for path in xla.patches:
        if (diff := jax.read(jax_tree, path)) == b"":
            continue
        state, reason = PatchState.CONFLICT, "it is missing"
        if diff:
            tree, state, reason = _with_jax_patch(git, tree, xla, path, with_final_newline(diff))
        if state is PatchState.CONFLICT:
            raise StepError(
                "patch-conflict",
                f"JAX's own patch {path} does not apply to XLA {xla.pin.commit}: {reason}.",
                remedy="if this XLA does not need it, add a patch to patches/jax/ that takes "
                "it off JAX's list.",
            )
        if state is PatchState.ALREADY_UPSTREAM:
            notice = (
                f"XLA {xla.pin.commit:.9} already has JAX's own patch {path}, so it is skipped."
            )
            notes.append(Finding("xla-backport-skipped", "note", notice, ""))
    return tree, notes


def _with_jax_patch(
    git: Git, tree: str, xla: XlaArchive, path: str, diff: bytes
) -> tuple[str, PatchState, str]:
    if xla.urls:  # the archive that JAX pins: take the nearest match for each hunk, as Bazel does
        with git.staging(tree) as index:
            options = ("--cached", "--whitespace=nowarn", f"-p{xla.patch_strip}")
            if index.attempt("apply", *options, stdin=diff).ok:
                return index.write_tree(), PatchState.APPLIED, ""
    patch = parse_patch(Path(path), "xla", diff)
    patch = replace(patch, headers=Headers(), strip=xla.patch_strip, listed_strip=xla.patch_strip)
    given = PatchContext("", False, lambda _: False)
    done = apply_series(git, tree, [patch], given, keep_going=True)
    return done.tree, done.results[0].state, done.results[0].reason


def with_final_newline(diff: bytes) -> bytes:
    """Add a missing final newline. Bazel accepts a patch without one, but git calls it corrupt."""
    return diff if diff.endswith(b"\n") else diff + b"\n"
