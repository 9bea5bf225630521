"""`nox -s upstream`: checking jaxkiln against each release in a clone of JAX."""
