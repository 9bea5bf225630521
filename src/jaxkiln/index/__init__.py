"""Downloading from the user's package indexes."""
