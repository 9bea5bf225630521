"""Errors, files, processes, git and HTTP. Nothing here knows about JAX."""
