"""How often `bench --against` raises a false alarm, and which planted slowdowns it catches."""

import argparse
import difflib
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tests.speed._race import BIN, run

WORKLOADS = "attention,mlp_step,dispatch/jitted,jit/trace"
TARGETS = ("attention", "mlp_step")
TRIALS = "0:20,50:10,20:10,10:5,5:5"  # the planted slowdown in per cent, and how many runs
# For each workload that can be slowed: the name of the function that it jits, and what it calls.
PLACES = {
    "attention": ("attention", "call"),
    "mlp_step": ("mlp_step", "call"),
    "jit/trace": ("<lambda>", "lower"),
}

# A busy wait in proportion to the call. It also delays the next call, by using up the process's
# share of a busy core or letting XLA's threads fall asleep, and it keeps queued calls from
# overlapping. So the size is measured as well.
SLOWDOWN = """
def jit(function, *args, _jit=jit, **kwargs):
  import functools, time
  jitted = _jit(function, *args, **kwargs)
  if getattr(function, "__name__", None) != {name!r}:
    return jitted
  lowering = {what!r} == "lower"
  def slowed(*arguments):
    start = time.perf_counter()
    result = jitted.lower(*arguments) if lowering else block_until_ready(jitted(*arguments))
    end = start + (time.perf_counter() - start) * {factor}
    while time.perf_counter() < end:
      pass
    return result
  stand_in = functools.partial(jitted)
  stand_in.lower = slowed
  return stand_in if lowering else slowed
"""


@dataclass(frozen=True)
class Trial:
    percent: int
    verdict: str  # on the slowed workload, or on the whole if none was slowed
    ratio: float | None
    others: tuple[str, ...]  # the verdicts on the workloads that were left alone
    load: float

    @property
    def has_false_alarm(self) -> bool:
        return not {"regression", "improvement"}.isdisjoint(self.others)


def task(folder: Path, *arguments: str) -> Any:
    """Its JSON. It may fail for a regression, and then must."""
    done = subprocess.run([BIN / "jaxkiln", *arguments, "--json"], cwd=folder, capture_output=True)
    said = json.loads(done.stdout)
    if done.returncode != (said.get("verdict") == "regression"):
        sys.exit(f"{arguments} ended with exit code {done.returncode}:\n{done.stderr.decode()}")
    return said


def wheels(folder: Path, percent: int, target: str) -> Path:
    """Real JAX, built with a patch that slows the target."""
    name = f"{target.replace('/', '-')}-{percent}" if percent else "stock"
    out, patches = folder / name, folder / f"{name}-patches"
    if out.exists():
        return out
    patches.mkdir()
    flags = ("--profile=quick", f"--patches={patches}")
    if percent:
        old = Path(task(folder, "patch", *flags)["tree"], "jax/__init__.py").read_text()
        function, what = PLACES[target]
        new = old + SLOWDOWN.format(factor=1 + percent / 100, name=function, what=what)
        lines = (old.splitlines(keepends=True), new.splitlines(keepends=True))
        diff = difflib.unified_diff(*lines, "a/jax/__init__.py", "b/jax/__init__.py")
        (patches / "slow.patch").write_text("".join(diff))
    run(folder, BIN / "jaxkiln", "build", *flags, f"--out={out}")
    return out


def trial(folder: Path, percent: int, target: str, flags: list[str]) -> Trial:
    new, base = wheels(folder, percent, target), wheels(folder, 0, target)
    said = task(folder, "bench", f"--wheels={new}", f"--against={base}", *flags)
    rows = said["workloads"]
    slowed = next(row for row in rows if row["name"].startswith(target)) if percent else None
    return Trial(
        percent,
        verdict=(slowed or said)["verdict"],
        ratio=slowed["ratio"] if slowed else None,
        others=tuple(row["verdict"] for row in rows if row is not slowed),
        load=json.loads(Path(said["reports"]["new"]).read_text())["load"],
    )


def report(trials: list[Trial]) -> bool:
    """Whether the targets are met, as far as these sizes bear on them."""
    met, caught = True, {}
    for percent in sorted({t.percent for t in trials}):
        group = [t for t in trials if t.percent == percent]
        verdicts = Counter(t.verdict for t in group)
        counts = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common())
        print(f"{percent}% planted, {len(group)} runs: {counts}")
        if not percent:
            alarms = sum(t.has_false_alarm for t in group)
            print(f"  {alarms} false alarms; the target is at most 1 in 20")
            met &= alarms <= len(group) / 20
            continue
        measured = statistics.median(t.ratio or 1 for t in group) - 1
        print(f"  measured as {measured:.0%} slower")
        if verdicts["regression"] >= 0.9 * len(group):
            caught[percent] = f"{percent}% planted, {measured:.0%} measured"
        if percent >= 20:
            print("  the target: never no-change" + ", and caught 9 times in 10" * (percent >= 50))
            met &= not verdicts["no-change"] and (percent < 50 or percent in caught)

    others, loads = Counter(v for t in trials for v in t.others), [t.load for t in trials]
    print(f"the smallest slowdown caught 9 times in 10: {next(iter(caught.values()), 'none')}")
    print(f"verdicts on workloads that were not slowed: {dict(others)}")
    print(f"other work took {min(loads):.0%} to {max(loads):.0%} of the cores")
    return met


def sizes(text: str) -> list[tuple[int, int]]:
    pairs = (part.split(":") for part in text.split(","))
    return [(int(percent), int(runs)) for percent, runs in pairs]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", type=int, default=45, help="seconds for each run")
    parser.add_argument("--trials", type=sizes, default=TRIALS, help="PERCENT:RUNS,...")
    parser.add_argument("--slow", nargs="+", choices=PLACES, default=TARGETS, help="in rotation")
    options = parser.parse_args()
    flags = [f"--only={WORKLOADS}", f"--budget={options.budget}"]
    plan = [
        (percent, options.slow[number % len(options.slow)])
        for percent, runs in options.trials
        for number in range(runs)
    ]
    random.shuffle(plan)  # so that a busy hour falls on all sizes alike
    print(f"{len(plan)} runs of bench {' '.join(flags)}", flush=True)

    trials = []
    with tempfile.TemporaryDirectory(prefix="jaxkiln-speed-") as folder:
        os.environ["JAXKILN_HOME"] = str(Path(folder, "home"))
        for number, (percent, target) in enumerate(plan, 1):
            trials.append(done := trial(Path(folder), percent, target, flags))
            what = f"{target} {percent}% slower" if percent else "the same wheels"
            print(f"  {number}. {what}: {done.verdict}, at a load of {done.load:.0%}", flush=True)
    return int(not report(trials))


if __name__ == "__main__":
    sys.exit(main())
