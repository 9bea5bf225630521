"""Running benchmarks/smoke.py in a venv: its results, and the NVIDIA libraries that it loaded."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from typing import Any, Literal

from jaxkiln.config import paths
from jaxkiln.model.kinds import Fault
from jaxkiln.model.manifest import Manifest
from jaxkiln.smoke.venv import records, site_packages
from jaxkiln.util import process
from jaxkiln.util.command import Command
from jaxkiln.util.errors import InterruptError
from jaxkiln.util.files import scratch_folder

Backend = Literal["cpu", "gpu"]
Status = Literal["passed", "failed", "crashed", "hung", "not-run"]
# Variables that would change what is tested, or that can hold the login for a store or an index.
NOT_FOR_TESTS = ("JAX_*", "PYTHON*", "JAXKILN_*", "TWINE_*", "UV_PUBLISH_*")
_WAIT_SECONDS = 0.2  # on Windows, Ctrl-C does not interrupt a wait
# Maps the prefix of a library's name to a word in the name of the PyPI package that ships it.
_PACKAGES = {
    "cublas": "cublas",
    "cudart": "cuda-runtime",
    "cudnn": "cudnn",
    "cufft": "cufft",
    "cupti": "cupti",
    "curand": "curand",
    "cusolver": "cusolver",
    "cusparse": "cusparse",
    "nccl": "nccl",
    "nvJitLink": "nvjitlink",
    "nvrtc": "nvrtc",
    "nvshmem": "nvshmem",
    "nvvm": "nvvm",
}
_NVIDIA_LIBRARY = re.compile(
    rf"(lib(?:({'|'.join(_PACKAGES)})[\w-]*|cuda|nvidia-[\w-]+))\.so\.?([\d.]*)"
)


@dataclass(frozen=True)
class Check:
    """The outcome of one check, as it appears in the reports."""

    name: str
    status: Status
    seconds: float = 0.0
    device: str | None = None
    message: str = ""
    fault: Fault | None = None


@dataclass(frozen=True)
class CheckResults:
    """The results that benchmarks/smoke.py reported."""

    checks: tuple[Check, ...]
    lacking: Mapping[str, str]  # the checks skipped for this JAX or GPU, with the reasons
    places: Mapping[str, Sequence[str]]  # each failed check's traceback, as FILE:LINE
    mapped: Sequence[str]  # the shared libraries that were loaded at the end
    compiler_folder: str | None  # where JAX told XLA to look for ptxas and libdevice


@dataclass(frozen=True)
class NvidiaLibrary:
    name: str
    path: str
    version: str | None  # the package's version, or for a system library the one in its file name
    origin: str  # venv, system or driver


class RunningChecks:
    """benchmarks/smoke.py in a thread. Leaving the `with` block stops it."""

    def __init__(
        self, python: Path, tested: Manifest, backend: Backend, log: Path, timeout: int
    ) -> None:
        self._cancelled, self._past_import = Event(), Event()
        self._pool = ThreadPoolExecutor(1)
        self._future = self._pool.submit(self._run, python, tested, backend, log, timeout)
        self._future.add_done_callback(lambda _: self._past_import.set())

    def __enter__(self) -> "RunningChecks":
        return self

    def __exit__(self, *_: object) -> None:
        self._cancelled.set()
        self._pool.shutdown()

    def import_passes(self) -> bool:
        """Wait for the outcome of the first check, `import`."""
        while not self._past_import.wait(_WAIT_SECONDS):
            pass
        return not self._future.done() or self.results().checks[0].status == "passed"

    def results(self) -> CheckResults:
        while not wait([self._future], _WAIT_SECONDS).done:
            pass
        return self._future.result()

    def _run(
        self, python: Path, tested: Manifest, backend: Backend, log: Path, timeout: int
    ) -> CheckResults:
        with scratch_folder() as folder:
            file = folder / "events.jsonl"
            file.touch()

            def on_tick() -> None:
                if self._cancelled.is_set():
                    raise InterruptError
                if any(event.get("status") == "passed" for event in read_events(file)):
                    self._past_import.set()

            command = script_command(python, tested, "smoke.py", backend, folder, str(file))
            result = process.run_logged(command, log, on_tick=on_tick, timeout=timeout)
            return _results(list(read_events(file)), result.code, timeout)


def _results(events: Sequence[dict[str, Any]], code: int | None, timeout: int) -> CheckResults:
    facts = {key: value for e in events if "status" not in e for key, value in e.items()}
    lacking = facts.get("lacking", {})
    planned = [name for name in facts.get("planned", ["start"]) if name not in lacking]
    checks = [Check(**event) for event in events if "status" in event]
    return CheckResults(
        _with_unreported(planned, checks, code, timeout),
        lacking,
        facts.get("places", {}),
        facts.get("mapped", ()),
        facts.get("compiler_folder"),
    )


def script_command(
    python: Path, tested: Manifest, script: str, backend: Backend, folder: Path, *arguments: str
) -> Command:
    """The command that runs a script of benchmarks/ with the venv's Python.

    It runs isolated (-I) in an empty folder, so that jax can only come from the venv.
    """
    gpu = "rocm" if tested.rocm else "cuda"
    env = {
        "JAXKILN_PROJECT": tested.project,
        "JAXKILN_BACKEND": backend,
        # Include cpu: with only a GPU platform and no GPU, JAX raises an empty AssertionError.
        "JAX_PLATFORMS": "cpu" if backend == "cpu" else f"{gpu},cpu",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    }
    if script in ("smoke.py", "loading.py"):  # a benchmark keeps OpenBLAS as users have it
        env["OPENBLAS_THREAD_TIMEOUT"] = "4"  # or its idle threads spin, and take the second core
    options = ("-I", "-u", "-Xfaulthandler", f"-Xpycache_prefix={bytecode_folder()}")
    argv = (str(python), *options, str(paths.bundled("benchmarks", script)), backend, *arguments)
    return Command(argv, folder, env, unset=NOT_FOR_TESTS)


def seal_bytecode(python: Path) -> None:
    """Make the cached bytecode hash-based, so that the next venv at this path can reuse it."""
    script = Path(__file__).with_name("seal_bytecode.py")
    process.output_of(python, "-I", script, bytecode_folder())


def bytecode_folder() -> Path:
    return paths.home().bytecode


def read_events(events: Path) -> Iterator[dict[str, Any]]:
    """Parse the JSON lines that a script has written so far."""
    for line in events.read_text(encoding="utf-8").splitlines():
        with suppress(ValueError):  # a crash can cut the last line
            yield json.loads(line)


def loaded_libraries(mapped: Sequence[str], venv: Path) -> list[NvidiaLibrary]:
    """Pick out NVIDIA's libraries from the loaded ones, each with its version and origin."""
    site = site_packages(venv).resolve()
    versions = {
        site / path: info.stem.partition("-")[2] for info, path, _ in records(site, "nvidia*")
    }
    return [
        NvidiaLibrary(
            name[1],
            str(file),
            versions.get(file) or name[3] or None,
            "venv" if file.is_relative_to(site) else "system" if name[2] else "driver",
        )
        for file in map(Path, mapped)
        if (name := _NVIDIA_LIBRARY.fullmatch(file.name))
    ]


def system_fallbacks(results: CheckResults, venv: Path, runtime: Sequence[str]) -> list[str]:
    """Describe each CUDA component that came from the system although the venv should supply it.

    `runtime` is the set's list of required NVIDIA packages.
    """
    site, libraries = site_packages(venv).resolve(), loaded_libraries(results.mapped, venv)
    installed = [folder.name for folder in site.glob("nvidia*.dist-info")]
    packages = " ".join([*runtime, *installed]).lower().replace("_", "-")
    in_venv = {library.name for library in libraries if library.origin == "venv"}
    found = [
        f"{library.name} {library.version or ''}".strip() + f" came from {library.path}"
        for library in libraries
        if library.origin == "system"
        and library.name not in in_venv
        and any(
            library.name.startswith(f"lib{start}") and word in packages
            for start, word in _PACKAGES.items()
        )
    ]
    # ptxas and libdevice are not mapped into the process, so check them on disk. XLA falls back
    # to the system's copies if the venv has none.
    if re.search(r"cuda-nvcc(?!-cu11)", packages):
        for name in ("ptxas", "libdevice.10.bc"):
            if not any(site.glob(f"nvidia/**/{name}")):
                found.append(f"{name} is not in the venv")
        folder = Path(results.compiler_folder or site).resolve()
        if folder.is_dir() and not folder.is_relative_to(site):
            found.append(f"ptxas and libdevice came from {folder}")
    return found


def _with_unreported(
    planned: list[str], checks: list[Check], code: int | None, timeout: int
) -> tuple[Check, ...]:
    """Add the planned checks that reported nothing, as hung, crashed or not run."""
    waiting = planned[len(checks) :]
    # After a failed check the script may skip the rest, but it still exits with code 0.
    gave_up = code == 0 and any(check.status == "failed" for check in checks)
    if (waiting or code != 0) and not gave_up:
        name = waiting.pop(0) if waiting else "exit"
        if code is None:
            checks.append(Check(name, "hung", message=f"hung: stopped after {timeout} s"))
        else:
            checks.append(Check(name, "crashed", message=f"crashed: {process.describe_exit(code)}"))
    return (
        *checks,
        *(Check(name, "not-run", message="an earlier check failed") for name in waiting),
    )
