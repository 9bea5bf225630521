"""A fake Bazel that records its calls. Usage: recorder.py VERSION ARGUMENT...

It is copied into the work folder and appends each call to a file next to itself. It may import only
the standard library.
"""

import json
import sys
from pathlib import Path

CALLS_FILE = "calls"
RC_FILE = ".jax_configure.bazelrc"  # some versions of build.py rewrite it for each wheel


def main(version: str, *arguments: str) -> None:
    if arguments[:1] == ("--version",):
        print(f"bazel {version}")
    if "version" in arguments:
        print(f"Build label: {version}")
    rc = Path(RC_FILE).read_bytes().decode("latin-1") if Path(RC_FILE).exists() else None
    with Path(__file__).with_name(CALLS_FILE).open("a", encoding="utf-8") as calls:
        calls.write(json.dumps([str(Path.cwd()), rc, *arguments]) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
