"""jaxkiln's tasks. Each checks its flags, calls a feature's package, and returns its result.

`invoke --list` loads these modules, so a task imports its feature only when it runs.
"""

from invoke.collection import Collection

from jaxkiln.cli.tasks import history, machine, patch, sources, tables, upkeep, wheels
from jaxkiln.cli.usage import replace_invokes_messages

# Every task of those modules. The `jaxkiln` command and the tasks.py that `init` writes use this.
namespace = Collection(Collection.from_module(patch), Collection.from_module(tables))
for _module in (machine, sources, wheels, history, upkeep):
    for _task in Collection.from_module(_module).tasks.values():
        namespace.add_task(_task)

replace_invokes_messages()
