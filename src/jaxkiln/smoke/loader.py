"""Running benchmarks/loading.py, and starting it again after each name that kills it."""

import json
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from jaxkiln.model.manifest import Manifest
from jaxkiln.smoke.checks import read_events, script_command
from jaxkiln.util import process
from jaxkiln.util.files import scratch_folder
from jaxkiln.util.process_group import Group
from jaxkiln.util.secrets import scrubbed


@dataclass(frozen=True)
class Attempt:
    """The loading of one library, or the import of one module."""

    name: str
    error: str = ""
    places: Sequence[str] = ()  # the traceback within the venv's packages, as FILE:LINE
    missing: str | None = None  # the module that was not found
    with_jax: bool = False  # `import jax` has imported it
    cycle: Sequence[str] = ()  # the modules through which it imports itself
    hung: bool = False

    @property
    def files(self) -> list[str]:
        return [place.rpartition(":")[0] for place in self.places]


Attempts = dict[str, Attempt]


@dataclass(frozen=True)
class Loader:
    python: Path
    tested: Manifest
    log: Path
    timeout: int

    def load(self, names: Sequence[str], **options: object) -> Attempts:
        """`options` are those of the script's `main`."""
        with self.start(names, **options) as finish:
            return finish()

    @contextmanager
    def start(self, names: Sequence[str], **options: object) -> Iterator[Callable[[], Attempts]]:
        """Load in the background. The yielded function waits for the outcome."""
        deadline = time.monotonic() + self.timeout
        with scratch_folder() as folder, ExitStack() as stack:
            request, events, output = (folder / name for name in ("request", "events", "output"))
            command = script_command(
                self.python, self.tested, "loading.py", "cpu", folder, str(request), str(events)
            )

            def launch(waiting: Sequence[str]) -> Group:
                request.write_text(json.dumps({"names": list(waiting), **options}), "utf-8")
                events.write_bytes(b"")
                sink = stack.enter_context(output.open("wb"))
                group = stack.enter_context(
                    process.started(command, subprocess.DEVNULL, sink, sink)
                )
                stack.callback(_stop, group)
                return group

            def finish() -> Attempts:
                group, done = first, Attempts()
                while True:
                    with suppress(subprocess.TimeoutExpired):
                        group.child.wait(max(deadline - time.monotonic(), 0))
                    code = group.child.poll()
                    done |= {event["name"]: Attempt(**event) for event in read_events(events)}
                    if not (waiting := [name for name in names if name not in done]):
                        return done
                    name = waiting.pop(0)
                    if code is None:
                        stopped = f"hung: stopped after {self.timeout} s"
                        return done | {name: Attempt(name, stopped, hung=True)}
                    done[name] = Attempt(name, f"crashed: {process.describe_exit(code)}")
                    said = scrubbed(output.read_text("utf-8", "replace"), ())
                    with self.log.open("a", encoding="utf-8") as log:
                        log.write(f"Loading {name} {done[name].error}\n{said}")
                    if not waiting:
                        return done
                    group = launch(waiting)

            first = launch(names)
            yield finish


def _stop(group: Group) -> None:
    if group.child.poll() is None:
        group.kill()
