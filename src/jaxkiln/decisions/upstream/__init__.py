"""Checks of jaxkiln against a JAX tree, for `nox -s upstream`.

They read the tree in their own way, and share no parser with the code that they check.
"""
