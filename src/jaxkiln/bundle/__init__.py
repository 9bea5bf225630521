"""One file with everything that a build needs on an offline host."""
