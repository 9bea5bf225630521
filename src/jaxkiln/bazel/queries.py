"""Building Bazel queries and parsing their output.

Every query uses `aquery`. `cquery` would also read the `test` lines of .bazelrc, and so analyse a
different configuration from the one that is built.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from jaxkiln.model.kinds import Project, is_dependency

WITHOUT_LINKING = "--output_groups=compilation_outputs"
# Skip aspects: those of JAX's wheel rules would make every library depend on every file.
_COMMON_OPTIONS = ("--include_commandline=false", "--include_aspects=false")
_UNDER_BIN = re.compile(r"bazel-out/[^/]+/bin/(.+)")
_BY_PRODUCT = re.compile(r"(^|/)(_solib_[^/]*|_objs|[^/]*\.runfiles)/")
_NESTED = re.compile(r"(?:.*/)?third_party/(?:tsl|xla)/(.+)")


@dataclass(frozen=True)
class Action:
    """One action in aquery's output. `outputs` are relative to bazel-bin."""

    mnemonic: str
    target: str
    outputs: tuple[str, ...]
    is_for_tools: bool  # in the exec configuration, for tools that the build itself runs


def read_actions(lines: Iterable[str]) -> list[Action]:
    """Parse aquery's text output, ignoring Bazel's other lines."""
    found: list[dict[str, str]] = []
    for line in lines:
        if field := re.fullmatch(r"  (Mnemonic|Target|Outputs): \[?(.*?)\]?", line):
            if field[1] == "Mnemonic":
                found.append({})
            if found:
                found[-1][field[1]] = field[2]
    return [
        Action(
            fields["Mnemonic"],
            fields["Target"],
            tuple(m[1] for m in map(_UNDER_BIN.match, fields.get("Outputs", "").split(", ")) if m),
            bool(re.search(r"bazel-out/(host|[^/]*-exec[^/]*)/", fields.get("Outputs", ""))),
        )
        for fields in found
        if "Target" in fields
    ]


def compilers_of(targets: Sequence[str], files: Sequence[tuple[Project, str]]) -> tuple[str, ...]:
    """The aquery arguments that find the actions which compile or consume `files`.

    `--compile_one_dependency` does not work here: it looks only in a file's own package, where
    jaxlib's GPU sources have no rule, and may pick a rule that the wheels do not need.
    """
    labels = "|".join(pattern for project, path in files for pattern in _labels(project, path))
    owners = (
        f"let all = {_deps(targets)} in "
        f"let files = filter('^({labels})$', $all) in "
        "let groups = kind(filegroup, rdeps($all, $files, 1)) in "
        "kind('cc_|genrule', rdeps($all, $files + $groups, 1))"
    )
    return (
        *_COMMON_OPTIONS,
        "--include_artifacts=false",
        f"mnemonic('CppCompile|Genrule', {owners})",
    )


def builds_without_linking(actions: Sequence[Action]) -> list[tuple[str, ...]]:
    """The arguments of each `bazel build` needed to run the actions found by `compilers_of`."""
    compiled = sorted({action.target for action in actions if action.mnemonic != "Genrule"})
    generated = sorted({action.target for action in actions if action.mnemonic == "Genrule"})
    builds = [(WITHOUT_LINKING, *compiled)] if compiled else []
    return [*builds, tuple(generated)] if generated else builds


def one_library_of(targets: Sequence[str], repository: str) -> tuple[str, ...]:
    """The aquery arguments that find the compile actions of any one library in `repository`."""
    # bzlmod adds a suffix to the repository's name.
    inside = rf"filter('^@+{repository}([~+](override|[\d.]*))?//', {_deps(targets)})"
    library = rf"some(attr(srcs, '\.cc', kind(cc_library, {inside})))"
    return (*_COMMON_OPTIONS, f"mnemonic('CppCompile', {library})")


def fetch_all(targets: Sequence[str]) -> tuple[str, ...]:
    """The arguments that fetch all that `targets` need, also after an error, and build nothing."""
    return (*analysis_of(targets), "--keep_going")


def analysis_of(targets: Sequence[str]) -> tuple[str, ...]:
    return ("build", "--nobuild", *targets)


def repository_folders(actions: Sequence[Action]) -> set[str]:
    """The folders in the output base that hold the actions' sources, such as external/xla+."""
    outputs = (output for action in actions for output in action.outputs)
    return {match[0] for output in outputs if (match := re.match("external/[^/]+", output))}


def outputs_named(
    targets: Sequence[str], names: str, depending_on: Sequence[str] | None = None
) -> tuple[str, ...]:
    """The aquery arguments that find the actions with an output whose name matches `names`.

    `depending_on` keeps only the actions that depend on one of these JAX files. A BUILD file means
    all targets of its package. cc_library rules are skipped: each can make a .so, but no wheel
    includes it.
    """
    rules = "$all"
    if depending_on is not None:
        labels = "|".join(label for path in depending_on for label in _labels("jax", path))
        rules = f"rdeps($all, filter('^({labels})$', $all))"
    found = f"let all = {_deps(targets)} in {rules} except kind('^cc_library', $all)"
    return (*_COMMON_OPTIONS, f"outputs('.*/({names})', {found})")


def targets_by_output(actions: Sequence[Action], names: str) -> dict[str, str]:
    """Map each output whose name matches `names` to the target that builds it.

    JAX's packing script depends on second copies of many libraries, built in the exec
    configuration. Such a copy is included only if no other output has its name.
    """
    found = [
        (output, name, action)
        for action in actions
        for output in action.outputs
        if re.fullmatch(names, name := output.rpartition("/")[2]) and not _BY_PRODUCT.search(output)
    ]
    for_wheels = {name for _, name, action in found if not action.is_for_tools}
    return {
        output: action.target
        for output, name, action in found
        if not (action.is_for_tools and name in for_wheels)
    }


def escaped(text: str) -> str:
    """Escape `text` for a regular expression inside a query's single quotes."""
    return re.escape(text).replace("'", r"\x27")


def _deps(targets: Sequence[str]) -> str:
    return f"deps(set({' '.join(targets)}))"


def _labels(project: Project, path: str) -> list[str]:
    """Patterns for the labels that a source file can have.

    There can be two, since XLA and TensorFlow contain other repositories, such as @tsl in
    third_party/tsl/.
    """
    folder, _, name = path.rpartition("/")
    if name in ("BUILD", "BUILD.bazel"):
        return [f"@*//{escaped(folder)}:.*"]
    places = [("@[^/]+" if is_dependency(project) else "@*", path)]
    if project != "jax" and (nested := _NESTED.fullmatch(path)):
        places.append(("@[^/]+", nested[1]))
    return [f"{where}//:?{escaped(inner).replace('/', '[/:]')}" for where, inner in places]
