"""The user's package index: where it is, and files from it."""
