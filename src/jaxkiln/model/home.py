"""The layout of JAXKILN_HOME. Every folder in it is named here, and nowhere else."""

from dataclasses import dataclass
from pathlib import Path


class _HomePath:
    """A path below the home folder."""

    def __init__(self, relative: str) -> None:
        self._relative = relative

    def __get__(self, home: "Home", owner: type) -> Path:
        return home.root / self._relative


@dataclass(frozen=True)
class Home:
    root: Path

    # `clean` never evicts these: they may hold edits, or only `purge` removes them.
    clones = _HomePath("git")
    work = _HomePath("work")  # a folder for each profile; see Workdir
    set_aside = _HomePath("set-aside")  # edits that were moved out of a work tree
    toolkits = _HomePath("toolkits")
    pythons = _HomePath("python")  # downloaded by ./kiln, whose venvs link to them
    install_record = _HomePath("installed.json")
    nights = _HomePath("nightly")
    bench_history = _HomePath("history/bench")

    # Downloads and results, which can be fetched or made again.
    native_store = _HomePath("store")
    jax_store = _HomePath("cache/jax")
    downloads = _HomePath("downloads")
    nvidia_downloads = _HomePath("downloads/nvidia")
    tools = _HomePath("tools")
    bundles = _HomePath("bundles")
    venvs = _HomePath("venvs")
    bytecode = _HomePath("bytecode")
    logs = _HomePath("logs")
    caches = _HomePath("cache")
    bazel_actions = _HomePath("cache/actions")
    bazel_downloads = _HomePath("cache/repository")
    audits = _HomePath("cache/audits")
    hermetic_lists = _HomePath("cache/hermetic")
    syntax_checks = _HomePath("cache/compiled")
    nvidia_offers = _HomePath("cache/nvidia-offers.json")
    tuning = _HomePath("cache/tuning")

    # Small notes, and the names of file locks.
    build_attempts = _HomePath("outputs")
    local_paths = _HomePath("paths")
    key_locks = _HomePath("cache/keys")
    profile_locks = _HomePath("locks")
