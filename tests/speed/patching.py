"""From a Python patch to a passed smoke test, against uv by hand. Also times `invoke --list`.

By hand, the tree is already unpacked and uv's cache is warm. Each round applies a new patch, runs
`uv venv` and `uv pip install ./tree` with uv's defaults, and then only the nine basic checks.
"""

import argparse
import difflib
import os
import shutil
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from jaxkiln.config.formats import read_manifest
from jaxkiln.smoke.checks import read_events
from jaxkiln.smoke.install_set import VenvRequest, install_set
from jaxkiln.smoke.venv import interpreter, site_packages
from jaxkiln.util.files import format_size
from tests.speed._race import BIN, ROOT, Contender, race, run

TARGET, TARGET_FOR_NVIDIA = 1.5, 5
PATCHED = "jax/_src/numpy/linalg.py"
NINE_CHECKS = "import matmul_2x2 matmul_large jit grad convolution solve svd fft"
# Runs them with Python's default settings, as a user's script would.
RUN_CHECKS = (
    f"import sys; sys.path.append({str(ROOT / 'benchmarks')!r}); "
    "import smoke; smoke.main('cpu', sys.argv[1])"
)
# Each step of a task, by the start of the line that is printed when the step is over.
BUILD_STEPS = {"Log: ": "start, pin, patch, plan", "built ": "wheel, audit, output folder"}
SMOKE_STEPS = {
    "Installing ": "start",
    "Running the checks": "hash the wheels, make the venv",
    "passed   import": "checks, lock, reports",
}


@dataclass
class Profile:
    """The seconds that each step took in each round."""

    steps: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))

    def run(self, name: str, ends: Mapping[str, str], folder: Path, *argv: str | Path) -> None:
        """Run a command, and split its time at the lines of its output that `ends` names."""
        last, lines = time.perf_counter(), []
        with subprocess.Popen(
            argv, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as child:
            for line in child.stdout or ():
                lines.append(line)
                for step in (step for start, step in ends.items() if line.startswith(start)):
                    self.steps[f"{name}: {step}"].append((now := time.perf_counter()) - last)
                    last = now
        if child.returncode:
            sys.exit(f"{argv} failed:\n{''.join(lines)}")
        self.steps[f"{name}: exit" if ends else name].append(time.perf_counter() - last)

    def show(self, rounds: int) -> None:
        for step, seconds in self.steps.items():
            print(f"  {statistics.median(seconds[-rounds:]):6.2f} s  {step}")


def addition(number: int) -> str:
    return f"\n\ndef _round() -> int:\n  return {number}\n"


def write_patch(file: Path, original: str, number: int) -> Path:
    """A different edit of one module each round, so that neither side can reuse its last wheel."""
    before, after = (text.splitlines(True) for text in (original, original + addition(number)))
    file.parent.mkdir(exist_ok=True)
    file.write_text("".join(difflib.unified_diff(before, after, f"a/{PATCHED}", f"b/{PATCHED}")))
    return file


def require_patched(venv: Path, number: int) -> None:
    if not (site_packages(venv) / PATCHED).read_text().endswith(addition(number)):
        sys.exit(f"{venv} lacks the patch of round {number}.")


def patch_to_smoke_test(scratch: Path, rounds: int, cuda: str | None) -> float:
    """Print both sides' times, and return how many times as fast jaxkiln is."""
    project, ours, theirs = scratch / "project", Profile(), Profile()
    project.mkdir()
    shutil.copy(ROOT / "noxfile.py", project)
    build = [str(BIN / "jaxkiln"), "build", "--profile=quick"]
    if cuda:
        build.append(f"--cuda={cuda}")
    run(project, *build)
    with tarfile.open(next((scratch / "home/downloads").glob("*/jax-*.tar.gz"))) as archive:
        archive.extractall(scratch / "unpacked", filter="data")
    tree = next((scratch / "unpacked").iterdir())
    original = (tree / PATCHED).read_text()

    def with_jaxkiln(number: int) -> None:
        write_patch(project / "patches/round.patch", original, number)
        ours.run("build", BUILD_STEPS, project, *build)
        ours.run("cpu_smoke", SMOKE_STEPS, project, BIN / "nox", "-s", "cpu_smoke")
        require_patched(project / ".nox/cpu_smoke", number)

    def by_hand(number: int) -> None:
        venv, events = scratch / f"venv-{number}", scratch / f"events-{number}"
        (tree / PATCHED).write_text(original)
        patch = write_patch(scratch / "round.patch", original, number)
        theirs.run("git apply", {}, tree, "git", "apply", patch)
        theirs.run("uv venv", {}, scratch, BIN / "uv", "venv", f"--python={sys.executable}", venv)
        python, wanted = interpreter(venv), f"{tree}[cuda{cuda}-local]" if cuda else tree
        install = (BIN / "uv", "pip", "install", f"--python={python}", wanted)
        theirs.run("uv pip install", {}, scratch, *install)
        theirs.run("nine checks", {}, scratch, python, "-c", RUN_CHECKS, events)
        passed = [event["name"] for event in read_events(events) if event.get("status") == "passed"]
        if passed != NINE_CHECKS.split():
            sys.exit(f"By hand, these checks passed: {passed}")
        require_patched(venv, number)

    with_us, with_uv = race(rounds, with_jaxkiln, by_hand)
    for side, seconds, profile in (("jaxkiln", with_us, ours), ("uv by hand", with_uv, theirs)):
        print(f"patch to passed smoke test, {side}: {seconds:.2f} s")
        profile.show(rounds)
    return with_uv / with_us


def gpu_venv(scratch: Path, rounds: int) -> float:
    """Time the venv of `gpu_smoke`, with NVIDIA's packages, which needs no GPU to be made.

    Returns how many times as fast it is as a venv for which they must be copied and hashed.
    """
    request = VenvRequest(scratch / "project/dist", "gpu", scratch / "gpu-venv")
    manifest, seconds = read_manifest(request.wheels), []
    for number in range(rounds + 2):
        if number == 1:  # the first round has only filled uv's cache
            shutil.rmtree(request.venv)
        start = time.perf_counter()
        install_set(request, manifest, scratch / "gpu-venv.log")
        seconds.append(time.perf_counter() - start)
    files = site_packages(request.venv).glob("nvidia/**/*")
    size = format_size(sum(file.stat().st_size for file in files))
    first, later = seconds[1], statistics.median(seconds[2:])
    print(f"venv with {size} of NVIDIA's packages: {first:.2f} s at first, then {later:.2f} s")
    return first / later


def listing(scratch: Path, rounds: int) -> tuple[float, float]:
    empty = scratch / "empty"
    empty.mkdir()
    (empty / "tasks.py").touch()

    def list_in(folder: Path) -> Contender:
        # With no tasks to list, Invoke ends with an error; only its time matters.
        return lambda _: subprocess.run([BIN / "invoke", "--list"], cwd=folder, capture_output=True)

    run(ROOT, BIN / "invoke", "--list")
    return race(rounds, list_in(ROOT), list_in(empty))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--cuda", metavar="MAJOR", help="use a CUDA set; downloads 3 GB, and needs 16 GB of disk"
    )
    options = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory(prefix="jaxkiln-speed-") as folder:
        scratch = Path(folder)
        os.environ["JAXKILN_HOME"] = str(scratch / "home")
        faster = patch_to_smoke_test(scratch, options.rounds, options.cuda)
        if options.cuda:  # the race is only reported, and the target is about NVIDIA's packages
            print(f"jaxkiln is {faster:.2f} times as fast")
            faster = gpu_venv(scratch, options.rounds)
        target = TARGET_FOR_NVIDIA if options.cuda else TARGET
        print(f"  {faster:.2f} times as fast; the target is at least {target}")
        listed, empty = listing(scratch, options.rounds * 6)
    print(f"invoke --list: {listed * 1000:.0f} ms, with an empty tasks.py {empty * 1000:.0f} ms")
    print(f"  {listed / empty:.2f} times as long; the target is at most 2")
    return int(faster < target or listed / empty > 2)


if __name__ == "__main__":
    sys.exit(main())
