"""Pinning a ref, and keeping its source in a cached clone and in work trees."""
