"""diagnose on huge logs: its peak memory, and its time as a ratio within one run.

Each log is made as it is read, through a pipe, so the disk plays no part. POSIX only.
"""

import argparse
import os
import random
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass

MB = 1_000_000
MOST_MEGABYTES = 150
MOST_GROWTH = 1.5
READER = "from jaxkiln.diagnose.examine import diagnose_log; print(diagnose_log('-')[0].cause)"
FAILURE = b"\ngcc: fatal error: Killed signal terminated program cc1plus\n"
Log = Callable[[int], Iterator[bytes]]


@dataclass(frozen=True)
class Cost:
    seconds: float  # of CPU time, which other work on the machine disturbs least
    megabytes: float


def build_output() -> bytes:
    """About 1 MB of a CUDA build in CI: progress, warnings and commands, in colour."""
    pick = random.Random(0)
    syllables = ("gpu", "hlo", "ir", "emit", "fus", "ion", "ker", "nel", "cuda", "dnn", "error")
    lines = []
    for step in range(1150):
        name = "_".join("".join(pick.choices(syllables, k=2)) for _ in range(2))
        file = f"external/xla/xla/service/{name}.cc"
        lines += [
            f"\x1b[32m[{step:,} / 11,449]\x1b[0m Compiling {file}; 9s local ... (16 actions)\r",
            f"\x1b[32mINFO: \x1b[0mFrom Compiling {file}:",
            f"{file}:{step}:7: warning: unused variable '{name}' [-Wunused-variable]",
            f'  {step:3} |   if (failed(status)) return InternalError("no {name}");',
            f"{file}:{step}:3: note: declared here",
            f"  clang -Werror=switch -iquote bazel-out/{pick.getrandbits(128):x}/bin -c {file}",
        ]
    return "".join(f"2026-01-02T03:04:05.0000000Z {line}\n" for line in lines).encode()


def repeated(unit: bytes, size: int) -> Iterator[bytes]:
    for start in range(0, size, len(unit)):
        yield unit[: size - start]


def build_log(size: int) -> Iterator[bytes]:
    """A hundredth of it is a single line: 10 MB in 1 GB."""
    unit = build_output()
    yield from repeated(unit, size // 2)
    yield from one_line(size // 100)
    yield b"\n"
    yield from repeated(unit, size // 2 - size // 100)


def one_line(size: int) -> Iterator[bytes]:
    return repeated(b"-iquote external/error -DURL=https://host/a:1:2 missing " * 20_000, size)


def diagnose(log: Log, size: int) -> Cost:
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", READER], stdin=pipe, stdout=pipe) as child:
        assert child.stdin and child.stdout
        child.stdin.writelines(log(size))
        child.stdin.write(FAILURE)
        child.stdin.close()
        cause = child.stdout.read().decode().strip()
        _, _, usage = os.wait4(child.pid, 0)
    if cause != "compiler-oom-killed":
        sys.exit(f"The failure at the end of {log.__name__} was taken for {cause!r}.")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Cost(usage.ru_utime + usage.ru_stime, peak / MB)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1000)
    size = parser.parse_args().megabytes * MB
    missed = False
    for log, large in ((build_log, size), (one_line, size // 10)):
        tenth, whole = diagnose(log, large // 10), diagnose(log, large)
        growth = whole.seconds / tenth.seconds / 10
        print(f"{log.__name__}, {large // MB} MB: {whole.seconds:.1f} s")
        print(f"  a tenth of it: {tenth.seconds:.1f} s")
        print(f"  {growth:.2f} times as long for each byte; the target is at most {MOST_GROWTH}")
        print(f"  {whole.megabytes:.0f} MB of memory; the target is under {MOST_MEGABYTES}")
        missed |= growth > MOST_GROWTH or whole.megabytes >= MOST_MEGABYTES
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
