"""Testing a wheel set in a fresh venv: the smoke test, JAX's own tests and the user's."""
