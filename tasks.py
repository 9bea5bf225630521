"""The tasks, in the order of the job. `./kiln --help NAME` shows a task's flags.

Their functions are in src/jaxkiln/cli/tasks/.
"""

import importlib.util
import runpy
from pathlib import Path

if importlib.util.find_spec("jaxkiln") is None:
    # This Invoke comes from another environment. The launcher has the right one.
    runpy.run_path(str(Path(__file__).with_name("kiln")), run_name="__main__")

from invoke.collection import Collection

from jaxkiln.cli.tasks import history, machine, patch, sources, tables, upkeep, wheels

namespace = Collection(
    # 1. Get the machine ready.
    machine.doctor,
    machine.versions,
    machine.fetch,
    machine.install,
    machine.purge,
    # 2. Choose the source, and patch it.
    sources.pin,
    Collection("patch", patch.apply, patch.new, patch.pick, patch.refresh, patch.check),
    # 3. Build the wheels.
    wheels.build,
    # 4. Test them.
    wheels.verify,
    wheels.audit,
    wheels.bench,
    wheels.compare,
    # 5. Share them.
    wheels.publish,
    upkeep.bundle,
    # Follow upstream, and find what broke.
    sources.upgrade,
    Collection("tables", tables.update),
    history.nightly,
    history.bisect,
    upkeep.diagnose,
    # Housekeeping.
    upkeep.clean,
    upkeep.init,
    upkeep.test,
)

# Your own tasks go here, and `./kiln NAME` and `invoke NAME` both run them:
#
# from invoke import Context, task
#
#
# @task
# def upload(c: Context, to: str = "gpu-box") -> None:
#     """Build the wheels, and copy them to a server."""
#     namespace["build"](c, cuda="12.4.0")
#     c.run(f"scp -r dist {to}:wheels")
#
#
# namespace.add_task(upload)
