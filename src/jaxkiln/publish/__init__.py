"""Testing a wheel set and adding it to a package index."""
