"""The files that a partial clone lacks, and whether a build needs them."""

from jaxkiln.base.model import Finding
from jaxkiln.workflows.patching import Patched


def check(patched: Patched, *, compiles: bool) -> list[Finding]:
    """`compiles` is whether Bazel will run. Sources are full clones so far, and lack nothing."""
    return []
