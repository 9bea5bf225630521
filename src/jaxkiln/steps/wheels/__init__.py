"""Wheel files: picking them out, labelling them and putting a set in place."""
