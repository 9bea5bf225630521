"""Proving a wheel set: a fresh venv, and the checks that run in it."""
