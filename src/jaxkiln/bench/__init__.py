"""Benchmarking a wheel set, and comparing two results."""
