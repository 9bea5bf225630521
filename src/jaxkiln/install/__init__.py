"""Downloading, installing and removing NVIDIA's CUDA, cuDNN and driver."""
