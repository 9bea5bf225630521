"""Which inputs affect the native wheels, and the cache key and version labels made from them."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cache

from packaging.version import Version

from jaxkiln.model.checkout import Checkout, Sources
from jaxkiln.model.kinds import repository_of
from jaxkiln.model.machine import Compiler, Cuda, Host, LocalToolkit, Python
from jaxkiln.model.patch import PatchResult, PatchState
from jaxkiln.util.secrets import is_secret

BASE_INPUT = "base"  # a key input that only a partial build has
# Anything that is not listed here counts as native.
_NON_NATIVE_FOLDERS = (
    *("jax/", "tests/", "docs/", "examples/", "benchmarks/", "ci/", ".github/"),
    *("cloud_tpu_colabs/", "design_notes/", "images/", "notebooks/"),
)
_NON_NATIVE_FILES = (
    *("setup.py", "setup.cfg", "pyproject.toml", "build_wheel.py"),  # these pack only jax
    *("README.md", "CHANGELOG.md", "CONTRIBUTING.md", "AUTHORS", "CITATION.bib"),
    *("conftest.py", "pytest.ini", "mypy.ini", "pyrefly.toml", "pylintrc"),
    *(".editorconfig", ".gitignore", ".pre-commit-config.yaml", ".readthedocs.yml"),
)
# Options that change how fast Bazel works and what it prints, but not what it makes.
_NEUTRAL_OPTIONS = (
    *("jobs", "local_*resources", "keep_going", "loading_phase_threads"),
    *("disk_cache", "repository_cache", "distdir", "experimental_disk_cache_*", "remote_*"),
    *("google_*credentials", "tls_*", "credential_helper*", "experimental_remote_*", "bes_*"),
    *("verbose_failures", "announce_rc", "color", "curses", "show_*", "subcommands", "profile"),
    *("build_event_*", "execution_log_*", "explain", "verbose_explanations", "sandbox_debug"),
)
_CHOOSES_WORKERS = "remote_default_*"  # not neutral: the workers determine the compiler
_NEUTRAL_STARTUP_OPTIONS = (
    *("bazelrc", "host_jvm_*", "output_*", "install_base", "server_*", "*_timeout_secs"),
    *("batch*", "max_idle_secs", "io_nice_level", "block_for_lock", "client_debug"),
    *("idle_server_tasks", "shutdown_on_low_sys_mem", "autodetect_server_javabase"),
)
_TUNED_TO_CPU = re.compile(r"(?:arch|cpu|tune|features)[= ]native\b|native_arch|[-/]Q?xHost")


def is_native(path: str, checkout: Checkout) -> bool:
    """Whether the file is an input of the native build."""
    if checkout.project == "tensorflow":  # Bazel packs its Python files too, into one wheel
        return not (path.startswith(".github/") or re.fullmatch(r"[A-Z_]+\.md", path))
    return is_native_in_jax(path, checkout.version)


def is_native_in_jax(path: str, version: str) -> bool:
    if path == "jax/version.py":  # copied into jaxlib
        return True
    if path == "jax/tools/build_utils.py":  # packed the native wheels until it moved to jaxlib/
        return Version(version) <= Version("0.5.1")
    if path.startswith("jaxlib/") and path.endswith("_test.py"):
        return False
    return not (path.startswith(_NON_NATIVE_FOLDERS) or path in _NON_NATIVE_FILES)


def native_files(patch: PatchResult, version: str) -> tuple[str, ...]:
    return tuple(
        path
        for path in patch.files
        if path not in patch.set_aside
        and (patch.project != "jax" or is_native_in_jax(path, version))
    )


def applied(patches: Iterable[PatchResult]) -> tuple[PatchResult, ...]:
    return tuple(patch for patch in patches if patch.state is PatchState.APPLIED)


def native_patches(patches: Iterable[PatchResult], version: str) -> tuple[PatchResult, ...]:
    return tuple(patch for patch in applied(patches) if native_files(patch, version))


def external_patches(patches: Iterable[PatchResult]) -> tuple[PatchResult, ...]:
    return tuple(patch for patch in applied(patches) if repository_of(patch.project))


def tree_digest(entries: Mapping[str, str], checkout: Checkout) -> str:
    """A digest of a tree's native inputs. `entries` maps each path to its mode and content id."""
    return digest({path: entry for path, entry in entries.items() if is_native(path, checkout)})


def key_inputs(
    sources: Sources,
    host: Host,
    python: Python,
    cuda: Cuda | None,
    compiler: Compiler | None,
    toolkit: LocalToolkit | None,
    options: Sequence[str],
    **others: str | None,
) -> dict[str, str]:
    """Everything the native wheels depend on. Options are hashed, as these values are shared."""
    xla = sources.checkout.xla
    xla_patches = [patch for patch in applied(sources.patches) if patch.project == "xla"]
    external = external_patches(sources.patches)
    changing = [option for option in options if changes_code(option)]
    inputs = {
        "sources": sources.native_inputs,
        "xla": xla and xla.pin.commit,
        "xla_patches": xla_patches and series_digest(xla_patches),
        "external_patches": external and series_digest(external),
        "python": python.abi,
        "platform": host.platform,
        "compiler": compiler and f"{compiler.family} {compiler.version}",
        "glibc": compiler and host.glibc,  # a hermetic compiler brings its own glibc
        "cuda": cuda and cuda.version,
        "cudnn": cuda and cuda.cudnn,
        "compute": cuda and ",".join(sorted(cuda.compute)),
        "toolkit": cuda and cuda.toolkit,
        "nvcc": toolkit and toolkit.nvcc,
        "options": changing and options_digest(changing),
        **others,
    }
    return {name: str(value) for name, value in inputs.items() if value}


def changes_code(option: str) -> bool:
    """Whether a Bazel build option may change what is built."""
    return _is_among(option, [_CHOOSES_WORKERS]) or not _is_among(option, _NEUTRAL_OPTIONS)


def startup_changes_code(option: str) -> bool:
    """Whether a Bazel startup option may change what is built, as --nohome_rc does."""
    return not _is_among(option, _NEUTRAL_STARTUP_OPTIONS)


def _is_among(option: str, patterns: Iterable[str]) -> bool:
    name = option.partition("=")[0].removeprefix("--")
    return any(fnmatchcase(n, p) for p in patterns for n in (name, name.removeprefix("no")))


def is_tuned_to_cpu(texts: Iterable[str]) -> bool:
    """Whether any text has -march=native or a similar option."""
    return any(map(_TUNED_TO_CPU.search, texts))


def has_unhashed_inputs(options: Iterable[str]) -> bool:
    """Whether an option points Bazel at local folders, whose files are not hashed into the key."""
    pattern = r"--((override|inject)_(repository|module)|(repo|action)_env=LOCAL_)"
    return any(re.match(pattern, option) for option in options)


def options_digest(options: Sequence[str]) -> str:
    """Hash the options, each of which may start with an rc file's command.

    If one contains a secret, a slow hash is used: keys are published, and a fast hash would let
    anyone try billions of passwords. The salt is fixed, since other machines must get the same key.
    """
    has_secret = any(is_secret(re.sub(r"^[^-]\S* ", "", option)) for option in options)
    return _slow_hash(digest(options)) if has_secret else digest(options)


@cache
def _slow_hash(text: str) -> str:
    cost = {"n": 1 << 16, "r": 8, "p": 1, "maxmem": 1 << 27}  # 64 MiB
    return hashlib.scrypt(text.encode(), salt=b"jaxkiln native key", dklen=32, **cost).hex()


def series_digest(patches: Sequence[PatchResult]) -> str:
    """A digest of the patches' diffs, in order."""
    return digest([[patch.project, patch.sha256] for patch in patches])


def local_label(origin: str, patches: Sequence[PatchResult]) -> str:
    """A PEP 440 local version. Each part starts with a letter, or pip would read it as a number."""
    patch_part = f"p{series_digest(patches)[:10]}" if patches else ""
    return ".".join(filter(None, (origin, patch_part)))


def digest(value: object) -> str:
    """The SHA-256 of a value's JSON form."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
