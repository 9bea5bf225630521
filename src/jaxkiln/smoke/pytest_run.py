"""Running JAX's test files with pytest in a venv, and reading its JUnit report."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from jaxkiln.host import gpu, visible_gpus
from jaxkiln.smoke.checks import NOT_FOR_TESTS
from jaxkiln.util import process
from jaxkiln.util.command import Command

_NONE_COLLECTED = 5  # pytest's exit code
_USERS_SETTINGS = ("JAX_NUM_GENERATED_CASES", "JAX_ENABLE_X64")
# JAX makes every warning an error. Allow deprecations, or a newer NumPy would fail a good set.
_WARNINGS = ("-Wdefault::DeprecationWarning", "-Wdefault::PendingDeprecationWarning")


@dataclass(frozen=True)
class Results:
    """`suite` is the JUnit element, and `failures` has a line for each test that failed."""

    suite: ElementTree.Element
    passed: int
    skipped: int
    failures: tuple[str, ...]


@dataclass(frozen=True)
class Pytest:
    """Runs pytest in `folder`, which has the tests but no jax, so jax must come from the venv."""

    python: Path
    folder: Path
    workers: int
    timeout: int  # for each test
    log: Path

    def run(self, name: str, tests: Sequence[str], env: Mapping[str, str]) -> Results:
        report, settings = self.folder / f"{name}.xml", self.folder / "pyproject.toml"
        settings.touch()  # or pytest would look for settings in the folders above
        argv = (
            *(str(self.python), "-I", "-m", "pytest", "-c", str(settings), "-q", "--tb=short"),
            *("-p", "no:cacheprovider", *_WARNINGS, f"--numprocesses={self.workers}"),
            *(f"--timeout={self.timeout}", "--timeout-method=thread", f"--junitxml={report}"),
        )
        kept = {key: os.environ[key] for key in _USERS_SETTINGS if key in os.environ}
        unset = (*NOT_FOR_TESTS, "PYTEST_*", "XLA_PYTHON_CLIENT_*")
        command = Command((*argv, *tests), self.folder, {**env, **kept}, unset)
        return _read_report(name, report, process.run_logged(command, self.log).code or 0)


def free_gpu_gib() -> list[float]:
    """The free memory of each NVIDIA GPU that the workers will use; empty if it is unknown."""
    free = [mib / 1024 for mib in gpu.free_memory()]
    # With the variable set, every worker computes on the first GPU that it names.
    return free[:1] if visible_gpus.VARIABLE in os.environ else free


def junit(results: Sequence[Results]) -> bytes:
    """Merge the results into one JUnit XML file."""
    root = ElementTree.Element("testsuites")
    root.extend(each.suite for each in results)
    return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True))


def _read_report(name: str, report: Path, code: int) -> Results:
    """Parse pytest's JUnit report. A bad exit `code` without a failed test counts as an error."""
    try:
        suite = next(ElementTree.parse(report).iter("testsuite"))
    except (OSError, ElementTree.ParseError):
        suite = ElementTree.Element("testsuite")
    suite.set("name", name)
    suite.attrib.pop("hostname", None)
    is_explained = any(_problem(case) is not None for case in suite.iter("testcase"))
    if code not in (0, _NONE_COLLECTED) and not is_explained:
        case = ElementTree.SubElement(suite, "testcase", classname=name, name="pytest")
        ElementTree.SubElement(case, "error", message=f"ended with {process.describe_exit(code)}")
        suite.set("errors", "1")
    passed, skipped, failures = 0, 0, []
    for case in suite.iter("testcase"):
        if (problem := _problem(case)) is not None:
            test = ".".join(filter(None, (case.get("classname"), case.get("name"))))
            failures.append(f"{test}: {' '.join(problem.get('message', '').split()):.200}")
        elif case.find("skipped") is not None:
            skipped += 1
        else:
            passed += 1
    return Results(suite, passed, skipped, tuple(failures))


def _problem(case: ElementTree.Element) -> ElementTree.Element | None:
    return next((child for child in case if child.tag in ("failure", "error")), None)
