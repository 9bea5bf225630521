"""Testing a wheel set and adding it to a static package index."""
