"""For the tests of benchmarks: simulated runs, and wheel sets of a stand-in for JAX."""

import math
import sys
import zipfile
from dataclasses import replace

from jaxkiln.bench.results import Timing, read_run
from jaxkiln.config.formats import MANIFEST, manifest_text, read_manifest
from jaxkiln.model.manifest import Wheel
from jaxkiln.util.files import sha256_of
from tests.stored import A_MANIFEST, A_RESULT

TEMPLATE = read_run(A_RESULT)

# Its work is done when it is waited for, on a clock of its own, so no test depends on real time.
_STAND_IN = """
import sys
import numpy

COST, now = {cost}, 0.0
sys.modules["__main__"].perf_counter = lambda: now

class Array:
    device_kind = "stand-in"

    def __init__(self, value, cost=COST, platform="cpu"):
        self.value, self.cost, self.platform = value, cost, platform

    def __array__(self, dtype=None, copy=None):
        return numpy.asarray(self.value)

    def devices(self):
        return [self]

    def block_until_ready(self):
        global now
        now += self.cost

def block_until_ready(results):
    for result in results:
        result.block_until_ready()
"""


def stand_in_set(folder, cost=0.001, then=""):
    folder.mkdir()
    wheels = []
    for name, code in (("jax", _STAND_IN.format(cost=cost) + then), ("jaxlib", "")):
        file, info = folder / f"{name}-1.0-py3-none-any.whl", f"{name}-1.0.dist-info"
        with zipfile.ZipFile(file, "w") as wheel:
            wheel.writestr(f"{name}/__init__.py", code)
            metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\nRequires-Dist: numpy\n"
            wheel.writestr(f"{info}/METADATA", metadata)
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
            wheel.writestr(f"{info}/RECORD", "")
        wheels.append(Wheel(file.name, sha256_of(file), "built", name, "1.0"))
    python = "{}.{}".format(*sys.version_info)
    manifest = replace(
        read_manifest(A_MANIFEST.parent),
        python=python,
        cuda=None,
        constraints=(),
        wheels=tuple(wheels),
    )
    (folder / MANIFEST).write_text(manifest_text(manifest))
    return folder


def run_of(*timings, session="one", role="new", **fields):
    return replace(TEMPLATE, workloads=timings, session=session, role=role, **{"load": 0} | fields)


def steady(name, seconds, yardstick=1e-4, **fields):
    """Eight processes that differ by a per cent or two."""
    processes = tuple((seconds * (1 + 0.004 * number),) for number in range(-4, 4))
    return Timing(name=name, processes=processes, yardstick=(yardstick,) * 8, **fields)


def interleaved(rng, factor, count, *, luck=0.05, control=1.0, name="work"):
    """A base and a new timing, under a load that drifts twofold and hits single turns hard.

    `luck` is the spread that stays with a process for all of its turns.
    """
    sides = ([], [], [])
    for _ in range(count):
        loads = [rng.uniform(1, 2) for _ in range(7)]
        for side, scale in zip(sides, (1, control, factor), strict=True):
            own = 1e-3 * scale * math.exp(rng.gauss(0, luck))
            side.append(tuple(own * load * (3 if rng.random() < 0.03 else 1) for load in loads))
    base, again, new = map(tuple, sides)
    return Timing(name=name, processes=base, control=again), Timing(name=name, processes=new)


def first(timing, count):
    return replace(timing, processes=timing.processes[:count], control=timing.control[:count])
