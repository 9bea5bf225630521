"""From a patch to a passed smoke test, and `invoke --list`."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from jaxkiln.smoke.loader import Contents
from jaxkiln.smoke.venv import records, site_packages
from tests.speed._race import BIN, ROOT, Contender, race, run


def write_patch(folder: Path, number: int) -> Path:
    """A different patch each round, so that neither side can reuse the last jax wheel."""
    folder.mkdir(exist_ok=True)
    file = folder / "round.patch"
    file.write_text(f"--- /dev/null\n+++ b/jax/kiln_round.py\n@@ -0,0 +1 @@\n+ROUND = {number}\n")
    return file


def load_everything(folder: Path) -> None:
    """One pass over the libraries and one over the modules, as the smoke test begins with."""
    site = site_packages(folder / "venv")
    contents = Contents(tuple(path for _, path, _ in records(site, "jax*")))
    script = (folder / "venv/bin/python", "-I", ROOT / "benchmarks/loading.py")
    for names, libraries in ((contents.libraries, True), (list(contents.modules), False)):
        (folder / "request").write_text(json.dumps({"names": names, "libraries": libraries}))
        run(folder, *script, "cpu", "request", "loaded")


def patch_to_smoke_test(scratch: Path, rounds: int) -> tuple[float, float]:
    project, house = scratch / "project", scratch / "wheelhouse"
    project.mkdir()
    shutil.copy(ROOT / "noxfile.py", project)

    def with_jaxkiln(number: int) -> None:
        write_patch(project / "patches", number)
        run(project, BIN / "jaxkiln", "build", "--profile=quick")
        run(project, BIN / "nox", "-s", "cpu_smoke")

    # By hand, every download is a local file already: warmer than pip's own cache can be.
    with_jaxkiln(-1)
    archive = next((scratch / "home/downloads").glob("*/jax-*.tar.gz"))
    run(scratch, sys.executable, "-m", "venv", "downloader")
    download = (scratch / "downloader/bin/pip", "download", "--dest", house, "setuptools", "wheel")
    run(scratch, *download, *(project / "dist").glob("*.whl"))
    offline = ("--no-index", f"--find-links={house}")

    def by_hand(number: int) -> None:
        folder = scratch / f"by-hand-{number}"
        with tarfile.open(archive) as tar:
            tar.extractall(folder, filter="data")
        source, pip = next(folder.iterdir()), folder / "venv/bin/pip"
        run(source, "git", "apply", write_patch(folder, number))
        run(folder, sys.executable, "-m", "venv", "venv")
        run(folder, pip, "wheel", *offline, "--no-deps", source)
        run(folder, pip, "install", *offline, *folder.glob("jax-*.whl"))
        run(folder, folder / "venv/bin/python", ROOT / "benchmarks/smoke.py", "cpu", "events")
        if '"failed"' in (folder / "events").read_text():
            sys.exit(f"The smoke test failed in {folder}.")
        load_everything(folder)

    return race(rounds, with_jaxkiln, by_hand)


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
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory(prefix="jaxkiln-speed-") as folder:
        scratch = Path(folder)
        os.environ["JAXKILN_HOME"] = str(scratch / "home")
        ours, by_hand = patch_to_smoke_test(scratch, rounds)
        listed, empty = listing(scratch, rounds * 6)
    faster, slower = by_hand / ours, listed / empty
    print(f"patch to passed smoke test: {ours:.1f} s, by hand {by_hand:.1f} s")
    print(f"  {faster:.2f} times as fast; the target is at least 3")
    print(f"invoke --list: {listed * 1000:.0f} ms, with an empty tasks.py {empty * 1000:.0f} ms")
    print(f"  {slower:.2f} times as long; the target is at most 2")
    return int(faster < 3 or slower > 2)


if __name__ == "__main__":
    sys.exit(main())
