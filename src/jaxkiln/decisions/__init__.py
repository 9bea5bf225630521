"""Pure functions from facts to choices. Nothing here reads a file or starts a process."""
