"""What a build from source costs beyond build.py, on the miniature, also grown to JAX's size.

It needs the tests' tools: run `./kiln test --rig` once first.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

from tests.speed._race import BIN, race, run

FILES = 2000
BUILD = ("build", "--compute=8.6", "--jobs=2")


def large_source(scratch: Path) -> Path:
    """At JAX 0.4.35's era, with 2,000 more files and 20 MB; a third of them go into the wheel."""
    upstream = import_module("tests.miniature")
    source = upstream.make_upstream(scratch)
    upstream.git(source.path, "checkout", "--quiet", "-b", "large", source.commits["the-fix"])
    upstream.git(source.path, "branch", "small")
    folders = ("jax", "tests", "docs")
    text = "".join(f"def function_{n}(x):\n    return x * {n} + {{0}}\n" for n in range(250))
    source.commit({f"{folders[n % 3]}/module_{n}.py": text.format(n) for n in range(FILES)})
    return Path(source.path)


def cold(scratch: Path, rounds: int) -> tuple[float, float]:
    """Each side starts with its source checked out, and with nothing compiled or cached."""
    times: tuple[list[float], list[float]] = ([], [])
    for _ in range(rounds + 1):
        for side, seconds in enumerate(times):
            shutil.rmtree(scratch / "home", ignore_errors=True)
            run(scratch, BIN / "jaxkiln", "patch")
            seconds.append(timed(by_hand(scratch) if side else lambda: build(scratch)))
    return statistics.median(times[0][1:]), statistics.median(times[1][1:])


def build(scratch: Path) -> None:
    run(scratch, BIN / "jaxkiln", *BUILD)


def by_hand(scratch: Path) -> Callable[[], object]:
    """The planned build.py command, less jaxkiln's caches."""
    argv = [str(BIN / "jaxkiln"), *BUILD, "--dry-run", "--json"]
    commands = json.loads(subprocess.check_output(argv, cwd=scratch, stderr=subprocess.DEVNULL))
    command = next(c for c in commands["commands"] if "build/build.py" in c["argv"])
    words = [word for word in command["argv"] if "_cache=" not in word]
    return lambda: run(Path(command["cwd"]), "env", "JAX_RELEASE=1", *words)


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def warm(scratch: Path, rounds: int) -> tuple[float, float]:
    def with_a_new_patch(number: int) -> None:
        text = f"--- /dev/null\n+++ b/jax/round.py\n@@ -0,0 +1 @@\n+ROUND = {number}\n"
        (scratch / "patches/round.patch").write_text(text)
        build(scratch)

    build(scratch)
    return race(rounds, with_a_new_patch, lambda _: build(scratch))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds, rig = parser.parse_args().rounds, import_module("tests.rig")
    with tempfile.TemporaryDirectory(prefix="jaxkiln-speed-") as folder:
        scratch = Path(folder)
        (scratch / "patches").mkdir()
        os.environ |= {
            "JAXKILN_HOME": str(scratch / "home"),
            "JAXKILN_SOURCE": str(large_source(scratch)),
            "JAXKILN_REF": "small",
            "PATH": f"{rig.LAUNCHERS}:{rig.COMPILERS}/bin:{os.environ['PATH']}",
        }
        ours, plain = cold(scratch, rounds)
        os.environ["JAXKILN_REF"] = "large"
        large, plain_large = cold(scratch, rounds)
        changed, repeated = warm(scratch, rounds * 2)
    allowed = 1 + 1.02 * plain
    print(f"cold build: {ours:.1f} s, build.py by hand {plain:.1f} s")
    print(f"  {ours / plain:.2f} times as long; the target is at most {allowed / plain:.2f}")
    print(f"  with {FILES} more files to pack: {large:.1f} s, by hand {plain_large:.1f} s")
    print(f"repeated build: {repeated:.2f} s; the target is under 1")
    print(f"Python-only change: {changed:.2f} s; the target is under 5")
    return int(ours > allowed or repeated >= 1 or changed >= 5)


if __name__ == "__main__":
    sys.exit(main())
