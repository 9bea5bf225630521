"""The frozen values that several features share. No I/O."""
