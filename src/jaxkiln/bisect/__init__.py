"""Finding the first bad commit of JAX, and of XLA if that commit moves the pin."""
