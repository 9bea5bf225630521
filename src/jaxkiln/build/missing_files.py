"""The files that a partial clone lacks, and whether a build needs them."""

from jaxkiln.model.common import Finding
from jaxkiln.patches.trees import Patched
from jaxkiln.upstream.native import is_native
from jaxkiln.upstream.wheel_inputs import is_jax_wheel_input
from jaxkiln.util import missing


def check(patched: Patched, *, compiles: bool) -> list[Finding]:
    """Raise if the build reads a missing file, and note the others. `compiles`: Bazel will run."""
    checkout = patched.checkout
    lacking = list(patched.main.git.missing_files(patched.main.record.tree))
    xla = patched.trees.get("xla")
    in_xla = [f"XLA's {path}" for path in xla.git.missing_files(xla.record.tree)] if xla else []

    if checkout.project == "jax" and (needed := list(filter(is_jax_wheel_input, lacking))):
        raise missing.MissingFilesError(needed, "the jax wheel")
    if compiles and (needed := [path for path in lacking if is_native(path, checkout)] + in_xla):
        raise missing.MissingFilesError(needed, "the compile")
    if not (lacking or in_xla):
        return []
    notice = f"The source lacks {missing.listed(lacking + in_xla)}, which this build does not read."
    return [Finding(missing.CAUSE, "note", notice, "nothing is needed for this build.")]
