"""The times that `bench` reports for queued workloads, against a plain loop of 50 queued calls.

For a GPU: nox -s speed -- queued --backend=gpu --wheels=dist
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

from tests.speed._race import BIN, run

CALLS = 50
TARGET = 0.10
WORKLOADS = {
    "cpu": ["matmul/bfloat16/256", "gelu/jitted/100000", "mlp_step/256", "attention/256"],
    "gpu": [
        "matmul/bfloat16/2048",
        "matmul/bfloat16/8192",
        "gelu/jitted/10000000",
        "mlp_step/2048",
        "attention/4096",
    ],
}
# Each loop is a workload whose single call is the whole loop, so the same processes run both.
LOOPS = """
from benchmarks import jit, matmul, models
from benchmarks.harness import variants

@variants(name={names})
def bench_loop(name):
    function, *arguments, size = name.split("/")
    module = {{"matmul": matmul, "gelu": jit}}.get(function, models)
    case = getattr(module, "bench_" + function)(*arguments, int(size))

    def loop():
        for _ in range({calls}):
            result = case.run()
        return result

    return case._replace(run=loop, queued=False)
"""


def first_decile(workload: dict[str, Any]) -> float:
    """A time that other work disturbs less than the median, which `bench` reports."""
    turns: list[float] = sorted(turn for process in workload["processes"] for turn in process)
    return turns[len(turns) // 10]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=WORKLOADS, default="cpu")
    parser.add_argument("--wheels", type=Path, help="by default, the profile quick is built")
    options = parser.parse_args()
    if options.backend == "gpu" and not options.wheels:
        parser.error("--backend=gpu needs --wheels, a wheel set with GPU support")
    names = WORKLOADS[options.backend]

    with tempfile.TemporaryDirectory(prefix="jaxkiln-speed-") as name:
        folder = Path(name)
        os.environ["JAXKILN_HOME"] = str(folder / "home")
        (folder / "benchmarks").mkdir()
        (folder / "benchmarks/loops.py").write_text(LOOPS.format(names=names, calls=CALLS))
        wheels = options.wheels.resolve() if options.wheels else folder / "dist"
        if not options.wheels:
            run(folder, BIN / "jaxkiln", "build", "--profile=quick", f"--out={wheels}")
        only = f"--only=loop,{','.join(names)}"
        backend = f"--backend={options.backend}"
        run(folder, BIN / "jaxkiln", "bench", f"--wheels={wheels}", backend, only)
        result = json.loads((folder / f"reports/{options.backend}_bench.json").read_text())

    rows, met = {row["name"]: row for row in result["workloads"]}, True
    for name in names:
        ours, loop = rows[name], rows[f"loop/{name}"]["seconds"] / CALLS
        ratio = ours["seconds"] / loop
        met &= abs(ratio - 1) <= TARGET
        quiet = first_decile(ours) / first_decile(rows[f"loop/{name}"]) * CALLS
        print(
            f"{name}: {ratio:.2f} times the loop's {loop * 1e6:.0f} us a call, "
            f"and {quiet:.2f} in the fastest turns; "
            f"waiting for each call gives {ours['latency'] / loop:.2f}"
        )
    print(f"the target is 1 within {TARGET:.0%}; other work took {result['load']:.0%} of the cores")
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
