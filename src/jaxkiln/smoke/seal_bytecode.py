"""A script for the venv's Python that converts its cached bytecode to hash-based .pyc files.

Python validates bytecode by the source's size and mtime, and a fresh venv changes the mtime.
Bytecode that has the source's hash instead (PEP 552) is reused whenever the text is the same.
Without this, recompiling JAX would take most of a smoke test's time.
"""

# It visits thousands of files after each smoke test, for which pathlib is too slow.
# ruff: noqa: PTH113, PTH116, PTH118, PTH123
import os
import struct
import sys
from importlib.util import MAGIC_NUMBER, source_hash

_BY_DATE, _BY_CHECKED_HASH = struct.pack("<I", 0), struct.pack("<I", 3)


def seal(cache: str, venv: str) -> None:
    ending = f".{sys.implementation.cache_tag}.pyc"
    mirror = os.path.join(cache, os.path.splitdrive(venv)[1].lstrip(os.sep))
    for folder, _, names in os.walk(mirror):
        for name in (name for name in names if name.endswith(ending)):
            source = f"{venv}{folder[len(mirror) :]}{os.sep}{name[: -len(ending)]}.py"
            with open(os.path.join(folder, name), "r+b", buffering=0) as file:
                header = file.read(16)
                if header[:8] != MAGIC_NUMBER + _BY_DATE or not os.path.isfile(source):
                    continue
                status = os.stat(source)
                if header[8:] == struct.pack("<II", int(status.st_mtime) % 2**32, status.st_size):
                    with open(source, "rb") as text:
                        file.seek(4)
                        file.write(_BY_CHECKED_HASH + source_hash(text.read()))


if __name__ == "__main__":
    seal(sys.argv[1], sys.prefix)
