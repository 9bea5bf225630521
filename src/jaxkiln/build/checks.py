"""Checks during a build: no needed source file is missing, Python compiles, no patch is lost."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from jaxkiln.host.python import find_interpreter
from jaxkiln.model.findings import Finding
from jaxkiln.model.machine import Host, Python
from jaxkiln.patches.trees import Patched
from jaxkiln.source.contents import list_entries
from jaxkiln.upstream import members, native
from jaxkiln.upstream.members import is_jax_wheel_input
from jaxkiln.upstream.native import is_native
from jaxkiln.util import errors
from jaxkiln.util.errors import HostError, StepError
from jaxkiln.wheels import label
from jaxkiln.wheels.syntax import syntax_errors

# What lies in a packaged folder and is not meant for any wheel: build files, prose and tests.
_NEVER_PACKED = re.compile(
    r".*/(BUILD(\.\w+)?|README[^/]*|\.git\w+|[^/]*(\.bzl|\.md|\.rst|\.ipynb|_test\.py))"
    r"|.*/(tests|examples|g3doc)/.*"
)
_SHOWN = 10


def check_missing_files(patched: Patched, *, compiles: bool) -> list[Finding]:
    """Raise if the build reads a missing file, and note the others. `compiles`: Bazel will run."""
    checkout = patched.checkout
    lacking = list(patched.main.git.missing_files(patched.main.record.tree))
    xla = patched.trees.get("xla")
    in_xla = [f"XLA's {path}" for path in xla.git.missing_files(xla.record.tree)] if xla else []

    if checkout.project == "jax" and (needed := list(filter(is_jax_wheel_input, lacking))):
        raise errors.MissingFilesError(needed, "the jax wheel")
    if compiles and (needed := [path for path in lacking if is_native(path, checkout)] + in_xla):
        raise errors.MissingFilesError(needed, "the compile")
    if not (lacking or in_xla):
        return []
    notice = f"The source lacks {errors.listed(lacking + in_xla)}, which this build does not read."
    return [Finding(errors.CAUSE, "note", notice, "nothing is needed for this build.")]


@dataclass(frozen=True)
class WheelChecks:
    patched: Patched
    python: Python
    host: Host

    def check_jax_wheel(self, wheel: Path) -> list[Finding]:
        """Also compiles the patched Python of the native wheels, which may be hours away."""
        packed = label.member_names(wheel)
        self._require_packed([p for p in self._changed if p.startswith("jax/")], packed)
        return self._require_compiling({**label.python_files(wheel), **self._native_python()})

    def check_tensorflow_sources(self) -> list[Finding]:
        return self._require_compiling(self._native_python())

    def check_compiled_wheels(self, wheels: Collection[Path]) -> None:
        """Only new files: an old one that is not packed may be a tool that the build runs."""
        main = self.patched.main
        before = list_entries(main.git, main.record.start)
        if added := [path for path in self._native_python() if path not in before]:
            packed = {name for wheel in wheels for name in label.member_names(wheel)}
            self._require_packed([p for p in added if not members.member_for(p, packed)], ())

    @cached_property
    def _changed(self) -> list[str]:
        """The files that the series has added or changed, and not deleted again."""
        git, record = self.patched.main.git, self.patched.main.record
        if not native.applied(self.patched.results):
            return []
        changes = ("-r", "--name-only", "--diff-filter=d", record.start, record.tree)
        return git.names("diff-tree", *changes)

    def _native_python(self) -> dict[str, bytes]:
        git, tree = self.patched.main.git, self.patched.main.record.tree
        return {
            path: git.read(tree, path) or b""
            for path in self._changed
            if re.fullmatch(
                r"(jaxlib|tensorflow)/(?!tools/).*\.py|jax_plugins/.*/__init__.py", path
            )
        }

    def _blame(self, path: str) -> str:
        names = [p.name for p in native.applied(self.patched.results) if path in p.files]
        return f"{path} (from {', '.join(names)})" if names else path

    def _require_packed(self, paths: Collection[str], packed: Collection[str]) -> None:
        lost = [path for path in paths if path not in packed and not _NEVER_PACKED.fullmatch(path)]
        if lost:
            files = "".join(f"\n  {self._blame(path)}" for path in lost[:_SHOWN])
            raise StepError(
                "patched-file-not-packed",
                f"No wheel has these patched files:{files}",
                remedy=self._how_to_pack(lost[0]),
                details={"files": lost},
            )

    def _how_to_pack(self, path: str) -> str:
        if path.startswith("tensorflow/"):
            return "let the patch add it to a py_library that the wheel's target depends on."
        if not path.startswith("jax/"):
            return "let the patch add it to its BUILD file and to the script in jaxlib/tools/."
        if not path.endswith(".py"):
            pattern = path.removeprefix("jax/")
            return f"let the patch add {pattern!r} to `package_data` for jax, in setup.py."
        present = list_entries(self.patched.main.git, self.patched.main.record.tree)
        markers = (f"{folder.as_posix()}/__init__.py" for folder in Path(path).parents[:-1])
        if lacking := [marker for marker in markers if marker not in present]:
            return f"let the patch add {' and '.join(lacking)}; a comment line is content enough."
        return "let the patch add its package to `packages` in setup.py."

    def _require_compiling(self, sources: Mapping[str, bytes]) -> list[Finding]:
        """Without the wheels' Python, ours checks what it can: newer syntax it cannot read."""
        python, missing = self.python, None
        try:
            errors = self._errors(sources, python)
        except HostError as error:
            python, missing = self.host.python, error
            errors = self._errors(sources, python)
        if not errors:
            return []
        is_unsure = python.numbers < self.python.numbers
        if missing and is_unsure and not (errors := self._of_patches(errors)):
            notice = f"Some of upstream's files were not compiled. {missing.message}"
            return [Finding("syntax-not-checked", "note", notice, missing.remedy)]
        files = "".join(f"\n  {self._blame(p)}, {errors[p]}" for p in list(errors)[:_SHOWN])
        remedy = "correct that line, and save it with `patch.refresh` if a patch has brought it."
        if missing and is_unsure:
            remedy += f" If it is valid in Python {self.python.version}, {missing.remedy}"
        raise StepError(
            "syntax-error",
            f"These files do not compile with Python {python.version}:{files}",
            remedy=remedy,
            details={"files": list(errors)},
        )

    def _errors(self, sources: Mapping[str, bytes], python: Python) -> dict[str, str]:
        return syntax_errors(
            sources, python.version, lambda: find_interpreter(python, self.host.uv)
        )

    def _of_patches(self, errors: Mapping[str, str]) -> dict[str, str]:
        """Less the files that failed before the series changed them."""
        git, start = self.patched.main.git, self.patched.main.record.start
        patched = errors.keys() & self._changed
        before = {path: git.read(start, path) or b"" for path in patched}
        failed_before = self._errors(before, self.host.python)
        return {path: errors[path] for path in sorted(patched - failed_before.keys())}
