"""Wheel files, and the output folder that holds a set of them."""
