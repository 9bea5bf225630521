"""SIGKILL at random points of each task that writes state. It needs Linux and the tests' tools.

Right after each kill, all that is stored must be whole. The next run starts at once, beside any
orphans, and is itself killed half of the time. The first that is not must succeed, give the right
result and leave no litter. A run that ends before its kill comes is not counted as one.
"""

import argparse
import os
import random
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from tests.speed._forks import Ended, Kill, run_task
from tests.speed._miniature import FaultError, Miniature, require
from tests.speed._scenes import SCENES, Scene
from tests.speed._wholeness import half_written, litter


def draw(chance: random.Random, undisturbed: Ended) -> Kill:
    whole_tree = chance.random() < 0.5
    if chance.random() < 0.5:
        return Kill(whole_tree, seconds=chance.random() * undisturbed.seconds)
    return Kill(whole_tree, change=1 + int(chance.random() * undisturbed.changes))


def attempt(scene: Scene, command: Sequence[str], kill: Kill | None) -> Ended:
    mini = scene.mini
    ended = run_task(mini.project, command, kill)
    faults = half_written(mini.home, mini.root)
    require(not faults, "\n".join(faults))
    if not (kill and ended.was_killed):
        cause = ended.result.get("error", {}).get("cause", "none")
        require(ended.code == 0 or cause == scene.done_already, f"the run failed:\n{ended.said}")
        scene.judge(ended.result)
        faults = litter(mini.home, mini.root)
        faults += [f"{path} is left over" for path in mini.temporary.glob("*jaxkiln*")]
        require(not faults, "\n".join(faults))
    return ended


def campaign(scene: Scene, kills: int, chance: random.Random, counts: Counter[str]) -> None:
    undisturbed: dict[str, Ended] = {}
    while counts["kills"] < kills:
        start = chance.choice(scene.starts)
        if start not in undisturbed:
            undisturbed[start] = attempt(scene, scene.arrange(start), None)
        command, story = scene.arrange(start), []
        kill: Kill | None = draw(chance, undisturbed[start])
        try:
            while (ended := attempt(scene, command, kill)).was_killed:
                assert kill
                story.append(kill)
                counts.update(kills=1, trees=kill.whole_tree, timed=kill.change is None)
                again = counts["kills"] < kills and chance.random() < 0.5
                kill = draw(chance, undisturbed[start]) if again else None
        except FaultError as fault:
            raise FaultError(f"from the start {start!r}, with {[*story, kill]}:\n{fault}") from None
        counts["recoveries"] += bool(story)
        if not story:  # the first run had cold caches, or a busier machine
            undisturbed[start] = ended


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(SCENES), metavar="TASK")
    parser.add_argument("--kills", type=int, default=200, help="for each task")
    parser.add_argument("--seed", type=int, default=0)
    asked = parser.parse_args()
    if unknown := set(asked.tasks) - set(SCENES):
        parser.error(f"there is no task {unknown.pop()}; choose among {', '.join(SCENES)}")
    failed = False
    with tempfile.TemporaryDirectory(prefix="jaxkiln-kills-", ignore_cleanup_errors=True) as top:
        os.environ["UV_CACHE_DIR"] = f"{top}/uv"  # uv is killed too, so not in the user's cache
        for task in asked.tasks:
            counts, start = Counter[str](), time.perf_counter()
            try:
                scene = SCENES[task](Miniature(Path(tempfile.mkdtemp(prefix=task, dir=top))))
                campaign(scene, asked.kills, random.Random(f"{asked.seed} {task}"), counts)
                verdict = "no fault"
            except FaultError as fault:
                failed, verdict = True, f"FAULT {fault}"
            print(
                f"{task}: {counts['kills']} kills ({counts['trees']} of the whole tree, "
                f"{counts['timed']} by the clock), {counts['recoveries']} recoveries, "
                f"{time.perf_counter() - start:.0f} s: {verdict}",
                flush=True,
            )
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
