"""The rules for which JAX, CUDA, cuDNN, Python, compiler and GPU go together. No I/O."""
