"""Listing an installed set's modules and libraries, and loading them with benchmarks/loading.py."""

import json
import re
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from jaxkiln.model.manifest import Manifest
from jaxkiln.smoke.checks import read_events, script_command
from jaxkiln.smoke.venv import records
from jaxkiln.util import process
from jaxkiln.util.files import scratch_folder
from jaxkiln.util.process_group import Group
from jaxkiln.util.secrets import scrubbed

_LIBRARY = re.compile(r".*\.(so(\.\d+)*|pyd|dll|dylib)")
_EXTENSION = re.compile(r".*/(_\w+|\w+_extension)(\.[\w-]+)?\.so|.*\.pyd")


@dataclass(frozen=True)
class Contents:
    """The installed files of a wheel set, as paths relative to site-packages."""

    files: tuple[str, ...]

    @property
    def libraries(self) -> list[str]:
        """The shared libraries, with likely dependencies before the libraries that need them."""
        found = filter(_LIBRARY.fullmatch, self.files)
        return sorted(found, key=lambda f: ("/lib" not in f, is_extension(f), f.count("/"), f))

    @property
    def modules(self) -> dict[str, str]:
        """Each module's file by name. Public modules come first, as some private ones need that."""
        named = {module_name(f): f for f in self.files if f.endswith(".py") or is_extension(f)}
        return {
            name: file
            for name, file in sorted(named.items(), key=lambda pair: ("._" in pair[0], pair))
            if all(map(str.isidentifier, name.split("."))) and not name.endswith("__main__")
        }


def read_contents(site: Path, manifest: Manifest) -> Contents:
    packages = [wheel.file.partition("-")[0] for wheel in manifest.wheels]
    return Contents(tuple(path for name in packages for _, path, _ in records(site, f"{name}-*")))


def is_extension(file: str) -> bool:
    return bool(_EXTENSION.fullmatch(file))


def module_name(file: str) -> str:
    folder, slash, name = file.rpartition("/")
    dotted = f"{folder}{slash}{name.partition('.')[0]}".replace("/", ".")
    return dotted.removesuffix(".__init__")


@dataclass(frozen=True)
class Attempt:
    """The loading of one library, or the import of one module."""

    name: str
    error: str = ""
    places: Sequence[str] = ()  # the traceback within the venv's packages, as FILE:LINE
    missing: str | None = None  # the module that was not found
    with_jax: bool = False  # `import jax` has imported it
    cycle: Sequence[str] = ()  # the modules that are in an import cycle with it
    hung: bool = False

    @property
    def files(self) -> list[str]:
        return [place.rpartition(":")[0] for place in self.places]


Attempts = dict[str, Attempt]


@dataclass(frozen=True)
class Loader:
    """Loads libraries or modules in a subprocess, which it restarts after a crash."""

    python: Path
    tested: Manifest
    log: Path
    timeout: int

    def load(self, names: Sequence[str], **options: object) -> Attempts:
        """Load `names` and wait for the result. `options` go to `main` in loading.py."""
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
                    process.wait(group, deadline - time.monotonic())
                    code = group.child.poll()
                    done |= {event["name"]: Attempt(**event) for event in read_events(events)}
                    if not (waiting := [name for name in names if name not in done]):
                        return done
                    name = waiting.pop(0)
                    if code is None:
                        stopped = f"hung: stopped after {self.timeout} s"
                        return done | {name: Attempt(name, stopped, hung=True)}
                    done[name] = Attempt(name, f"crashed: {process.describe_exit(code)}")
                    printed = scrubbed(output.read_text("utf-8", "replace"), ())
                    with self.log.open("a", encoding="utf-8") as log:
                        log.write(f"Loading {name} {done[name].error}\n{printed}")
                    if not waiting:
                        return done
                    group = launch(waiting)

            first = launch(names)
            yield finish


def _stop(group: Group) -> None:
    if group.child.poll() is None:
        group.kill()
