"""Finding, reading, applying and writing patches. git does the patching."""
