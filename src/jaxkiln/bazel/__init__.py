"""Finding, starting and watching Bazel, and reading its answers."""
