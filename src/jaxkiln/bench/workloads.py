"""Finding the workloads in benchmarks/. Their source is parsed, so listing them needs no venv."""

import ast
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import product
from pathlib import Path

from jaxkiln.util.errors import InputError

_PREFIX = "bench_"
# A worker imports these before it looks at the user's folder.
_RESERVED_MODULES = ("harness", "smoke")


@dataclass(frozen=True)
class Workload:
    name: str
    module: str
    function: str
    arguments: Mapping[str, object]
    definition: str


def find_workloads(folders: Sequence[Path], backend: str) -> list[Workload]:
    """The workloads in `folders`. A file in a later folder replaces an earlier one of its name."""
    files = {file.name: file for folder in folders for file in sorted(folder.glob("[!.]*.py"))}
    found: dict[str, Workload] = {}
    for file in filter(Path.is_file, files.values()):
        for workload in _read(file, backend):
            if duplicate := found.get(workload.name):
                problem = f"{duplicate.module}.py has a workload {duplicate.name} already"
                raise _bad_workload(file, problem, "rename one of them.")
            found[workload.name] = workload
    return list(found.values())


def select(workloads: Sequence[Workload], only: Sequence[str]) -> list[Workload]:
    """The workloads that `only` selects, each entry by exact name, or else by glob or prefix."""
    names = [workload.name for workload in workloads]
    chosen = set() if only else set(names)
    for word in only:
        matches = {name for name in names if name.startswith(word) or fnmatchcase(name, word)}
        if not matches:
            raise InputError(
                "unknown-workload",
                f"No workload is called {word!r}. There are: {', '.join(names)}.",
                remedy="give one of these names, a prefix of some, or a glob such as '*/1024'.",
            )
        chosen |= {word} if word in names else matches
    return [workload for workload in workloads if workload.name in chosen]


def _read(file: Path, backend: str) -> Iterator[Workload]:
    source = file.read_bytes()
    if f"def {_PREFIX}".encode() not in source:
        return
    if "." in file.stem or file.stem in _RESERVED_MODULES:
        raise _bad_workload(file, "it cannot be imported under that name", "rename the file.")
    try:
        tree = ast.parse(source, file.name)
    except (SyntaxError, ValueError) as error:
        raise _bad_workload(file, str(error), "correct that line.") from None
    definition = hashlib.sha256(source).hexdigest()[:16]
    for node in tree.body:
        if isinstance(node, ast.FunctionDef) and node.name.startswith(_PREFIX):
            stem = node.name.removeprefix(_PREFIX).replace("__", "/")
            for arguments in _variants(file, node, backend):
                name = "/".join([stem, *map(str, arguments.values())])
                yield Workload(name, file.stem, node.name, arguments, definition)


def _variants(file: Path, function: ast.FunctionDef, backend: str) -> Iterator[dict[str, object]]:
    calls = [
        decorator
        for decorator in function.decorator_list
        if isinstance(decorator, ast.Call) and ast.unparse(decorator.func).endswith("variants")
    ]
    if not calls:
        yield {}
    for call in calls:
        try:
            grid = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in call.keywords}
            on = grid.pop("on", backend)
            if (
                call.args
                or on not in ("cpu", "gpu")
                or not all(map(_is_list_of_scalars, grid.values()))
            ):
                raise ValueError
        except (ValueError, TypeError):
            raise _bad_workload(
                file,
                f"the variants of {function.name} in line {call.lineno} cannot be read",
                'write out lists of numbers or strings, as in @variants(on="cpu", size=[64, 512]).',
            ) from None
        if on == backend:
            yield from (dict(zip(grid, values, strict=True)) for values in product(*grid.values()))


def _is_list_of_scalars(values: object) -> bool:
    if not isinstance(values, list | tuple) or not values:
        return False
    return all(isinstance(value, str | int | float) for value in values)


def _bad_workload(file: Path, problem: str, remedy: str) -> InputError:
    return InputError("bad-workload", f"{file}: {problem}.", remedy=remedy)
