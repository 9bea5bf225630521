"""What a script that stands for Bazel settles by itself."""

from contextlib import suppress
from pathlib import Path


def chooses_its_root(bazel: Path) -> bool:
    """conda's does, and its Bazel finds its libraries only from there."""
    with suppress(OSError), bazel.open("rb") as file:
        start = file.read(1 << 16)
        return start.startswith(b"#!") and b"--output_user_root" in start
    return False
