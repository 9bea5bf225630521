"""Seeded one-line breakages of real JAX: none that stops a module from importing may pass.

To save a build for each, the line is changed in one venv and the manifest is given the patch. The
smoke test's check `modules` then runs alone. What it passes goes to a judge that shares no code
with it. POSIX only.
"""

import argparse
import ast
import difflib
import os
import random
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from jaxkiln.config.formats import read_manifest
from jaxkiln.model.manifest import Manifest, PatchFile
from jaxkiln.model.patch import PatchState
from jaxkiln.patches.parse import parse_patch
from jaxkiln.smoke.checks import bytecode_folder, seal_bytecode
from jaxkiln.smoke.load_checks import LoadChecks
from jaxkiln.smoke.loader import Loader
from jaxkiln.smoke.venv import interpreter, site_packages
from tests.speed._race import BIN, run

KINDS = ("a deleted name", "a bad import", "a syntax error")
BAD_IMPORTS = ("import nunpy", "import tensorflow", "from jax import nothing", "import jax.nowhere")
# Prints the modules that import. The first ones each get a process, and the rest share one.
JUDGE = """
import importlib, os, sys
import jax
alone, together = (part.split() for part in sys.stdin.read().split(";"))
for names in [*([name] for name in alone), together]:
    if not os.fork():
        for name in names:
            try:
                importlib.import_module(name)
                print(name, "alone" if names is not together else "together", flush=True)
            except BaseException:
                pass
        os._exit(0)
    os.wait()
"""


@dataclass(frozen=True)
class Mutation:
    kind: str
    path: str
    text: str
    name: str | None = None  # that was deleted


def mutations(sources: dict[str, str], seed: int) -> Iterator[Mutation]:
    pick, paths, count = random.Random(seed), sorted(sources), 0
    while True:
        path, kind = pick.choice(paths), KINDS[count % len(KINDS)]
        lines, name = sources[path].splitlines(keepends=True), None
        statements = [
            node
            for node in ast.parse(sources[path]).body
            if not hasattr(node, "decorator_list") or kind == KINDS[0]
            if not isinstance(node, ast.Expr) and getattr(node, "module", "") != "__future__"
        ]
        if kind == KINDS[0]:
            statements = [node for node in statements if bound_name(node)]
        if not statements:
            continue
        node = pick.choice(statements)
        row = node.lineno - 1
        if kind == KINDS[1]:
            lines.insert(row, f"{pick.choice(BAD_IMPORTS)}\n")
        elif kind == KINDS[2]:
            lines[row] = f") {lines[row]}"
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            name = node.name
            lines[row] = lines[row].replace(f" {name}", f" {name}_gone", 1)
        else:
            name = bound_name(node)
            del lines[row]
        count += 1
        yield Mutation(kind, path, "".join(lines), name)


def bound_name(node: ast.stmt) -> str | None:
    """The name that a change to the statement's first line can delete."""
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return node.name
    if node.lineno != node.end_lineno:
        return None
    if isinstance(node, ast.Import | ast.ImportFrom):
        return node.names[0].asname or node.names[0].name.rpartition(".")[2]
    return getattr(node.targets[0], "id", None) if isinstance(node, ast.Assign) else None


def with_patch(manifest: Manifest, mutation: Mutation, old: str) -> Manifest:
    texts = (text.splitlines(keepends=True) for text in (old, mutation.text))
    rows = difflib.unified_diff(
        next(texts), next(texts), f"a/{mutation.path}", f"b/{mutation.path}"
    )
    patch = parse_patch(Path("mutation.patch"), "jax", "".join(rows).encode())
    result, file = patch.result(PatchState.APPLIED, ""), PatchFile.of(patch, Path())
    return replace(manifest, patches=(result,), series=(file,))


def importing(venv: Path, sources: dict[str, str], mutation: Mutation) -> set[str]:
    """Tried alone: the changed module, and up to 20 that spell its name and the deleted one."""
    names = {path: path[:-3].replace("/", ".").removesuffix(".__init__") for path in sources}
    words = (names[mutation.path].rpartition(".")[2], mutation.name)
    users = [
        names[path]
        for path, text in sources.items()
        if all(word and re.search(rf"\b{re.escape(word)}\b", text) for word in words)
    ]
    request = f"{' '.join([names[mutation.path], *users[:20]])};{' '.join(names.values())}"
    argv = (interpreter(venv), "-I", f"-Xpycache_prefix={bytecode_folder()}", "-c", JUDGE)
    done = subprocess.run(argv, input=request, capture_output=True, text=True, cwd=venv)
    return set(done.stdout.splitlines())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    arguments, outcomes = parser.parse_args(), Counter[tuple[str, str]]()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        os.environ.setdefault("JAXKILN_HOME", str(folder / "home"))
        (folder / "patches").mkdir()
        run(folder, BIN / "jaxkiln", "build", "--profile=quick")
        run(folder, BIN / "jaxkiln", "verify", f"--venv={(venv := folder / 'venv')}")
        site, manifest = site_packages(venv), read_manifest(folder / "dist")
        files = sorted(site.glob("jax/**/*.py"))
        sources = {file.relative_to(site).as_posix(): file.read_text("utf-8") for file in files}
        del sources["jax/version.py"]  # which the build writes

        for _, mutation in zip(
            range(arguments.count), mutations(sources, arguments.seed), strict=False
        ):
            file, old = site / mutation.path, sources[mutation.path]
            file.write_text(mutation.text, "utf-8")
            loader = Loader(
                interpreter(venv), with_patch(manifest, mutation, old), folder / "log", 600
            )
            with ExitStack() as stack:
                checks = LoadChecks(loader, venv, "cpu", stack)
                checks.start_modules()
                check = checks.check_modules()
            after = importing(venv, sources, mutation) if check.status == "passed" else None
            seal_bytecode(interpreter(venv))
            file.write_text(old, "utf-8")
            if after is None:
                is_named = mutation.path in check.message and "mutation.patch" in check.message
                outcome = "failed, with file and patch" if is_named else "failed, with the patch"
            elif stopped := importing(venv, sources, mutation) - after:
                outcome = "PASSED, and stops an import"
                print(*sorted(stopped)[:5], sep="\n")
            else:
                outcome = "passed, and stops no import"
            outcomes[mutation.kind, outcome] += 1
            print(f"{mutation.path}, {mutation.kind}: {outcome}", flush=True)

    for (kind, outcome), count in sorted(outcomes.items()):
        print(f"{count:3} with {kind}: {outcome}")
    wrong = sum(count for (_, outcome), count in outcomes.items() if outcome.startswith("PASSED"))
    print(f"{wrong} of {outcomes.total()} passed and stop an import; the target is 0")
    return int(bool(wrong))


if __name__ == "__main__":
    sys.exit(main())
