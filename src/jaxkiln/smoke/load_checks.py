"""The checks `libraries` and `modules`, which load every library and module of a wheel set.

A failure is excused if it needs an optional package or GPU software, or also happens unpatched.
"""

import re
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from jaxkiln.smoke.checks import Backend, Check, bytecode_folder
from jaxkiln.smoke.loader import Attempt, Attempts, Loader, is_extension, read_contents
from jaxkiln.smoke.unpatched import PatchedFiles
from jaxkiln.smoke.venv import record_hash, records, site_packages
from jaxkiln.upstream.native import digest
from jaxkiln.util.files import write_atomically

# JAX's known optional dependencies. If another package is missing, the import is retried unpatched.
_OPTIONAL = (
    *("absl", "flatbuffers", "flax", "hypothesis", "tensorboard_plugin_profile", "tensorflow"),
    *("tensorflow_datasets", "tensorstore", "torch", "xprof"),
)
_NEEDS_GPU_SOFTWARE = re.compile(
    r"\b(lib(?:cu|nv|nccl|amd|hip|hsa|roc|rccl|MIOpen)[\w.-]*): cannot open shared object"
)
# Errors that a stub for a missing package cannot cause.
_PLAIN_MISTAKE = re.compile(
    r"(Import|ModuleNotFound|Name|Syntax|Indentation)Error|AttributeError: module 'jax"
)
_FAILURES_SHOWN = 5


@dataclass
class LoadChecks:
    """Runs the two checks, and adds their details to `report`.

    Call `check_libraries`, `start_modules` and `check_modules`, in that order.
    """

    loader: Loader
    venv: Path
    backend: Backend
    stack: ExitStack
    report: dict[str, object] = field(default_factory=dict)
    has_broken_library: bool = False

    def __post_init__(self) -> None:
        self._site = site_packages(self.venv)
        self._contents = read_contents(self._site, self.loader.tested)
        self._patched = PatchedFiles(self.loader.tested, self._contents)
        self._modules = self._contents.modules
        self._overlay = self.venv / "unpatched"
        self._finish: Callable[[], Attempts] | None = None

    def check_libraries(self) -> Check:
        """Load every shared library in the set."""
        start = time.monotonic()
        attempts = self.loader.load(self._contents.libraries, libraries=True)
        failed = _failed(attempts)
        self._modules = {name: file for name, file in self._modules.items() if file not in failed}
        # A CPU run installs no GPU libraries, so excuse a library that needs one from outside
        # the set. Published wheels load even without them.
        need_gpu = {
            name: needed[1]
            for name, attempt in failed.items()
            if self.backend == "cpu"
            and (needed := _NEEDS_GPU_SOFTWARE.search(attempt.error))
            and not any(file.endswith(f"/{needed[1]}") for file in self._contents.files)
        }
        broken = {name: attempt for name, attempt in failed.items() if name not in need_gpu}
        self.has_broken_library = bool(broken)
        self.report["libraries"] = {
            "loaded": len(attempts) - len(failed),
            "failed": {name: attempt.error for name, attempt in broken.items()},
            "need_gpu_software": need_gpu,
        }
        lines = [f"{name} does not load: {attempt.error}" for name, attempt in broken.items()]
        return self._check("libraries", start, lines, broken.values())

    def start_modules(self) -> None:
        """Start importing the modules in the background, while the numerical checks run."""
        self._finish = self.stack.enter_context(self.loader.start(list(self._modules)))

    def check_modules(self) -> Check:
        """Import every module in the set. Only errors that the set itself causes fail the check."""
        start = time.monotonic()
        assert self._finish
        attempts = self._finish()
        alone = self._import_alone(attempts)
        failed = _failed(attempts) | _failed(alone)
        new = self._caused_by_the_set(failed, list(_failed(alone)))
        self.has_broken_library |= any(is_extension(self._modules[name]) for name in new)
        excused = {name: attempt for name, attempt in failed.items() if name not in new}
        optional = {name: a.missing for name, a in excused.items() if _lacks_a_package(a)}
        self.report["modules"] = {
            "imported": len(attempts) - len(failed),
            "failed": {name: attempt.error for name, attempt in new.items()},
            "missing_optional": optional,
            "fail_unpatched": {n: a.error for n, a in excused.items() if n not in optional},
        }
        # One mistake fails every module that imports it. Report each error once, for the module
        # with the shortest traceback.
        nearest = sorted(new.values(), key=lambda attempt: len(attempt.places))
        lines = [
            f"{self._modules[attempt.name]} does not import: {attempt.error}"
            + self.blame(attempt.places, attempt.error, self._modules[attempt.name])
            for number, attempt in enumerate(nearest)
            if attempt.error not in (earlier.error for earlier in nearest[:number])
        ]
        return self._check("modules", start, lines, new.values())

    def blame(self, places: Sequence[str], error: str, file: str = "") -> str:
        """Sentences that say where an import failed, and which patches may have caused it."""
        prefix = f"{self._site.as_posix()}/"
        places = [place.replace("\\", "/").removeprefix(prefix) for place in places]
        places = [place for place in places if place.rpartition(":")[0] in self._contents.files]
        files = [file, *(place.rpartition(":")[0] for place in places)]
        sentences = [f"Raised at {places[-1]}."] if places else []
        involved = self._patched.involved(files, error)
        sentences += [f"{path} is changed by {', '.join(by)}." for path, by in involved.items()]
        labels = self._patched.patches_removing_name(error) or [
            p.label for p in self._patched.applied
        ]
        if labels and not involved:
            sentences.append(f"Look at {', '.join(labels)}.")
        return "".join(f"\n  {sentence}" for sentence in sentences)

    def _import_alone(self, attempts: Attempts) -> Attempts:
        """Import each patched module, and each module in an import cycle with it, in a new process.

        This finds a module that imports only after another one has been imported.
        """

        def needs_own_process(name: str) -> bool:
            return name in attempts and not (attempts[name].error or attempts[name].with_jax)

        alone = Attempts()
        for name, file in self._modules.items():
            if file in self._patched.files and needs_own_process(name):
                alone |= self.loader.load([name], watch=True)
                for other in filter(needs_own_process, alone[name].cycle):
                    # A package is imported before its modules in any case.
                    is_parent_or_child = f"{other}.".startswith(f"{name}.") or name.startswith(
                        f"{other}."
                    )
                    if not is_parent_or_child and other not in alone:
                        alone |= self.loader.load([other])
        return alone

    def _caused_by_the_set(self, failed: Attempts, only_alone: Sequence[str]) -> Attempts:
        """Keep the failures that the patches or the build caused, and drop the excusable ones.

        `only_alone` names the modules that failed when imported in a process of their own.
        """
        if "jax" in failed:
            return {"jax": failed["jax"]}
        new, doubtful = Attempts(), Attempts()
        for name, attempt in failed.items():
            if attempt.hung or self._patched.patches_removing_name(attempt.error):
                new[name] = attempt
            elif is_extension(self._modules[name]):
                # Some published extensions need a module that is in no wheel.
                new |= {} if attempt.missing else {name: attempt}
            elif self._patched.files and (
                attempt.missing not in _OPTIONAL or self._involves_a_patch(attempt)
            ):
                doubtful[name] = attempt
        if new or not doubtful:
            return new | {n: a for n, a in doubtful.items() if self._is_clearly_from_a_patch(a)}

        if not self._patched.undo(self._site, self._overlay):
            return {name: a for name, a in doubtful.items() if self._is_clearly_from_a_patch(a)}
        before = self._import_unpatched()
        if "jax" not in before or before["jax"].error:  # there is nothing to compare with
            return {name: a for name, a in doubtful.items() if self._is_clearly_from_a_patch(a)}
        for name in only_alone:
            before |= self._load_unpatched([name])
        if new := _new_failures(doubtful, before):
            return new
        if not any(a.missing in _OPTIONAL and self._involves_a_patch(a) for a in doubtful.values()):
            return {}

        # A patched module stopped at a missing package. Stub the package to run the rest of it.
        names = [name for name, attempt in failed.items() if attempt.missing in _OPTIONAL]
        after = _failed(self.loader.load(names, stand_ins=_OPTIONAL))
        after = {name: a for name, a in after.items() if _PLAIN_MISTAKE.match(a.error)}
        if not after:
            return {}
        return _new_failures(after, self._load_unpatched(names, stand_ins=_OPTIONAL))

    def _load_unpatched(self, names: Sequence[str], **options: object) -> Attempts:
        self._patched.complete(self._site, self._overlay)
        return self.loader.load(names, overlay=str(self._overlay), **options)

    def _import_unpatched(self) -> Attempts:
        """Import every module without the patches.

        The result is cached, since it does not change from one Python patch to the next.
        """
        # The install has checked the other files against these hashes.
        hashes = {path: recorded for _, path, recorded in records(self._site, "jax-*")}
        gone = {file for file in self._patched.files if not (self._overlay / file).exists()}
        hashes |= {
            file: record_hash(self._overlay / file) for file in self._patched.files.keys() - gone
        }
        names = [name for name, file in self._modules.items() if file not in gone]
        # version.py has the patches' label.
        of_jax = [f for f in hashes.keys() - gone - {"jax/version.py"} if f.startswith("jax/")]
        inputs = {
            "names": names,
            "jax": {file: hashes[file] for file in sorted(of_jax)},
            "wheels": [wheel.sha256 for wheel in self.loader.tested.wheels if wheel.name != "jax"],
            "packages": sorted(
                info.name for info in self._site.glob("*.dist-info") if info.name[:4] != "jax-"
            ),
            "python": str(self.loader.python.resolve()),
        }
        cache_file = bytecode_folder() / "unpatched" / f"{digest(inputs)}.json"
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode(cache_file.read_bytes(), type=Attempts)
        attempts = self._load_unpatched(names)
        is_as_keyed = all(
            (self._overlay / file).is_file() and record_hash(self._overlay / file) == hashes[file]
            for file in of_jax
            if "jax" in self._patched.packages
        )
        is_complete = not any(a.hung or a.error.startswith("crashed") for a in attempts.values())
        if is_as_keyed and is_complete:
            write_atomically(cache_file, msgspec.json.encode(attempts))
        return attempts

    def _involves_a_patch(self, attempt: Attempt) -> bool:
        """Whether the failure's module, traceback or message names a patched file."""
        files = [self._modules[attempt.name], *attempt.files]
        return bool(self._patched.involved(files, attempt.error))

    def _is_clearly_from_a_patch(self, attempt: Attempt) -> bool:
        return attempt.missing not in _OPTIONAL and self._involves_a_patch(attempt)

    def _check(self, name: str, start: float, lines: list[str], bad: Collection[Attempt]) -> Check:
        """Log the failed attempts, and build the check's result."""
        with self.loader.log.open("a", encoding="utf-8") as log:
            for attempt in bad:
                log.writelines(
                    f"{line}\n" for line in (attempt.name, *attempt.places, attempt.error)
                )
        if len(lines) > _FAILURES_SHOWN:
            lines = [*lines[:_FAILURES_SHOWN], f"The report lists all {len(bad)}."]
        seconds = round(time.monotonic() - start, 3)
        if any(attempt.hung for attempt in bad):
            return Check(name, "hung", seconds, message="\n".join(lines))
        return Check(name, "failed" if bad else "passed", seconds, message="\n".join(lines))


def _failed(attempts: Attempts) -> Attempts:
    return {name: attempt for name, attempt in attempts.items() if attempt.error}


def _new_failures(after: Attempts, before: Mapping[str, Attempt]) -> Attempts:
    """The attempts in `after` that are not in `before`, or had another error there."""
    return {n: a for n, a in after.items() if n not in before or before[n].error != a.error}


def _lacks_a_package(attempt: Attempt) -> bool:
    return bool(attempt.missing and "." not in attempt.missing)
