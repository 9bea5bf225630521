"""The local and the shared store of native wheels, and cleaning up."""
