"""tables.update: adding new releases of JAX, TensorFlow, CUDA and cuDNN to configs/data/."""
