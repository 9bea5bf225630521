"""The miniature upstream: a small git repository in the shape of JAX's, made at test time.

files/ is its tree, eras/ holds one build/build.py for each era, and xla/ is its XLA. The build
scripts have upstream's flags and upstream's traps, and they drive real Bazel and real compilers.
"""

from tests.miniature.history import Upstream, git, make_upstream

__all__ = ["Upstream", "git", "make_upstream"]
