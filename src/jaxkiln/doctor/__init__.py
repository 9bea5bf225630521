"""Checking a host, and listing the CUDA and cuDNN versions that work."""
