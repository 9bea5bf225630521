"""Spoil each shared library of the published jaxlib and CUDA wheels in turn: verify must name it.

Linux only. It needs no GPU.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import zipfile
from itertools import cycle
from pathlib import Path

from tests.speed._race import BIN, run
from tests.speed._spoiled import cut_short, garbage, spoil, undefined_symbol

DAMAGES = (undefined_symbol, garbage, undefined_symbol, cut_short)


def libraries(folder: Path, pattern: str) -> list[str]:
    found = []
    for file in sorted(folder.glob(pattern)):
        with zipfile.ZipFile(file) as wheel:
            found += [name for name in wheel.namelist() if name.endswith(".so")]
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a part of the libraries' paths")
    only = parser.parse_args().only
    missed = tried = 0
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ.setdefault("JAXKILN_HOME", str(folder / "home"))
        os.environ["UV_CACHE_DIR"] = str(folder / "uv")  # which would keep every spoiled wheel
        (folder / "patches").mkdir()
        for options, pattern in ((["--cuda=12.8.0"], "jax_cuda*.whl"), ([], "jaxlib-*.whl")):
            run(folder, BIN / "jaxkiln", "build", "--profile=quick", "--out=sound", *options)
            run(folder, BIN / "jaxkiln", "verify", "--wheels=sound")
            chosen = [
                library for library in libraries(folder / "sound", pattern) if only in library
            ]
            for library, damage in zip(chosen, cycle(DAMAGES)):
                spoil(folder / "sound", folder / "spoiled", {library: damage})
                argv = (BIN / "jaxkiln", "verify", "--wheels=spoiled", "--json")
                done = subprocess.run(argv, cwd=folder, capture_output=True)
                error = json.loads(done.stdout).get("error", {})
                is_named = f"{library} does not load" in error.get("message", "")
                outcome = "named" if done.returncode == 1 and is_named else f"MISSED {error}"
                print(f"{library}, {damage.__name__}: {outcome}", flush=True)
                tried, missed = tried + 1, missed + (outcome != "named")
                package = "jax-cuda12-pjrt" if "xla_cuda" in library else library.partition("/")[0]
                run(folder, BIN / "uv", "cache", "clean", package)
    print(f"{tried - missed} of {tried} libraries were named; the target is all")
    return int(bool(missed) or not tried)


if __name__ == "__main__":
    sys.exit(main())
