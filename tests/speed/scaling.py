"""How the time and memory of `patch` and `build` grow with patches and with files.

Each figure is for four times the input, against the smaller case in the same run, so linear is at
most 4. Each patch rewrites git's index, so the two together cost their product.
Time is the CPU's, of jaxkiln and all its programs, which a busy machine disturbs least.
Memory is the peak of the largest process, less that of a task that does nothing.
"""

import argparse
import resource
import sys
import tempfile
from pathlib import Path

from tests.speed._forks import run_task
from tests.speed._miniature import Miniature, projects, require

PATCHES, FILES, FACTOR = 100, 8_000, 4
LIMIT = 1.25 * FACTOR
_FLOOR_MIB = 8  # below this, a ratio would only compare the allocator's noise
Costs = dict[str, tuple[float, float]]


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def make_case(folder: Path, patches: int, files: int) -> Miniature:
    """The files are native inputs, so the key must hash them all. Each patch edits one."""
    mini = Miniature(folder)
    names = [f"jaxlib/part_{n // 100}/file_{n}.cc" for n in range(files)]
    mini.jax.commit({name: f"// {name}\nint value = 0;\n// end\n" for name in names})
    for file in mini.project.patches.rglob("*.patch"):
        file.unlink()
    for number, name in enumerate(names[:: files // patches][:patches]):
        around = {"above": f"// {name}", "below": "// end", "line": 1}
        text = projects.edit(name, "int value = 0;", "int value = 1;", **around)
        mini.project.add_patch(f"jax/{number:04}.patch", text)
    return mini


def measure(patches: int, files: int) -> Costs:
    costs = {}
    with tempfile.TemporaryDirectory(prefix="jaxkiln-speed-") as folder:
        mini = make_case(Path(folder), patches, files)
        idle = run_task(mini.project, ["clean"]).peak_kib
        for name in ("patch", "build", "build again"):
            before = cpu_seconds()
            ended = run_task(mini.project, name.split()[:1])
            costs[name] = cpu_seconds() - before, max((ended.peak_kib - idle) / 1024, _FLOOR_MIB)
            states = [patch["state"] for patch in ended.result.get("patches", ())]
            require(ended.code == 0 and states == ["applied"] * patches, ended.said)
    shown = (f"{name} {seconds:.1f} s, {mib:.0f} MiB" for name, (seconds, mib) in costs.items())
    print(f"{patches} patches, {files} files: {'; '.join(shown)}", flush=True)
    return costs


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patches", type=int, default=PATCHES)
    parser.add_argument("--files", type=int, default=FILES)
    asked = parser.parse_args()
    smaller = {
        "patches": measure(asked.patches // FACTOR, asked.files),
        "files": measure(asked.patches, asked.files // FACTOR),
    }
    large, worst = measure(asked.patches, asked.files), 0.0
    for what, small in smaller.items():
        print(f"{FACTOR} times the {what}:")
        for name in large:
            time, memory = (large[name][side] / small[name][side] for side in (0, 1))
            print(f"  {name}: {time:.1f} times the time, {memory:.1f} times the memory")
            worst = max(worst, time, memory)
    print(f"the worst ratio is {worst:.1f}; the target is at most {LIMIT:g}")
    return int(worst > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
