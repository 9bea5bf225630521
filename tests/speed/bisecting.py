"""Native builds of `bisect` and of plain `git bisect`, on 200 commits of the miniature.

One commit in five is native, and one in four of those moves the XLA pin by four commits. Each
culprit has a history and an empty JAXKILN_HOME of its own. It needs the tests' tools.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path
from typing import Any

from tests.speed._race import BIN

COMMITS, XLA_COMMITS_PER_PIN = 200, 4
upstream, moving = import_module("tests.miniature"), import_module("tests.miniature.moving")


def plant(history: Any, kind: str) -> tuple[str, str | None, str | None]:
    """The culprit in JAX; and for a pin, the culprit in XLA and the commit of the pin before."""
    chance = random.Random(1)
    natives = chance.sample(range(COMMITS), COMMITS // 5)
    pins = natives[::4]
    kinds = ["XLA" if n in pins else "C++" if n in natives else "Python" for n in range(COMMITS)]
    chosen = chance.choice([number for number, each in enumerate(kinds) if each == kind])
    for number, each in enumerate(kinds):
        faulty, in_xla, before = number == chosen, None, None
        if each == "XLA":
            before = upstream.git(history.xla.path, "rev-parse", "HEAD").strip()
            in_xla = [history.in_xla(faulty=faulty and n == 1) for n in range(XLA_COMMITS_PER_PIN)][
                1
            ]
            commit = history.move_pin()
        else:
            commit = (history.cpp if each == "C++" else history.python)(faulty=faulty)
        if faulty:
            planted = (commit, in_xla, before)
    return planted


def plain_steps(folder: Path, good: str, bad: str, culprit: str) -> int:
    """Real `git bisect`, told the truth at each step. Each step stands for a build."""
    ask = f"echo step; ! git merge-base --is-ancestor {culprit} HEAD"
    upstream.git(folder, "bisect", "start", bad, good)
    said = upstream.git(folder, "bisect", "run", "sh", "-c", ask)
    upstream.git(folder, "bisect", "reset")
    assert f"{culprit} is the first" in said
    return int(said.splitlines().count("step"))


def contest(scratch: Path, kind: str) -> tuple[int, int]:
    jax = upstream.make_upstream(scratch)
    upstream.git(jax.path, "checkout", "--quiet", "-b", "topic", jax.commits["jax-v0.4.38"])
    history = moving.Moving(jax)
    culprit, in_xla, before = plant(history, kind)
    plain = plain_steps(jax.path, history.start, "topic", culprit)
    if in_xla and before:
        after = upstream.git(history.xla.path, "rev-list", "--reverse", f"{before}..main").split()
        plain += plain_steps(history.xla.path, before, after[XLA_COMMITS_PER_PIN - 1], in_xla)

    (scratch / "check.py").write_text(moving.CHECK)
    (scratch / "patches").mkdir()
    argv = [str(BIN / "jaxkiln"), "bisect", "--cpu", "--json", "--test=python check.py"]
    argv += [f"--good={history.start}", "--bad=topic"]
    argv += [f"--source={jax.path}", f"--xla-source={history.xla.path}"]
    env = os.environ | {"JAXKILN_HOME": str(scratch / "home")}
    done = subprocess.run(argv, cwd=scratch, env=env, capture_output=True, text=True)
    found = json.loads(done.stdout)
    if (found.get("commit"), found.get("xla_commit")) != (culprit, in_xla):
        sys.exit(f"The {kind} culprit was not found:\n{done.stderr}")
    return found["native_builds"], plain


def main() -> int:
    rig = import_module("tests.rig")
    os.environ["PATH"] = f"{rig.LAUNCHERS}:{rig.COMPILERS}/bin:{os.environ['PATH']}"
    counts = {}
    for kind in ("Python", "C++", "XLA"):
        with tempfile.TemporaryDirectory(prefix="jaxkiln-speed-") as folder:
            counts[kind] = ours, plain = contest(Path(folder), kind)
        print(f"{kind} culprit found: {ours} native builds; git bisect {plain}", flush=True)
    ours, plain = (sum(pair[side] for pair in counts.values()) for side in (0, 1))
    print(f"the three together: {ours} against {plain}, a ratio of {ours / plain:.2f}")
    shares = {"Python": 0.8, "C++": 0.15, "XLA": 0.05}
    usual, usual_plain = (sum(shares[k] * counts[k][side] for k in counts) for side in (0, 1))
    print(f"weighted by each kind's share of the commits: {usual:.1f} against {usual_plain:.1f}")
    print(f"  a ratio of {usual / usual_plain:.2f}; the target is at most 0.5")
    return int(usual > usual_plain / 2)


if __name__ == "__main__":
    sys.exit(main())
