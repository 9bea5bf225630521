"""What a JAX or TensorFlow tree says about its own build, and the native key. No I/O."""
