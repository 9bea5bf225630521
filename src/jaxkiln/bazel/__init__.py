"""Finding, starting and watching Bazel, and parsing its output."""
