"""A script for the venv's Python that converts its cached bytecode to hash-based .pyc files.

Python validates bytecode by the source's size and mtime, and a fresh venv changes the mtime.
Bytecode that has the source's hash instead (PEP 552) is reused whenever the text is the same.
Without this, recompiling JAX would take most of a smoke test's time.
"""

import importlib.util
import struct
import sys
from pathlib import Path

_BY_DATE, _BY_CHECKED_HASH = struct.pack("<I", 0), struct.pack("<I", 3)


def seal(cache: Path, venv: Path) -> None:
    root = Path(venv.anchor)
    for cached in (cache / venv.relative_to(root)).rglob(f"*.{sys.implementation.cache_tag}.pyc"):
        source = root / cached.relative_to(cache).with_suffix("").with_suffix(".py")
        with cached.open("r+b") as file:
            header = file.read(16)
            if header[:8] != importlib.util.MAGIC_NUMBER + _BY_DATE or not source.is_file():
                continue
            status = source.stat()
            if header[8:] == struct.pack("<II", int(status.st_mtime) % 2**32, status.st_size):
                file.seek(4)
                file.write(_BY_CHECKED_HASH + importlib.util.source_hash(source.read_bytes()))


if __name__ == "__main__":
    seal(Path(sys.argv[1]), Path(sys.prefix))
