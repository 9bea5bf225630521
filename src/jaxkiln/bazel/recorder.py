"""What runs in Bazel's place in a rehearsal: recorder.py VERSION ARGUMENT...

It is copied into the work folder, and notes each call beside itself. Standard library only.
"""

import json
import sys
from pathlib import Path

NOTES = "calls"
RC_FILE = ".jax_configure.bazelrc"  # which some versions of build.py write anew for each wheel


def main(version: str, *arguments: str) -> None:
    if arguments[:1] == ("--version",):
        print(f"bazel {version}")
    if "version" in arguments:
        print(f"Build label: {version}")
    rc = Path(RC_FILE).read_bytes().decode("latin-1") if Path(RC_FILE).exists() else None
    with Path(__file__).with_name(NOTES).open("a", encoding="utf-8") as notes:
        notes.write(json.dumps([str(Path.cwd()), rc, *arguments]) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
