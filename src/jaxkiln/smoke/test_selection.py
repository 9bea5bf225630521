"""Which of JAX's own tests to run, and how many at once."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from jaxkiln.util.errors import InputError
from jaxkiln.util.text import did_you_mean

PATCHED, CORE = "patched", "core"
REQUIREMENTS_FILE = "build/test-requirements.txt"
SUPPORT_FILES = ("conftest.py", "pyproject.toml", REQUIREMENTS_FILE)
# The `core` tests. Any that a JAX version lacks is skipped. None of them uses the network.
_CORE = (
    *("aot", "batching", "core", "dtypes", "fft", "jax_jit"),
    *("lax_numpy_einsum", "linalg", "pickle", "random", "tree_util"),
)
_TEST_FILE = re.compile(r"(tests|jax|jaxlib(?!/tools/))/.*_test\.py|tests/(.*/)?test_[^/]*\.py")
_SOURCE_FILE = re.compile(r"(?:jax|jaxlib(?:/(?:cpu|gpu|cuda|rocm))?)/(.+?)\.(?:py|cc|h|cu\.cc)")
# Maps a word in a source path to the words that the names of its test files use.
_SYNONYMS = {
    "ad": ("autodiff",),
    "derivatives": ("api",),
    "hybrid": ("linalg",),
    "lapack": ("linalg",),
    "prng": ("random",),
    "pytree": ("tree", "util"),
    "reductions": ("reducers",),
    "solver": ("linalg",),
    "ufuncs": ("ufuncs", "operators"),
}
_IGNORED_WORDS = {"", "src", "init", "experimental", "py", "test", "tests"}
_RUNNERS = ("pytest", "pytest-xdist", "pytest-timeout")
_UNUSED_TOOLS = ("auditwheel", "build", "scipy-stubs", "wheel")
_HOST_GIB, _GPU_GIB = 2, 3  # for each worker; the second is what JAX's own CI allows


@dataclass(frozen=True)
class Selection:
    """The selected tests, as paths in JAX's tree. Those in `named` may end in ::Class::test."""

    named: tuple[str, ...]
    patched: tuple[str, ...]
    core: tuple[str, ...]
    untested: tuple[str, ...]  # patched source files for which no test was found

    @property
    def parts(self) -> dict[str, tuple[str, ...]]:
        return {"named": self.named, PATCHED: self.patched, CORE: self.core}


def is_test(path: str) -> bool:
    return bool(_TEST_FILE.fullmatch(path))


def is_test_input(path: str) -> bool:
    """Whether a test run needs this file: a test, its data or a support file."""
    return path.startswith("tests/") or path in SUPPORT_FILES or is_test(path)


def select(
    asked: Sequence[str],
    tests: Collection[str],
    changed: Iterable[str],
    read: Callable[[str], str],
    *,
    core_if_empty: bool,
) -> Selection:
    """Resolve `asked`, the values of --upstream-tests, to test files.

    `tests` are the tree's test files, and `changed` are the files that the patches touch.
    """
    named = [found for name in asked if name not in (PATCHED, CORE) for found in _find(name, tests)]
    patched, untested = set(), []
    for path in dict.fromkeys(changed if PATCHED in asked else ()):
        if is_test(path):
            patched |= {path} & {*tests}
        elif found := tests_of(path, tests, read):
            patched.update(found)
        elif _SOURCE_FILE.fullmatch(path):
            untested.append(path)
    wants_core = CORE in asked or (core_if_empty and not (named or patched))
    core = {f"tests/{name}_test.py" for name in _CORE if wants_core} & {*tests}
    return Selection(
        tuple(dict.fromkeys(named)),
        tuple(sorted(patched - {*named})),
        tuple(sorted(core - patched - {*named})),
        tuple(untested),
    )


def tests_of(path: str, tests: Collection[str], read: Callable[[str], str]) -> list[str]:
    """The test files whose names best match a source path, or if none does, those importing it."""
    if not (source := _SOURCE_FILE.fullmatch(path)):
        return []
    # Those in multiprocess/ need a launcher of their own.
    usable = [t for t in tests if t.startswith("tests/") and "/multiprocess/" not in t]
    words = {other for word in _words(source[1]) for other in _SYNONYMS.get(word, (word,))}
    scores = {t: (len(_words(t) & words), -len(_words(t) - words)) for t in usable}
    if (best := max(scores.values(), default=(0, 0)))[0]:
        return [test for test in usable if scores[test] == best]
    module = re.escape(path.removesuffix(".py").removesuffix("/__init__").replace("/", "."))
    package, _, name = module.rpartition(r"\.")
    imports = rf"(?m)^\s*((from|import) {module}\b|from {package} import [\w ,]*\b{name}\b)"
    return [test for test in usable if package and re.search(imports, read(test))]


def requirements(upstream_list: str, extra: Sequence[str]) -> list[str]:
    """The packages to install for JAX's tests: its own list, and the user's `extra` packages.

    A package in `extra` replaces JAX's line for the same package.
    """
    skipped = {*_UNUSED_TOOLS, *map(_package, extra), None}
    lines = (line.partition("#")[0].strip() for line in upstream_list.splitlines())
    return [*_RUNNERS, *(line for line in lines if _package(line) not in skipped), *extra]


def workers(cores: int, host_gib: float, free_gpu_gib: Sequence[float] | None) -> int:
    """How many pytest workers fit the cores and the memory. `free_gpu_gib` is None on the CPU.

    Workers are spread evenly over the GPUs, so the fullest GPU sets the limit.
    """
    limits = [cores, int(host_gib // _HOST_GIB)]
    if free_gpu_gib is not None:
        limits.append(len(free_gpu_gib) * int(min(free_gpu_gib, default=0) // _GPU_GIB))
    return max(min(limits), 1)


def _package(line: str) -> str | None:
    with suppress(InvalidRequirement):
        return canonicalize_name(Requirement(line).name)
    return None


def _words(path: str) -> set[str]:
    return set(re.split(r"[/_.]", path)) - _IGNORED_WORDS


def _find(name: str, tests: Collection[str]) -> list[str]:
    """The test files for a file or folder name, in which tests/ and .py are optional."""
    given, colons, rest = name.partition("::")
    given = given.replace("\\", "/").removeprefix("./").rstrip("/")
    for path in (f"tests/{given}", given):
        files = (t for t in tests if t in (path, f"{path}.py") or t.startswith(f"{path}/"))
        if found := [f"{file}{colons}{rest}" for file in sorted(files)]:
            return found
    close = did_you_mean(given, [PATCHED, CORE, *tests, *(t.removeprefix("tests/") for t in tests)])
    raise InputError(
        "bad-setting",
        f"JAX has no test file {given!r} at this set's commit.{close}",
        remedy="give --upstream-tests patched, core, or files such as tests/fft_test.py.",
    )
