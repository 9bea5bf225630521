"""The order in which steps run for each task."""
