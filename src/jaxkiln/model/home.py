"""The layout of JAXKILN_HOME. Every folder in it is named here, and nowhere else."""

from dataclasses import dataclass
from pathlib import Path


class _Place:
    """A path below the home folder."""

    def __init__(self, relative: str) -> None:
        self._relative = relative

    def __get__(self, home: "Home", owner: type) -> Path:
        return home.root / self._relative


@dataclass(frozen=True)
class Home:
    root: Path

    # `clean` never evicts these: they may hold edits, or are for `purge` to remove.
    clones = _Place("git")
    work = _Place("work")  # a folder for each profile; see Workdir
    set_aside = _Place("set-aside")  # edits that were moved out of a work tree
    toolkits = _Place("toolkits")
    install_record = _Place("installed.json")
    nights = _Place("nightly")
    bench_history = _Place("history/bench")

    # Downloads and results, which can be fetched or made again.
    native_store = _Place("store")
    jax_store = _Place("cache/jax")
    downloads = _Place("downloads")
    nvidia_downloads = _Place("downloads/nvidia")
    tools = _Place("tools")
    bundles = _Place("bundles")
    venvs = _Place("venvs")
    bytecode = _Place("bytecode")
    logs = _Place("logs")
    caches = _Place("cache")
    bazel_actions = _Place("cache/actions")
    bazel_downloads = _Place("cache/repository")
    audits = _Place("cache/audits")
    hermetic_lists = _Place("cache/hermetic")
    syntax_checks = _Place("cache/compiled")
    tuning = _Place("cache/tuning")

    # Small notes, and the names of file locks.
    build_attempts = _Place("outputs")
    local_paths = _Place("paths")
    key_locks = _Place("cache/keys")
    profile_locks = _Place("locks")
