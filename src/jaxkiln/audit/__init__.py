"""Inspecting wheels without running them."""
