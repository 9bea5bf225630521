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
from jaxkiln.wheels.syntax import syntax_errors, unchecked

# Files in a packaged folder that belong in no wheel: build files, documentation and tests.
_NEVER_PACKED = re.compile(
    r".*/(BUILD(\.\w+)?|README[^/]*|\.git\w+|[^/]*(\.bzl|\.md|\.rst|\.ipynb|_test\.py))"
    r"|.*/(tests|examples|g3doc)/.*"
)
_MAX_FILES_SHOWN = 10


def check_missing_files(patched: Patched, *, compiles: bool) -> list[Finding]:
    """Raise if the build needs a file that the source lacks, and report the others in a note.

    `compiles` says whether Bazel will run.
    """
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
    notice = (
        f"The source lacks {errors.list_files(lacking + in_xla)}, which this build does not read."
    )
    return [
        Finding(errors.MISSING_FILES_CAUSE, "note", notice, "nothing is needed for this build.")
    ]


@dataclass(frozen=True)
class WheelChecks:
    """Checks that the patched files are packed into the wheels, and that their Python compiles."""

    patched: Patched
    python: Python
    host: Host

    def check_jax_wheel(self, wheel: Path) -> list[Finding]:
        """Check that the jax wheel has every patched file, and that its Python compiles.

        The native wheels' patched Python is checked now too, as building them may take hours.
        """
        packed = label.member_names(wheel)
        self._require_packed([p for p in self._changed if p.startswith("jax/")], packed)
        new = unchecked(label.python_hashes(wheel), self.python.version)
        return self._check_syntax({**label.read_members(wheel, new), **self._native_python()})

    def check_tensorflow_sources(self) -> list[Finding]:
        return self._check_syntax(self._native_python())

    def check_compiled_wheels(self, wheels: Collection[Path]) -> None:
        """Check that the Python files that patches add are packed.

        Existing files are skipped: one that is not packed may be a tool that the build runs.
        """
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

    def _with_patch_names(self, path: str) -> str:
        names = [p.name for p in native.applied(self.patched.results) if path in p.files]
        return f"{path} (from {', '.join(names)})" if names else path

    def _require_packed(self, paths: Collection[str], packed: Collection[str]) -> None:
        lost = [path for path in paths if path not in packed and not _NEVER_PACKED.fullmatch(path)]
        if lost:
            files = "".join(
                f"\n  {self._with_patch_names(path)}" for path in lost[:_MAX_FILES_SHOWN]
            )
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
            return f"let the patch add {' and '.join(lacking)}; one comment line in it is enough."
        return "let the patch add its package to `packages` in setup.py."

    def _check_syntax(self, sources: Mapping[str, bytes]) -> list[Finding]:
        """Compile the sources with the wheels' Python, and raise on a syntax error.

        If that Python is missing, use jaxkiln's. An older one may reject valid syntax, so then only
        the errors that patches introduce are raised.
        """
        python, missing = self.python, None
        try:
            errors = self._syntax_errors(sources, python)
        except HostError as error:
            python, missing = self.host.python, error
            errors = self._syntax_errors(sources, python)
        if not errors:
            return []
        is_older_python = python.numbers < self.python.numbers
        if missing and is_older_python and not (errors := self._caused_by_patches(errors)):
            notice = f"Some of upstream's files were not compiled. {missing.message}"
            return [Finding("syntax-not-checked", "note", notice, missing.remedy)]
        files = "".join(
            f"\n  {self._with_patch_names(p)}, {errors[p]}" for p in list(errors)[:_MAX_FILES_SHOWN]
        )
        remedy = "correct that line, and save it with `patch.refresh` if it comes from a patch."
        if missing and is_older_python:
            remedy += f" If it is valid in Python {self.python.version}, {missing.remedy}"
        raise StepError(
            "syntax-error",
            f"These files do not compile with Python {python.version}:{files}",
            remedy=remedy,
            details={"files": list(errors)},
        )

    def _syntax_errors(self, sources: Mapping[str, bytes], python: Python) -> dict[str, str]:
        return syntax_errors(
            sources, python.version, lambda: find_interpreter(python, self.host.uv)
        )

    def _caused_by_patches(self, errors: Mapping[str, str]) -> dict[str, str]:
        """The errors in patched files that compiled before they were patched."""
        git, start = self.patched.main.git, self.patched.main.record.start
        patched = errors.keys() & self._changed
        before = {path: git.read(start, path) or b"" for path in patched}
        failed_before = self._syntax_errors(before, self.host.python)
        return {path: errors[path] for path in sorted(patched - failed_before.keys())}
