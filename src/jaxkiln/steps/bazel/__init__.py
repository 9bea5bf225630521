"""Bazel: the right version of it, and what it says while it works."""
